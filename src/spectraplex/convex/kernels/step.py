"""One Levenberg–Marquardt iteration: from the sums at a trial point to the next trial point.

With f(x) = ⟨A, ξ ⊗ uuᵀ⟩, equation (12) of *Spectrahedral Regression* is a Gauss–Newton step, and
its Algorithm 1 takes that step undamped. The damping update follows H. B. Nielsen, "Damping
parameter in Marquardt's method", IMM-REP-1999-05, Technical University of Denmark.
"""

from typing import NamedTuple

import numpy as np

from spectraplex.backends.jit import kernel, subroutine
from spectraplex.convex.kernels.losses import LossParameters
from spectraplex.convex.kernels.normal_equations import (
    HESSIAN_WEIGHT,
    LOSS,
    ParameterLayout,
    add_row_sums,
    expand_hessian,
    unpack_gradient,
)
from spectraplex.convex.kernels.projection import add_limit_penalty, apply_slope_limits

# The target has unit scale. A smaller decrease of the RMS error counts as none.
RMS_ATOL = 1e-7
# A loss below this is rounding error.
EXACT_LOSS = 1e-30
MIN_TEMPERATURE = 1e-7
# With more damping than this, a short step is no evidence of a minimum.
INITIAL_DAMPING = 1e-3
# Relative to the total Hessian weight: large enough that a step hardly crosses a slope limit.
LIMIT_PENALTY_WEIGHT = 1e3
MAX_ACTIVE_SET_SOLVES = 6
# Every accepted step multiplies the damping by at most this, so that longer steps are tried.
MAX_DAMPING_FACTOR = 0.7
CORRECTOR_DAMPING_FACTOR = 100.0
# The solver continues while the predicted reduction exceeds this multiple of the tolerance.
PREDICTED_REDUCTION_RATIO = 4.0

STATUS = np.dtype(
    [
        ("alternating", "i8"),
        ("tol", "f8"),
        ("inlier_fraction", "f8"),  # the fraction of the loss to which `tol` applies
        ("window", "i8"),  # the number of passes over which the decrease is compared with `tol`
        ("hessian_rows", "f8"),  # the expected number of rows in JᵀWJ, or infinity for all
        ("sampling_rate", "f8"),  # for the next call of `add_row_sums`
        ("pass_count", "i8"),
        ("converged", "i8"),
        ("corrector_step", "i8"),  # whether `point` is a rejected trial
        ("previous_loss", "f8"),  # of Algorithm 1
        ("hessian_weight", "f8"),
        ("damping", "f8"),  # relative to the Hessian weight
        ("min_damping", "f8"),
        ("damping_growth", "f8"),  # the factor for the next rejected step
        ("predicted_reduction", "f8"),
    ]
)


class IterationState(NamedTuple):
    """The solver's arrays. `status` holds one STATUS record."""

    status: np.ndarray
    best: np.ndarray
    point: np.ndarray  # the center of the quadratic model: `best`, or a rejected trial
    trial: np.ndarray
    anchor: np.ndarray  # the last trial before its projection onto the slope limits
    gradient: np.ndarray
    hessian: np.ndarray
    best_sums: np.ndarray
    history: np.ndarray  # the least objective after each pass
    penalty: np.ndarray  # P of the penalty θᵀPθ/2, or an empty matrix
    fixed: np.ndarray  # the indices of the parameters that do not change


@subroutine
def copy_array(source: np.ndarray, target: np.ndarray) -> None:
    """Numba takes seconds to compile a slice assignment."""
    for i in range(len(source)):
        target[i] = source[i]


@subroutine
def compute_quadratic_form(matrix: np.ndarray, vector: np.ndarray) -> float:
    """Return vᵀMv/2, which is 0 for an empty matrix."""
    value = 0.0
    for p in range(len(matrix)):
        total = 0.0
        for q in range(len(matrix)):
            total += matrix[p, q] * vector[q]
        value += 0.5 * vector[p] * total
    return value


@subroutine
def compute_predicted_reduction(state: IterationState, step: np.ndarray) -> float:
    """Return the quadratic model's decrease from `point` to `trial`. `step` is scratch."""
    linear = 0.0
    for p in range(len(step)):
        step[p] = state.trial[p] - state.point[p]
        linear += step[p] * state.gradient[p]
    return -linear - compute_quadratic_form(state.hessian, step)


@subroutine
def solve_by_cholesky(system: np.ndarray, rhs: np.ndarray) -> bool:
    """Overwrite `rhs` with the solution. Return False if the system is not positive definite."""
    try:
        lower = np.linalg.cholesky(system)
    except Exception:
        return False
    size = np.uint64(len(rhs))
    for p in range(size):
        total = rhs[p]
        for q in range(p):
            total -= lower[p, q] * rhs[q]
        rhs[p] = total / lower[p, p]
    for offset in range(size):
        row = size - offset - np.uint64(1)
        solution = rhs[row] = rhs[row] / lower[row, row]
        for q in range(row):
            rhs[q] -= lower[row, q] * solution
    return True


@subroutine
def propose_trial(state: IterationState, layout: ParameterLayout, limits: np.ndarray) -> float:
    """Minimize the damped model within the slope limits, and return the predicted reduction.

    The limits enter as a quadratic penalty, minimized by semismooth Newton iterations.
    """
    status = state.status[0]
    size = len(state.point)
    system = np.empty((size, size))
    step = np.empty(size)
    solve_count = 0
    while status.damping < np.inf:
        for p in range(size):
            for q in range(size):
                system[p, q] = state.hessian[p, q]
            system[p, p] += status.damping * status.hessian_weight * layout.multiplicity[p]
        copy_array(state.gradient, step)
        if len(limits):
            weight = LIMIT_PENALTY_WEIGHT * status.hessian_weight * (1 + status.damping)
            add_limit_penalty(state.anchor, state.point, layout, limits, weight, system, step)
        if not solve_by_cholesky(system, step):
            status.damping *= 10
            continue
        for p in range(size):
            state.anchor[p] = state.trial[p] = state.point[p] - step[p]
        for p in range(layout.coefficient_count, size):
            state.trial[p] = max(state.trial[p], 0.2 * state.point[p], MIN_TEMPERATURE)
        reduction = unprojected = compute_predicted_reduction(state, step)
        if len(limits):
            apply_slope_limits(state.trial, layout, limits)
            reduction = compute_predicted_reduction(state, step)
        solve_count += 1
        accurate = reduction > 0.5 * abs(unprojected)
        if not len(limits) or accurate or solve_count == MAX_ACTIVE_SET_SOLVES:
            return reduction
    return 0.0


@subroutine
def build_model(state: IterationState, sums: np.ndarray, layout: ParameterLayout) -> None:
    """Set the gradient and Hessian at `point`, with the penalty and without fixed parameters."""
    unpack_gradient(sums, layout, state.gradient)
    expand_hessian(sums, layout, state.hessian)
    for p in range(len(state.penalty)):
        for q in range(len(state.penalty)):
            state.gradient[p] += state.penalty[p, q] * state.point[q]
            state.hessian[p, q] += state.penalty[p, q]
    for p in state.fixed:
        state.gradient[p] = 0.0
        for q in range(len(state.point)):
            state.hessian[p, q] = state.hessian[q, p] = 0.0


@subroutine
def propose_from(
    state: IterationState,
    point: np.ndarray,
    sums: np.ndarray,
    layout: ParameterLayout,
    limits: np.ndarray,
) -> float:
    """Model the objective around `point`, propose a trial, and return its predicted objective."""
    status = state.status[0]
    if not sums[LOSS] < np.inf:
        return np.inf
    copy_array(point, state.point)
    build_model(state, sums, layout)
    status.hessian_weight = sums[HESSIAN_WEIGHT]
    status.sampling_rate = status.hessian_rows / status.hessian_weight
    return sums[LOSS] - propose_trial(state, layout, limits)


@subroutine
def take_damped_step(
    state: IterationState,
    sums: np.ndarray,
    layout: ParameterLayout,
    limits: np.ndarray,
    actual_reduction: float,
) -> None:
    """Update the damping from the gain ratio, and propose the next trial.

    A long step leaves the floor of a curved valley. So a rejected trial gets one heavily damped
    corrector step before the solver returns to the best point.
    """
    status = state.status[0]
    best = state.best_sums[LOSS]
    if actual_reduction > 0:
        gain_ratio = actual_reduction / max(status.predicted_reduction, actual_reduction)
        centered = 2 * gain_ratio - 1
        status.damping *= min(max(1 / 3, 1 - centered * centered * centered), MAX_DAMPING_FACTOR)
        status.damping = max(status.damping, status.min_damping)
        status.damping_growth = 2.0
    elif status.pass_count > 0:
        damping = status.damping
        status.damping *= CORRECTOR_DAMPING_FACTOR
        if (
            not status.corrector_step
            and propose_from(state, state.trial, sums, layout, limits) < best
        ):
            status.damping = damping
            status.corrector_step = True
            return
        status.damping = damping * status.damping_growth
        status.damping_growth *= 2
    status.corrector_step = False
    predicted = propose_from(state, state.best, state.best_sums, layout, limits)
    status.predicted_reduction = best - predicted


@subroutine
def check_termination(state: IterationState, actual_reduction: float) -> bool:
    """Return whether one undamped step, or the last `window` steps, gained less than `tol`."""
    status = state.status[0]
    best = state.best_sums[LOSS]
    reducible = status.inlier_fraction * best
    change = max(abs(actual_reduction), abs(status.predicted_reduction))
    if change < 0.1 * status.tol * reducible and status.damping < INITIAL_DAMPING:
        return True
    negligible = status.tol * reducible + RMS_ATOL * np.sqrt(2 * reducible)
    return (
        status.pass_count >= status.window
        and status.predicted_reduction <= PREDICTED_REDUCTION_RATIO * negligible
        and state.history[status.pass_count - status.window] - best <= negligible
    )


@subroutine
def advance_iteration(
    state: IterationState, sums: np.ndarray, layout: ParameterLayout, limits: np.ndarray
) -> None:
    """Accept or reject `state.trial` from its sums, then set `converged` and the next trial."""
    status = state.status[0]
    sums[LOSS] += compute_quadratic_form(state.penalty, state.trial)
    actual_reduction = state.best_sums[LOSS] - sums[LOSS] if status.pass_count else 0.0
    if actual_reduction > 0 or not status.pass_count:
        copy_array(state.trial, state.best)
        copy_array(sums, state.best_sums)
    best = state.history[status.pass_count] = state.best_sums[LOSS]
    if status.alternating:
        negligible = 1e-3 * status.tol * status.inlier_fraction * best + 1e6 * EXACT_LOSS
        converged = not abs(sums[LOSS] - status.previous_loss) > negligible
        status.previous_loss = sums[LOSS]
        propose_from(state, state.trial, sums, layout, limits)
    else:
        converged = check_termination(state, actual_reduction)
        take_damped_step(state, sums, layout, limits, actual_reduction)
    status.converged = (converged and status.pass_count > 0) or best < EXACT_LOSS
    status.pass_count += 1


@kernel
def run_iterations(
    state: IterationState,
    X: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    layout: ParameterLayout,
    loss: LossParameters,
    limits: np.ndarray,
    memory: np.ndarray,
    sums: np.ndarray,
    pass_limit: int,
) -> None:
    """Iterate on rows in memory until convergence, or until `pass_limit` passes in total.

    Without rows, `sums` must already hold the sums at the trial point.
    """
    status = state.status[0]
    while status.pass_count < pass_limit and not status.converged:
        for i in range(len(sums) if len(X) else 0):
            sums[i] = 0.0
        add_row_sums(X, y, weights, state.trial, layout, loss, status.sampling_rate, memory, sums)
        advance_iteration(state, sums, layout, limits)
