"""Problems that have to converge with default settings."""

import numpy as np
import pytest
from scipy.stats import ortho_group

import spectraplex as sx
from benchmarks.baselines.trace import make_wishart_problem
from tests.psd.problems import (
    DESIGNS,
    compute_quadratic_forms,
    compute_relative_error,
    create_problem,
    draw_gaussian,
)

pytestmark = pytest.mark.filterwarnings(
    "error::RuntimeWarning", "ignore::spectraplex.IdentifiabilityWarning"
)

SIZE = 12
Z, Y, TRUTH = make_wishart_problem(SIZE, 2, 150)
NOISE = Y - compute_quadratic_forms(Z, TRUTH)
SCALES = np.logspace(0, -6, SIZE)
LEFT, RIGHT = ortho_group.rvs(SIZE, 2, random_state=0)
COLUMN_TRANSFORMS = {"scaled": np.diag(SCALES), "correlated": LEFT * SCALES @ RIGHT}


def is_certified(fit):
    report = fit.report_
    return report.converged and report.proven and report.gap <= 1e-3 * report.objective


@pytest.mark.parametrize(("kind", "field"), DESIGNS)
def test_noise_free_data_gives_the_matrix_and_its_rank(kind, field):
    case = create_problem(kind, field, size=8, rank=2, n=200, noise=0)
    fit = sx.TraceRegressor().fit(case.design, case.y)
    assert compute_relative_error(fit.matrix_, case.truth) < 1e-6
    assert fit.rank_ == 2
    assert fit.report_.converged
    assert fit.report_.identified


@pytest.mark.parametrize("mixer", COLUMN_TRANSFORMS)
def test_ill_conditioned_rows_without_noise(mixer):
    rows = Z @ COLUMN_TRANSFORMS[mixer]
    fit = sx.TraceRegressor().fit(rows, compute_quadratic_forms(rows, TRUTH))
    assert compute_relative_error(fit.matrix_, TRUTH) < 1e-6
    assert fit.report_.identified


@pytest.mark.parametrize("mixer", COLUMN_TRANSFORMS)
def test_mixing_the_columns_does_not_change_the_optimum(mixer):
    fit, plain = (sx.TraceRegressor().fit(rows, Y) for rows in (Z @ COLUMN_TRANSFORMS[mixer], Z))
    assert is_certified(fit)
    assert fit.report_.objective == pytest.approx(plain.report_.objective, rel=1e-6)
    np.testing.assert_allclose(fit.fitted_, plain.fitted_, atol=1e-3)


@pytest.mark.parametrize("mixer", COLUMN_TRANSFORMS)
@pytest.mark.parametrize(
    "settings",
    [{"alpha": 1e-4}, {"trace": 20.0}, {"psd": False}, {"psd": False, "alpha": 1e-4}, {"floor": 1}],
    ids=str,
)
def test_ill_conditioned_rows_under_every_setting(mixer, settings):
    rows = Z @ COLUMN_TRANSFORMS[mixer]
    y = compute_quadratic_forms(rows, TRUTH) + NOISE / 100
    assert is_certified(sx.TraceRegressor(**settings).fit(rows, y))


def test_ill_conditioned_gaussian_matrices():
    mixer = COLUMN_TRANSFORMS["scaled"]
    X = mixer.T @ draw_gaussian(np.random.default_rng(0), (150, SIZE, SIZE)) @ mixer
    assert is_certified(sx.TraceRegressor().fit(X, np.tensordot(X, TRUTH) + NOISE / 100))


@pytest.mark.parametrize("noise", [0, 1e-3])
def test_rows_of_very_different_lengths(noise):
    rows = Z * np.logspace(0, -3, len(Z))[:, None]
    fit = sx.TraceRegressor().fit(rows, compute_quadratic_forms(rows, TRUTH) + noise * NOISE)
    assert is_certified(fit) if noise else compute_relative_error(fit.matrix_, TRUTH) < 1e-6


@pytest.mark.parametrize("unit", [1e-30, 1e-9, 1e9, 1e30])
def test_units_of_y_and_of_the_rows_do_not_matter(unit):
    plain = sx.TraceRegressor().fit(Z, Y).matrix_
    assert compute_relative_error(sx.TraceRegressor().fit(Z, unit * Y).matrix_ / unit, plain) < 1e-5
    assert (
        compute_relative_error(sx.TraceRegressor().fit(unit * Z, Y).matrix_ * unit**2, plain) < 1e-5
    )
    assert (
        compute_relative_error(sx.TraceRegressor().fit(Z, Y, np.full(150, unit)).matrix_, plain)
        < 1e-5
    )


@pytest.mark.parametrize("settings", [{}, {"alpha": 1.0}, {"floor": "fit"}, {"max_rank": 1}])
@pytest.mark.parametrize("y", [0 * Y, -abs(Y)])
def test_zero_solution(y, settings):
    fit = sx.TraceRegressor(**settings).fit(Z, y)
    assert is_certified(fit)
    assert fit.factor_.shape == (SIZE, 0)
    assert not fit.matrix_.any()
    assert not fit.predict(Z).any()


def test_full_rank_solution_is_that_of_least_squares():
    y = compute_quadratic_forms(Z, TRUTH + np.eye(SIZE)) + NOISE
    fit = sx.TraceRegressor().fit(Z, y)
    assert fit.rank_ == SIZE
    assert (
        compute_relative_error(fit.matrix_, sx.TraceRegressor(psd=False).fit(Z, y).matrix_) < 1e-5
    )


@pytest.mark.parametrize("n", [1, 5])
def test_fewer_rows_than_columns_are_fitted_exactly(n):
    fit = sx.TraceRegressor().fit(Z[:n], abs(Y[:n]))
    assert fit.report_.converged
    assert abs(fit.residuals_).max() < 1e-6
    assert fit.report_.identified is False


def test_far_more_rows_than_unknowns():
    rows, y, truth = make_wishart_problem(3, 1, 200_000)
    fit = sx.TraceRegressor().fit(rows, y)
    assert is_certified(fit)
    assert compute_relative_error(fit.matrix_, truth) < 2e-3


def test_one_column_has_a_closed_form():
    squares = Z[:, 0] ** 2
    fit = sx.TraceRegressor().fit(Z[:, :1], Y)
    assert fit.matrix_[0, 0] == pytest.approx(squares @ Y / (squares @ squares))


@pytest.mark.parametrize("settings", [{}, {"alpha": 1}, {"trace": 1}, {"psd": False}], ids=str)
def test_rows_of_zeros(settings):
    fit = sx.TraceRegressor(**settings).fit(0 * Z, Y)
    assert fit.report_.objective == pytest.approx(np.mean(Y**2) / 2)


@pytest.mark.parametrize("n", [70, 150])
def test_fitted_floor_finds_the_spiked_model(n):
    fit = sx.TraceRegressor(floor="fit").fit(
        Z[:n], compute_quadratic_forms(Z[:n], TRUTH + np.eye(SIZE) / 2)
    )
    assert fit.floor_ == pytest.approx(0.5, abs=1e-6)
    assert fit.rank_ == 2
    assert compute_relative_error(fit.factor_ @ fit.factor_.T, TRUTH) < 1e-6


@pytest.mark.parametrize("offset", [30, 1000])
@pytest.mark.parametrize("noise", [0, 1])
def test_rows_with_a_large_offset(offset, noise):
    rows = Z + offset
    fit = sx.TraceRegressor().fit(rows, compute_quadratic_forms(rows, TRUTH) + noise * NOISE)
    # The true matrix is feasible, so the optimum is at most its objective.
    assert fit.report_.objective <= max(noise * np.mean(NOISE**2) / 2, 1e-8)
    assert compute_relative_error(fit.matrix_, TRUTH) < (0.02 if noise else 1e-5)
