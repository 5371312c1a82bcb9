import warnings

import numpy as np
import pytest

import spectraplex as sx
from benchmarks.baselines.trace import FIGURE_1_CASES, make_wishart_problem
from benchmarks.bench_psd_quality import sweep_phase_transition
from spectraplex import designs
from tests.psd.problems import compute_quadratic_forms, create_problem, draw_gaussian


def assert_not_identified(X, y, message, **settings):
    with pytest.warns(sx.IdentifiabilityWarning, match=message):
        report = sx.TraceRegressor(**settings).fit(X, y).report_
    assert report.identified is False
    assert report.doubt in str(report)
    return report


def measure(Z, truth, noise):
    return compute_quadratic_forms(Z, truth) + noise * draw_gaussian(
        np.random.default_rng(1), len(Z)
    )


@pytest.mark.parametrize("case", FIGURE_1_CASES)
def test_papers_cases_are_identified(case):
    with warnings.catch_warnings(action="error"):
        assert sx.TraceRegressor().fit(*make_wishart_problem(*case)[:2]).report_.identified is True


def test_too_few_rows():
    assert assert_not_identified(
        *make_wishart_problem(50, 10, 600)[:2], "add different measurements"
    ).converged


@pytest.mark.parametrize("noise", [0, 0.1])
@pytest.mark.parametrize("repeats", [3, 20])
def test_too_few_rows_each_measured_several_times(repeats, noise):
    Z, _, truth = make_wishart_problem(20, 5, 90)
    Z = Z.repeat(repeats, axis=0)
    assert_not_identified(Z, measure(Z, truth, noise), "add different measurements")


@pytest.mark.parametrize("settings", [{}, {"alpha": 1e-3}, {"trace": 30}, {"psd": False}], ids=str)
def test_rows_in_a_subspace(settings):
    Z, _, truth = make_wishart_problem(12, 2, 300)
    Z = Z[:, :9] @ draw_gaussian(np.random.default_rng(1), (9, 12))
    assert_not_identified(Z, measure(Z, truth, 0.1), "do not determine", **settings)


def test_rows_nearly_in_a_subspace():
    Z, _, truth = make_wishart_problem(12, 2, 300)
    Z[:, 0] *= 1e-4
    assert_not_identified(Z, measure(Z, truth, 0.1), "ill-conditioned")


def test_rows_that_never_join_two_groups_of_columns():
    Z, _, truth = make_wishart_problem(12, 1, 400)
    Z[:200, :6] = Z[200:, 6:] = 0
    assert_not_identified(Z, measure(Z, truth, 0.1), "rank-deficient")


@pytest.mark.parametrize("noise", [0, 0.1])
def test_gaussian_matrices_need_half_the_dimension_or_a_penalty(noise):
    case = create_problem("dense", size=20, n=90, noise=noise)
    assert_not_identified(case.design, case.y, "measures zero")
    assert sx.TraceRegressor(alpha=0.01).fit(case.design, case.y).report_.identified


def test_missing_diagonal_entry_leaves_no_bound():
    case = create_problem("entries", size=5, n=120)
    kept = (case.design.rows > 0) | (case.design.columns > 0)
    report = assert_not_identified(case.design[kept], case.y[kept], "every diagonal entry")
    assert report.converged
    assert report.gap == np.inf
    assert not report.proven


def test_pauli_strings_that_all_commute():
    design, state = designs.Pauli(["II", "IZ", "ZI", "ZZ"] * 9), np.full((4, 4), 0.25)
    assert_not_identified(design, design.apply(state), "do not determine", trace=1)


def test_known_rank_makes_fewer_rows_enough():
    Z, y, truth = make_wishart_problem(20, 2, 75, seed=2)
    fit = sx.TraceRegressor(max_rank=2).fit(Z, y)
    assert fit.report_.identified
    assert np.linalg.norm(fit.matrix_ - truth) < 0.02 * np.linalg.norm(truth)


def test_noise_alone_is_no_reason_to_flag():
    assert (
        sx.TraceRegressor().fit(*make_wishart_problem(10, 2, 400, noise=10)[:2]).report_.identified
    )


def test_check_can_be_switched_off():
    with warnings.catch_warnings(action="error"):
        fit = sx.TraceRegressor(check_identifiability=False).fit(
            *make_wishart_problem(10, 4, 20)[:2]
        )
    assert fit.report_.identified is None


def test_flags_follow_the_error_across_the_phase_transition():
    errors, flags = sweep_phase_transition(size=20, ranks=(2, 4), steps=10)
    assert min((errors > 0.05).sum(), (errors < 0.02).sum()) >= 10
    assert flags[errors > 0.05].mean() >= 0.95
    assert flags[errors < 0.02].mean() <= 0.05


def make_coherent_completion(seed, linked_pairs):
    """A matrix of rank 3 whose last factor is confined to 4 rows, and 40% of its entries.

    Of the 6 pairs of those rows only `linked_pairs` are known. Their signs are determined only if
    these pairs connect all four.
    """
    rng = np.random.default_rng(seed)
    factor = rng.standard_normal((40, 3))
    factor[:, 2] = np.r_[rng.choice([-1, 1], 4) * rng.uniform(2, 4, 4), np.zeros(36)]
    known = np.triu(rng.random((40, 40)) < 0.4)
    known[:4, :4] = False
    known[*np.transpose(linked_pairs)] = True
    indices = np.nonzero(known | np.eye(40, dtype=bool))
    return designs.Entries(*indices, 40), (factor @ factor.T)[indices]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("linked_pairs", "expected"),
    [([(0, 1), (2, 3)], False), ([(0, 1)], False), ([(0, 1), (1, 2), (2, 3), (0, 3)], True)],
)
def test_coherent_completion_is_identified_only_if_unique(linked_pairs, expected, seed):
    model = sx.TraceRegressor(max_iter=600).fit(*make_coherent_completion(seed, linked_pairs))
    assert model.report_.identified is expected
