"""The entry point of the solver: from a problem to a result, through the stages that it needs."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from spectraplex.backends.blas import limit_blas_threads
from spectraplex.core.progress import Progress
from spectraplex.core.validation import create_generator
from spectraplex.psd.algebra import count_degrees_of_freedom
from spectraplex.psd.losses import HuberLoss
from spectraplex.psd.problem import TraceProblem
from spectraplex.psd.result import Recovery, TraceReport, diagonalize_factor
from spectraplex.psd.solver import reductions, stages
from spectraplex.psd.solver.augmented_lagrangian import EqualityLagrangian
from spectraplex.psd.solver.burer_monteiro import BurerMonteiro
from spectraplex.psd.solver.context import Callback, SolverContext, SolverSetup
from spectraplex.psd.solver.huber import HuberScale
from spectraplex.psd.solver.identifiability import check_identifiability
from spectraplex.psd.solver.likelihood import follow_smoothing_path
from spectraplex.psd.solver.linear import solve_unconstrained
from spectraplex.psd.solver.objective import Factorization, Objective
from spectraplex.psd.solver.options import SolverOptions
from spectraplex.psd.solver.rank_selection import escape_local_minimum, list_gap_ranks, select_rank
from spectraplex.psd.solver.setup import create_objective, create_setup
from spectraplex.psd.solver.stopping import (
    GAP_ROUNDING_RTOL,
    MAX_ITER_REACHED,
    StoppingRule,
    Termination,
)
from spectraplex.psd.solver.whitening import estimate_row_condition

type Start = np.ndarray | Recovery | Factorization | None


class _Outcome(NamedTuple):
    """The final solver, why it stopped, and the objective and its bound, both less `constant`."""

    solver: BurerMonteiro
    termination: Termination
    value: float
    bound: float
    constant: float = 0.0


_DEFAULT_OPTIONS = SolverOptions()
_MAX_HUBER_REFITS = 4


def prepare(problem: TraceProblem, options: SolverOptions = _DEFAULT_OPTIONS) -> SolverSetup:
    """Return the set-up of a problem, for refits with other targets, starts or rank caps."""
    with open_context(options) as context:
        return create_setup(problem, context)


def solve(
    problem: TraceProblem,
    start: Start = None,
    options: SolverOptions = _DEFAULT_OPTIONS,
    callback: Callback | None = None,
    setup: SolverSetup | None = None,
) -> Recovery:
    """Solve a problem. No warning is issued; `result.report.warn()` does that.

    Args:
        problem: What to minimize.
        start: A factor of shape (m, k), or an earlier result. One of another size is ignored.
        options: When to stop.
        callback: Receives a `SolverState` at each optimality check, and returns True to stop.
        setup: The result of `prepare`, for the same design, weights and constraints.

    Raises:
        InputError: The equalities are infeasible, or the design does not suit the loss.
    """
    with open_context(options) as context:
        if not problem.psd and not problem.alpha:
            return solve_unconstrained(problem.data, context)
        if setup is None and _can_skip_whitening(problem, context):
            unwhitened = replace(problem, data=replace(problem.data, is_dense=False))
            setup = create_setup(unwhitened, context)
            limit = problem.data.size // options.tuning.lanczos_size_per_column
            outcome = _run_stages(unwhitened, start, setup, context, callback, limit)
            solver = outcome.solver
            setup = None
            if problem.max_rank != "auto" or solver.max_rank < limit:
                if solver.is_capped and outcome.bound <= 0:
                    return create_recovery(*outcome)
                # The cap does not bind, so the gap is worth proving.
                start = solver.solution
                problem = replace(problem, max_rank=solver.max_rank)
        setup = setup or create_setup(problem, context)
        recovery = create_recovery(*_run_stages(problem, start, setup, context, callback))
        is_diagonal = problem.floor == "diagonal"
        return replace(recovery, floor=np.atleast_1d(recovery.floor)) if is_diagonal else recovery


@contextlib.contextmanager
def open_context(options: SolverOptions) -> Iterator[SolverContext]:
    with limit_blas_threads(), Progress(options.verbose) as progress:
        yield SolverContext(options, progress, create_generator(options.random_state))


def convert_start(start: Start, objective: Objective, max_rank: int | None) -> Factorization | None:
    """Return the start in the objective's form, or None if it is of another size or field."""
    if start is None or isinstance(start, Factorization):
        return start
    data = objective.data
    if isinstance(start, Recovery):
        vectors = start.vectors
        values = start.values
    else:
        vectors, values = diagonalize_factor(start)
    if len(vectors) != data.size or (vectors.dtype.kind == "c" and data.dtype.kind != "c"):
        return None
    indices = np.flatnonzero(objective.is_signed | (values > 0))[:max_rank]
    floor = np.broadcast_to(getattr(start, "floor", 0.0), data.size)
    return Factorization(
        (vectors[:, indices] * np.sqrt(abs(values[indices]))).astype(data.dtype),
        np.sign(values[indices]) if objective.is_signed else None,
        np.sqrt([floor.sum()] if objective.floor_count == 1 else floor[: objective.floor_count]),
    )


def create_recovery(
    solver: BurerMonteiro,
    termination: Termination,
    value: float,
    bound: float,
    constant: float = 0.0,
) -> Recovery:
    """Check identifiability, and build the result with its report."""
    data = solver.data
    context = solver.context
    is_checked = context.options.check_identifiability
    squares = data.backend.sum(reductions.sum_squared_residuals, solver.current.iterate)
    doubt = check_identifiability(solver) if is_checked else None
    factor, signs, roots = solver.solution
    vectors, values = diagonalize_factor(factor, signs)
    floor = (
        roots**2 if len(roots) > 1 else solver.objective.floor + float(roots @ roots) / data.size
    )
    if roots.size and len(values) == data.size:
        # The factor's multiple of the identity belongs to the floor.
        floor = floor + float(values[-1])
        vectors = vectors[:, values > values[-1]]
        values = values[values > values[-1]] - values[-1]
    gap = max(0.0, value - bound)
    report = TraceReport(
        converged=bool(termination.converged),
        termination_reason=termination.reason,
        objective=float(value + constant),
        history=tuple(context.history),
        n_iter=len(context.history),
        seconds=context.progress.seconds,
        gap=float(gap),
        proven=math.isfinite(gap) and bool(data.is_dense or bound <= 0),
        identified=doubt is None if is_checked else None,
        doubt=doubt,
        rank=len(values),
        rms=math.sqrt(squares / data.total_weight),
    )
    loss = solver.objective.loss
    return Recovery(vectors, values, floor, report, getattr(loss, "threshold", math.inf))


def _can_skip_whitening(problem: TraceProblem, context: SolverContext) -> bool:
    """Whether the fit is likely to be of low rank, and the rows are nearly white as they are."""
    data = problem.data
    tuning = context.options.tuning
    rank = tuning.min_rank_growth if problem.max_rank == "auto" else problem.max_rank or data.size
    return (
        data.is_dense
        and data.psd_rows
        and problem.equalities is None
        and data.size >= max(tuning.min_unwhitened_size, tuning.lanczos_size_per_column * rank)
        and estimate_row_condition(data, tuning.short_lanczos_steps, context.rng)
        <= tuning.max_white_condition
    )


def _run_stages(
    problem: TraceProblem,
    start: Start,
    setup: SolverSetup,
    context: SolverContext,
    callback: Callback | None,
    search_limit: int | None = None,
) -> _Outcome:
    """Solve the problem. If max_rank="auto" reaches `search_limit`, return that unfinished fit."""
    options = context.options
    objective = create_objective(problem, setup.equality_weights)
    huber = HuberScale(objective) if problem.loss == HuberLoss() else None
    solver, is_warm = _initialize_solver(
        problem, objective, setup, context, start, search_limit, huber
    )
    if problem.max_rank == "auto" and solver.max_rank == search_limit:
        return _Outcome(solver, MAX_ITER_REACHED, solver.value, -math.inf)
    rule = StoppingRule(
        options.tol, math.inf, options.atol, options.decrement_atol, callback, options.compute_gap
    )
    solver, termination, value, bound, _ = _run_to_convergence(solver, rule, is_warm)
    for _ in range(_MAX_HUBER_REFITS):
        if not (huber and termination.converged and huber.is_stale(solver)):
            break
        solver, termination, value, bound, _ = _run_to_convergence(huber.settle(solver), rule, True)
    if huber and (original := huber.restore_targets(solver)) is not solver:
        original.check_optimality()
        penalty = solver.value - value
        value = original.value - penalty
        bound = original.bound - penalty
        solver = original
    if not problem.loss.is_convex and termination.reason != "exact_fit":
        bound = -math.inf
        if termination.reason == "tolerance":
            termination = Termination("stationary_point")
    return _Outcome(solver, termination, value, bound, objective.constant)


def _run_to_convergence(solver: BurerMonteiro, rule: StoppingRule, is_warm: bool) -> _Outcome:
    if solver.data.constraint is None:
        solver, termination = _minimize(solver, rule, is_warm)
        bound = max(solver.bound, 0.0) if termination.reason == "exact_fit" else solver.bound
        return _Outcome(solver, termination, solver.value, bound)
    solver, _ = _minimize(solver, StoppingRule(max(rule.tol, 0.1)), is_warm)
    lagrangian = EqualityLagrangian(solver, rule)
    termination = lagrangian.run()
    return _Outcome(lagrangian.solver, termination, lagrangian.value, lagrangian.bound)


def _initialize_solver(
    problem: TraceProblem,
    objective: Objective,
    setup: SolverSetup,
    context: SolverContext,
    start: Start,
    search_limit: int | None,
    huber: HuberScale | None,
) -> tuple[BurerMonteiro, bool]:
    """Return a solver whose rank cap and loss are final, and whether its start is reliable."""
    selects_rank = problem.max_rank == "auto"
    max_rank = search_limit if isinstance(problem.max_rank, str) else problem.max_rank
    initial = convert_start(start, objective, max_rank)
    solver = BurerMonteiro(objective, setup, context, initial, max_rank)
    if huber:
        solver = huber.settle(solver, list_gap_ranks if selects_rank else None)
        solver = select_rank(solver, huber.settle) if selects_rank else solver
    elif problem.loss.is_likelihood and (
        initial is None or selects_rank or solver.value == math.inf
    ):
        solver = follow_smoothing_path(
            solver, initial is not None, select_rank if selects_rank else None
        )
    elif selects_rank:
        solver = select_rank(solver)
    return solver, selects_rank or initial is not None


def _minimize(
    solver: BurerMonteiro, rule: StoppingRule, is_warm: bool
) -> tuple[BurerMonteiro, Termination]:
    objective = solver.objective
    is_capped = solver.max_rank < solver.whitening.size
    # Where the rows determine the whole matrix, a scalar floor is its smallest eigenvalue.
    data = solver.data
    is_overdetermined = data.row_count >= 2 * count_degrees_of_freedom(
        data.size, solver.max_rank, data.dtype
    )
    has_ambiguous_floor = objective.floor_count > is_overdetermined and not (is_capped and is_warm)
    if not objective.alpha and (has_ambiguous_floor or solver.context.options.penalty_continuation):
        solver = stages.follow_penalty_path(solver)
    solver, termination = stages.run_with_fallback(solver, rule)
    may_be_poor = is_capped and not is_warm and rule.compute_gap
    if may_be_poor and termination.reason not in ("callback", "exact_fit"):
        restarted = escape_local_minimum(solver)
        if restarted is not solver:
            solver = restarted
            termination = solver.run(rule)
    is_rounding = (
        termination.reason == "stalled" and solver.value <= GAP_ROUNDING_RTOL**2 * solver.loss_scale
    )
    if (termination.reason == "exact_fit" or is_rounding) and not objective.is_signed:
        solver = stages.polish_exact_fit(solver, rule.tol)
    return solver, termination
