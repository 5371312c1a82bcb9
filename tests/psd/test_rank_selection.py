"""Rank caps: the automatic choice, and local minima."""

import numpy as np
import pytest

import spectraplex as sx
from benchmarks.baselines.trace import (
    fit_known_rank,
    make_single_sample_problem,
    make_wishart_problem,
)
from tests.psd.problems import (
    DESIGNS,
    compute_quadratic_forms,
    compute_relative_error,
    create_problem,
    draw_gaussian,
)

pytestmark = pytest.mark.filterwarnings(
    "ignore::spectraplex.IdentifiabilityWarning", "ignore::spectraplex.OutlierWarning"
)


def measure_spectrum(eigenvalues, size, row_count, noise, seed=0):
    rng = np.random.default_rng(seed)
    basis = np.linalg.qr(draw_gaussian(rng, (size, len(eigenvalues))))[0]
    truth = basis * eigenvalues @ basis.T
    Z = draw_gaussian(rng, (row_count, size))
    return Z, compute_quadratic_forms(Z, truth) + noise * draw_gaussian(rng, row_count), truth


@pytest.mark.parametrize("case", [(30, 1, 200), (30, 10, 700), (160, 3, 3500)])
def test_given_and_automatic_ranks_match_the_known_rank_baseline(case):
    Z, y, _ = make_wishart_problem(*case)
    factor = fit_known_rank(Z, y, case[1])
    for max_rank in (case[1], "auto"):
        fit = sx.TraceRegressor(max_rank=max_rank).fit(Z, y)
        assert (fit.rank_, fit.report_.identified, fit.report_.proven) == (case[1], True, True)
        assert compute_relative_error(fit.matrix_, factor @ factor.T) < 1e-5


@pytest.mark.parametrize(("kind", "field"), DESIGNS)
def test_automatic_rank_on_every_design(kind, field):
    case = create_problem(kind, field, size=16, rank=2, n=500, noise=0.05)
    assert sx.TraceRegressor(max_rank="auto").fit(case.design, case.y).rank_ == 2


@pytest.mark.parametrize("seed", range(4))
def test_weak_component_is_found_with_few_rows(seed):
    Z, y, _ = measure_spectrum([100, 1], 20, 200, 0.01, seed)
    assert sx.TraceRegressor(max_rank="auto").fit(Z, y).rank_ == 2


@pytest.mark.parametrize("exponent", [1, 2, 3])
@pytest.mark.parametrize("noise", [0.01, 0.5])
def test_power_law_is_no_worse_than_the_uncapped_fit(exponent, noise):
    Z, y, truth = measure_spectrum(1 / np.arange(1, 21) ** exponent, 20, 600, noise)
    errors = [
        compute_relative_error(sx.TraceRegressor(max_rank=k).fit(Z, y).matrix_, truth)
        for k in ("auto", None)
    ]
    assert errors[0] <= 1.02 * errors[1]


def test_automatic_rank_with_the_gamma_loss_and_a_floor():
    Z, y, truth = make_single_sample_problem("spiked", size=12, row_count=20_000)
    fit = sx.TraceRegressor(loss="gamma", max_rank="auto", floor="fit").fit(Z, y)
    assert fit.rank_ == 3
    assert fit.floor_ == pytest.approx(0.3, abs=0.1)
    assert compute_relative_error(fit.matrix_, truth) < compute_relative_error(
        sx.TraceRegressor().fit(Z, y).matrix_, truth
    )


def test_automatic_rank_with_a_diagonal_floor():
    Z, y, _ = make_wishart_problem(20, 2, 600)
    variances = np.linspace(0.5, 2, 20)
    fit = sx.TraceRegressor(max_rank="auto", floor="diagonal").fit(Z, y + Z**2 @ variances)
    assert fit.rank_ == 2
    np.testing.assert_allclose(fit.floor_, variances, atol=0.02)


def test_cap_that_does_not_bind_still_proves_the_gap():
    Z, y, _ = make_wishart_problem(160, 2, 3500)
    report = sx.TraceRegressor(max_rank=12, alpha=1).fit(Z, y).report_
    assert (report.termination_reason, report.proven) == ("tolerance", True)
    assert report.gap <= 1e-3 * report.objective


@pytest.mark.parametrize(("size", "squared_radius"), [(30, 0.25), (120, 0.07), (200, 0.04)])
def test_sensor_network_unfolds(size, squared_radius):
    rng = np.random.default_rng(0)
    points = rng.random((size, 2))
    points -= points.mean(axis=0)
    squares = ((points[:, None] - points) ** 2).sum(axis=2)
    rows, columns = np.nonzero(np.triu(squares < squared_radius, 1))
    y = squares[rows, columns] * rng.normal(1, 0.02, len(rows)) ** 2
    fit = sx.TraceRegressor(max_rank=2).fit(sx.designs.Distances(rows, columns, size), y)
    assert compute_relative_error(fit.matrix_, points @ points.T) < 0.03


@pytest.mark.parametrize("rank", [15, 20])
def test_automatic_rank_beyond_the_unwhitened_search(rank):
    Z, y, _ = make_wishart_problem(150, rank, 7000)
    fit = sx.TraceRegressor(max_rank="auto", check_identifiability=False).fit(Z, y)
    assert (fit.rank_, fit.report_.converged) == (rank, True)


def create_completion(factor, rng):
    size = len(factor)
    rows, columns = np.nonzero(np.triu(rng.random((size, size)) < 0.35) | np.eye(size, dtype=bool))
    truth = factor @ factor.T
    return sx.designs.Entries(rows, columns, size), truth[rows, columns], truth


@pytest.mark.parametrize("seed", [5, 18])
def test_capped_completion_with_rows_of_different_scales(seed):
    rng = np.random.default_rng(seed)
    design, y, truth = create_completion(draw_gaussian(rng, (40, 3)) / np.c_[1:41], rng)
    fit = sx.TraceRegressor(max_rank=3, check_identifiability=False).fit(design, y)
    assert compute_relative_error(fit.matrix_, truth) < 1e-4


@pytest.mark.parametrize("seed", [6, 18])
def test_wrong_automatic_rank_of_a_sparse_factor_is_not_identified(seed):
    rng = np.random.default_rng(seed)
    design, y, truth = create_completion(
        draw_gaussian(rng, (40, 3)) * (rng.random((40, 3)) < 0.5), rng
    )
    fit = sx.TraceRegressor(max_rank="auto").fit(design, y)
    assert compute_relative_error(fit.matrix_, truth) < 0.02 or not fit.report_.identified
