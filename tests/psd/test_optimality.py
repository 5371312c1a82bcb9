"""Every convex estimator against CVXPY and Clarabel."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import spectraplex as sx
from benchmarks.psd_peers import solve_with_cvxpy
from spectraplex.psd.measurements import create_measurements
from spectraplex.psd.problem import TraceProblem
from spectraplex.psd.solver import SolverOptions, prepare
from spectraplex.psd.solver.burer_monteiro import BurerMonteiro
from spectraplex.psd.solver.driver import open_context
from spectraplex.psd.solver.interior_point import solve_interior_point
from spectraplex.psd.solver.setup import create_objective
from tests.psd.problems import DESIGNS, create_problem

pytestmark = pytest.mark.filterwarnings(
    "ignore::spectraplex.IdentifiabilityWarning",
    "ignore::spectraplex.OutlierWarning",
    "ignore:Solution may be inaccurate",
)

SETTINGS = [
    {},
    {"alpha": 0.05},
    {"psd": False},
    {"psd": False, "alpha": 0.05},
    {"trace": 2.0},
    {"trace": 20.0, "floor": 0.5, "alpha": 0.1},
    {"floor": 0.3},
    {"floor": "fit"},
    {"floor": "fit", "alpha": 0.05},
]


def solve_reference(case, weights=None, alpha=0.0, **settings):
    # The two parts of a complex entry count as one measurement.
    parts = case.design.rows_per_measurement
    _, value = solve_with_cvxpy(
        case.matrices, case.y, weights=weights, alpha=alpha / parts, solver="CLARABEL", **settings
    )
    return parts * value


def compute_objective(case, fit, weights=None):
    """Compute the objective from the fitted matrix alone."""
    loss = np.average((case.y - case.measure(fit.matrix_)) ** 2, weights=weights) / 2
    norm = abs(np.linalg.eigvalsh(fit.matrix_) - fit.floor_).sum()
    return case.design.rows_per_measurement * loss + fit.alpha * norm


def check_against_clarabel(case, weights, settings):
    fit = sx.TraceRegressor(tol=1e-7, **settings).fit(case.design, case.y, weights)
    assert fit.report_.converged
    assert fit.report_.objective == pytest.approx(compute_objective(case, fit, weights), rel=1e-9)
    assert fit.report_.objective == pytest.approx(
        solve_reference(case, weights, **settings), rel=1e-6
    )
    if fit.psd:
        assert np.linalg.eigvalsh(fit.matrix_)[0] >= fit.floor_ - 1e-12
    if fit.trace:
        assert np.trace(fit.matrix_).real == pytest.approx(fit.trace, rel=1e-12)
    return fit


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
@pytest.mark.parametrize(("kind", "field"), DESIGNS)
def test_objective_matches_clarabel(kind, field, settings):
    case = create_problem(kind, field)
    weights = np.random.default_rng(0).integers(1, 4, len(case.y)) if field is float else None
    assert check_against_clarabel(case, weights, settings).report_.proven


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
@pytest.mark.parametrize("field", [float, complex])
def test_interior_point_method_alone_reaches_the_optimum(field, settings):
    case = create_problem("low_rank", field)
    trace_problem = TraceProblem(create_measurements(case.design, case.y), **settings)
    with open_context(SolverOptions()) as context:
        solver = BurerMonteiro(create_objective(trace_problem), prepare(trace_problem), context)
        solver = solver.restart(solve_interior_point(solver, 1e-7))
    value = solver.value + solver.objective.constant
    assert value == pytest.approx(solve_reference(case, **settings), rel=1e-6)


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
@pytest.mark.parametrize("kind", ["operator", "entries"])
def test_matrix_free_solver_finds_the_same_optimum(kind, settings):
    case = create_problem(kind, size=7, n=60)
    case.design.max_dense_size = 0
    fit = check_against_clarabel(case, None, settings)
    assert not fit.report_.proven or settings == {"psd": False}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("settings", SETTINGS, ids=str)
@given(st.sampled_from(DESIGNS), st.integers(5, 30), st.integers(1, 25), st.integers(0, 999))
def test_gap_is_a_bound_wherever_the_fit_stops(settings, design, n, max_iter, seed):
    case = create_problem(*design, n=n, seed=seed)
    early = sx.TraceRegressor(max_iter=max_iter, check_identifiability=False, **settings)
    report = early.fit(case.design, case.y).report_
    # Any feasible matrix is at or above the optimum, whoever found it.
    late = sx.TraceRegressor(tol=1e-8, check_identifiability=False, **settings)
    reached = compute_objective(case, late.fit(case.design, case.y))
    assert report.gap >= 0
    assert report.objective - report.gap <= reached * (1 + 1e-10) + 1e-14


def test_under_a_rank_cap_the_gap_is_to_the_optimum_without_it():
    case = create_problem("rank_one", rank=3)
    capped = sx.TraceRegressor(max_rank=1).fit(case.design, case.y)
    report, best = capped.report_, solve_reference(case)
    assert capped.rank_ == 1
    assert report.converged
    assert report.objective - report.gap <= best < report.objective / 2
    gradient = case.design.adjoint(capped.residuals_) @ capped.factor_
    assert np.linalg.norm(gradient) < 1e-3 * np.linalg.norm(case.y)


def test_large_linear_problem_is_solved_by_iterating():
    case = create_problem("rank_one", size=33, rank=2, n=900)
    fit = sx.TraceRegressor(psd=False).fit(case.design, case.y)
    expected = np.linalg.lstsq(case.matrices.reshape(900, -1), case.y)[0].reshape(33, 33)
    np.testing.assert_allclose(fit.matrix_, expected, atol=1e-8)
    assert fit.report_.identified
    assert fit.report_.n_iter > 1


def test_too_few_rows_without_the_constraint_give_the_least_norm():
    case = create_problem("rank_one", size=6, n=12)
    fit = sx.TraceRegressor(psd=False).fit(case.design, case.y)
    expected = np.linalg.lstsq(case.matrices.reshape(12, -1), case.y)[0].reshape(6, 6)
    np.testing.assert_allclose(fit.matrix_, expected, atol=1e-9)
    assert fit.report_.identified is False
