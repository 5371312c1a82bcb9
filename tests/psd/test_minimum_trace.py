import numpy as np
import pytest

import spectraplex as sx
from benchmarks.psd_peers import measure_variable, solve_with_cvxpy
from tests.psd.problems import DESIGNS, compute_relative_error, create_problem

pytestmark = pytest.mark.filterwarnings(
    "ignore::spectraplex.IdentifiabilityWarning", "ignore:Solution may be inaccurate"
)


@pytest.mark.parametrize(("kind", "field"), DESIGNS)
def test_trace_matches_clarabel(kind, field):
    case = create_problem(kind, field)
    weights = np.random.default_rng(0).integers(1, 4, len(case.y))
    budget = weights @ abs(case.y - case.measure(case.truth))
    fit = sx.MinimumTraceRegressor(budget=budget).fit(case.design, case.y, weights)
    _, best = solve_with_cvxpy(
        case.matrices, case.y, budget=budget, weights=weights, solver="CLARABEL"
    )
    assert fit.report_.converged
    assert weights @ abs(case.y - case.measure(fit.matrix_)) <= budget * (1 + 1e-12)
    assert fit.report_.objective == pytest.approx(np.trace(fit.matrix_).real)
    assert fit.report_.objective == pytest.approx(best, rel=1e-6)
    assert fit.report_.objective - fit.report_.gap <= best * (1 + 1e-7)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("max_iter", [20, 40, 80])
def test_gap_is_a_bound_before_convergence(max_iter):
    case = create_problem("rank_one", size=6, rank=2, n=50)
    report = sx.MinimumTraceRegressor(budget=14, max_iter=max_iter).fit(case.design, case.y).report_
    _, best = solve_with_cvxpy(case.matrices, case.y, budget=14, solver="CLARABEL")
    assert not report.converged
    assert report.objective - report.gap <= best


@pytest.mark.parametrize("kind", ["rank_one", "dense"])
def test_infeasible_budget_reports_the_smallest_feasible_one(kind):
    import cvxpy as cp

    case, matrix = create_problem(kind), cp.Variable((4, 4), PSD=True)
    least = cp.Problem(
        cp.Minimize(cp.norm1(measure_variable(case.matrices, matrix) - case.y))
    ).solve()
    with pytest.raises(ValueError, match=r"budget=0\.1; the smallest") as refusal:
        sx.MinimumTraceRegressor(budget=0.1).fit(case.design, case.y)
    smallest = float(str(refusal.value).split()[-1])
    assert least <= smallest <= 1.001 * least
    fit = sx.MinimumTraceRegressor(budget=smallest, tol=1e-3).fit(case.design, case.y)
    assert abs(fit.residuals_).sum() <= smallest


def test_budget_of_zero_recovers_noise_free_data():
    case = create_problem("rank_one", size=10, rank=2, n=60, noise=0)
    fit = sx.MinimumTraceRegressor().fit(case.design, case.y)
    assert compute_relative_error(fit.matrix_, case.truth) < 1e-6
    assert fit.report_.identified


def test_budget_above_the_target_norm_gives_zero():
    case = create_problem("rank_one")
    fit = sx.MinimumTraceRegressor(budget=abs(case.y).sum()).fit(case.design, case.y)
    assert fit.rank_ == 0
    assert not fit.matrix_.any()


def test_result_is_invariant_to_units_and_warm_start():
    case = create_problem("rank_one", size=6, n=40)
    model = sx.MinimumTraceRegressor(budget=20, warm_start=True).fit(case.design, case.y)
    trace = model.set_params(budget=10).fit(case.design, case.y).report_.objective
    for unit in (1e-9, 1e9):
        fit = sx.MinimumTraceRegressor(budget=10 * unit).fit(case.design, unit * case.y)
        assert fit.report_.objective == pytest.approx(unit * trace, rel=2e-6)


@pytest.mark.parametrize("budget", [-1, np.nan, np.inf, "1", None])
def test_invalid_budget_is_refused(budget):
    with pytest.raises(ValueError, match=r"budget=.* is invalid"):
        sx.MinimumTraceRegressor(budget=budget).fit(np.eye(2), [1, 1])
