"""Solvers for one feature with an intercept.

Rows on a line lie far closer together than rows in several dimensions, which makes the
interior-point method ill-conditioned. These solvers work on the few knots of a spline instead.
"""

import numpy as np
from scipy import optimize, sparse

from spectraplex.convex.nonparametric.active_set import solve_active_set
from spectraplex.convex.nonparametric.losses import LogRatioLoss, PinballLoss, SquaredResidualLoss
from spectraplex.convex.nonparametric.program import PlaneSolution, RegressionProgram
from spectraplex.convex.nonparametric.spline import (
    Spline,
    SplineSolution,
    find_entering_knots,
    locate_rows,
)
from spectraplex.core.progress import Progress
from spectraplex.core.report import TerminationReason

# On standardised data, a change in the loss below this is rounding.
_LOSS_ATOL = 1e-15
# Support reduction about doubles its knots in each iteration, so it needs far fewer.
_MAX_SUBPROBLEM_ITERATIONS = 300
_HIGHS_OPTIONS = {
    "presolve": False,
    "dual_feasibility_tolerance": 1e-10,
    "primal_feasibility_tolerance": 1e-10,
}


def solve_univariate(
    program: RegressionProgram, tol: float, max_iter: int, progress: Progress
) -> PlaneSolution:
    if isinstance(program.loss, SquaredResidualLoss):
        spline, history, reason = solve_active_set(program, max_iter, progress)
    elif isinstance(program.loss, PinballLoss):
        spline, history, reason = _solve_by_column_generation(program, max_iter, progress)
    else:
        spline, history, reason = _solve_by_newton(program, tol, max_iter, progress)
    slopes, intercepts, values = spline.compute_planes(program)
    return PlaneSolution(slopes, intercepts, values, history, reason)


def _fit_spline(program: RegressionProgram, y: np.ndarray, weights: np.ndarray) -> Spline:
    """Return the least-squares fit to one target and weight per row."""
    loss = SquaredResidualLoss(y, weights, np.arange(len(y)), program.loss.quantile)
    subproblem = program._replace(loss=loss)
    return solve_active_set(subproblem, _MAX_SUBPROBLEM_ITERATIONS, Progress(False))[0]


def _solve_by_newton(
    program: RegressionProgram, tol: float, max_iter: int, progress: Progress
) -> SplineSolution:
    """Minimize a smooth loss by the proximal Newton method, with backtracking."""
    loss = program.loss

    def evaluate_loss(values: np.ndarray) -> float:
        is_outside = isinstance(loss, LogRatioLoss) and (values * loss.y[0] <= 0).any()
        return np.inf if is_outside else loss.evaluate(values)

    values = np.full(len(program.X), loss.fit_constant())
    history: list[float] = []
    reason: TerminationReason = "max_iter"
    while reason == "max_iter" and len(history) < max_iter:
        gradient, hessian = loss.compute_derivatives(values)
        spline = _fit_spline(program, values - gradient / hessian, hessian)
        step = spline.evaluate(program) - values
        current = evaluate_loss(values)
        decrement = step @ (hessian * step) / len(values)
        while evaluate_loss(values + step) > current:
            step /= 2
        values = values + step
        history.append(loss.evaluate(values))
        if decrement <= tol * current + _LOSS_ATOL:
            reason = "tolerance"
        elif history[-1] == current:
            reason = "stalled"
        progress.update(f"{len(spline.knots)} knots, loss {history[-1]:.6g}")
    return spline, history, reason


def _solve_by_column_generation(
    program: RegressionProgram, max_iter: int, progress: Progress
) -> SplineSolution:
    """Minimize the quantile loss over splines whose knots grow until the dual is feasible."""
    x = program.X[:, 0]
    start = _fit_spline(program, program.loss.row_means, program.loss.row_weights)
    knots = np.union1d(start.knots, [0, len(x) - 1])
    history: list[float] = []
    reason: TerminationReason = "max_iter"
    while reason == "max_iter" and len(history) < max_iter:
        heights, gradient, multipliers = _solve_linear_program(program, knots)
        spline = Spline(knots, heights).compute_minorant(program)
        history.append(program.loss.evaluate(spline.evaluate(program)))
        progress.update(f"{len(knots)} knots, loss {history[-1]:.6g}")
        # The offset keeps rounding in the dual solution from adding knots.
        entering = find_entering_knots(x, knots, gradient, multipliers + _LOSS_ATOL * len(x) ** 2)
        if not len(entering):
            reason = "stationary_point"
        knots = np.union1d(knots, entering)
    return spline, history, reason


def _solve_linear_program(program: RegressionProgram, knots: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the optimal heights, a subgradient of the loss, and the knots' multipliers.

    With the hat functions B, and slope increments C·h + c >= 0, HiGHS solves the dual: minimize
    yᵀλ + cᵀν subject to Bᵀλ = Cᵀν, with ν >= 0 and each λ within the slopes of its loss term.
    """
    loss = program.loss
    x = program.X[:, 0]
    count = len(knots)
    segments, fractions = (array[loss.groups] for array in locate_rows(x, knots))
    columns = np.c_[segments, np.minimum(segments + 1, count - 1)].ravel()
    entries = np.c_[1 - fractions, fractions].ravel()
    basis = sparse.csr_array((entries, columns, 2 * np.arange(len(segments) + 1)))
    differences = sparse.eye_array(count - 1, count, k=1) - sparse.eye_array(count - 1, count)
    increments = -differences.T @ sparse.diags_array(1 / np.diff(x[knots])) @ differences
    scales = -increments.diagonal()
    offsets = np.r_[-program.lower, np.zeros(count - 2), program.upper]
    is_constrained = np.isfinite(offsets)
    result = optimize.linprog(
        np.r_[loss.y, np.where(is_constrained, offsets, 0) / scales],
        A_eq=sparse.hstack([basis.T, -increments / scales]),
        b_eq=np.zeros(count),
        bounds=np.c_[
            np.r_[-loss.quantile * loss.weights, np.zeros(count)],
            np.r_[(1 - loss.quantile) * loss.weights, np.where(is_constrained, np.inf, 0)],
        ],
        method="highs-ipm",
        options=_HIGHS_OPTIONS,
    )
    if not result.success:
        raise RuntimeError(f"HiGHS failed on a quantile fit with {count} knots: {result.message}")
    derivatives, multipliers = np.split(result.x, [len(loss.y)])
    return result.eqlin.marginals, np.bincount(loss.groups, derivatives), multipliers / scales
