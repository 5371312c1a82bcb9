"""The options of a solve: its stopping rule, and the constants that tune its speed."""

from dataclasses import dataclass

from spectraplex.core.validation import (
    RandomState,
    check_boolean,
    check_number,
    check_stopping_rule,
)

DEFAULT_MAX_ITER = 10_000


@dataclass(frozen=True, kw_only=True)
class SolverTuning:
    """Constants that affect the number of iterations, and not the validity of the gap."""

    # With accurate line searches, a longer L-BFGS memory saves hardly any iterations.
    memory: int = 5
    # L-BFGS behaves like conjugate gradients once the slope along a line has shrunk this much.
    exact_slope_rtol: float = 1e-3
    # The same where each trial step costs a pass over the predictions.
    inexact_slope_rtol: float = 0.6
    # An optimality check costs about five iterations.
    min_run_length: int = 12
    # Under a rank cap, runs are longer once G is this fraction of the weakest column's curvature.
    settled_ratio: float = 0.2
    settled_run_length: int = 50
    # Block Lanczos steps in a check that only seeks descent directions, and in one for the gap.
    short_lanczos_steps: int = 4
    lanczos_steps: int = 12
    # The short check costs less than forming G from this order on, with so many rows per column.
    min_lanczos_size: int = 80
    lanczos_size_per_column: int = 10
    # From this order on, a rank-limited fit of nearly white rows saves time by not whitening them.
    min_unwhitened_size: int = 150
    # Rows are nearly white up to this condition number, which ten Gaussian rows per column meet.
    max_white_condition: float = 4.0
    # Runs lengthen with the iteration count, because slow problems need the L-BFGS memory.
    run_length_fraction: float = 0.25
    # The preconditioner is rebuilt once the objective, or the decrement after growth, fell so much.
    stale_value_ratio: float = 1e-3
    stale_decrement_ratio: float = 1e-4
    # Stop after this many consecutive optimality checks without progress.
    max_stall_count: int = 3
    # The rank may double at each optimality check, and always grow by this many.
    min_rank_growth: int = 8
    # A column is pruned when a Newton step would overshoot zero by this factor.
    pruning_overshoot: float = 2.0
    # A negative eigenvalue below this fraction of the stationarity residual may be caused by it.
    eigenvalue_threshold: float = 0.2
    # Huber's loss has almost no curvature far from the optimum.
    min_inlier_fraction: float = 0.05
    # The interior-point method takes over after this many iterations per unknown, and at least the
    # minimum. Well-scaled problems away from a phase transition need under a third of that.
    fallback_iterations_per_unknown: int = 2
    min_fallback_iterations: int = 500
    # The iteration limit of a stage that only prepares or polishes a solution.
    stage_iterations: int = 300
    # Trace penalties, as fractions of the one that gives zero, on the path to the least trace.
    penalty_path: tuple[float, ...] = (1e-1, 1e-2, 1e-3, 1e-4)
    # A relaxation whose objective is this fraction of the capped one has gained more than noise.
    relaxation_ratio: float = 0.1
    # The reward for the trace at the higher rank, relative to the targets in the weakest
    # direction. Values from 0.003 to 0.02 unfold random sensor networks equally well.
    unfolding_reward: float = 0.01
    # A likelihood is first fitted with these fractions of the mean target added to y and to the
    # predictions. Near-zero predictions would otherwise be barriers between local minima.
    smoothing_path: tuple[float, ...] = (0.3, 0.02)
    # For a loss that is not convex, the fraction then shrinks by this factor at a time, until the
    # loss without it is at most this multiple of the smoothed one.
    smoothing_factor: float = 0.1
    max_smoothing_ratio: float = 1.5
    # The tolerance of a fit that only serves as a start, or to decide on the rank.
    pilot_tol: float = 0.02
    # A rank is a candidate if the next eigenvalue, and the noise, are smaller by this factor.
    min_gap_ratio: float = 2.5
    # A fit with more degrees of freedom per row leaves too few residuals to test.
    max_fitted_fraction: float = 0.8
    # A component improves the prediction once its eigenvalue is 1.15 times the largest of the noise
    # (Gavish and Donoho, 2014). The rest of this ratio covers the fluctuation of that largest one.
    noise_edge_ratio: float = 1.5
    # One more column is tried if the score test could miss this fraction of the objective.
    max_hidden_fraction: float = 0.4
    # A column that fits noise gains 2 to 3 times its fraction of the residual degrees of freedom.
    column_penalty: float = 4.5
    # The score test's allowance for bias in the squared norm of the resampled gradient.
    noise_norm_ratio: float = 1.1
    # This many block Lanczos steps find an eigenvalue of twice the noise's largest.
    test_lanczos_steps: int = 6
    # A minimum under a rank cap may be poor if one more column would grow to this fraction of the
    # smallest eigenvalue. Otherwise the uncapped optimum is nearby.
    escape_growth_ratio: float = 0.1
    # 1% of that suffices if the eigenvalue is this many times the RMS, where noise gives two.
    escape_outlier_ratio: float = 2.4
    # The iterations at a higher rank before each truncation. A folded sensor network takes
    # hundreds to unfold, during which the objective hardly decreases.
    escape_lengths: tuple[int, ...] = (100, 200, 400)
    # The curvature of the equalities' penalty over the data's. More takes fewer, longer rounds.
    equality_stiffness: float = 10.0
    # A subproblem is solved once its decrement is this fraction of the multipliers' squared change.
    subproblem_rtol: float = 0.1


@dataclass(frozen=True, kw_only=True)
class SolverOptions:
    """When a solve stops, and what it reports.

    Attributes:
        tol: Stop when the duality gap is at most max(tol · objective, atol).
        atol: See `tol`.
        decrement_atol: Also stop when the predicted decrease of the objective is at most this.
            It is second order in the error, as the true excess is, but it is not a bound.
        feasibility_rtol: Equalities hold to this fraction of the matrix's norm.
        max_iter: The iteration limit, for all stages together.
        check_identifiability: Whether to check that the measurements determine the matrix.
        compute_gap: False skips a last check that would serve only the gap.
        penalty_continuation: Whether to follow a vanishing trace penalty first, which selects the
            least trace among equally good fits.
        random_state: Seeds the probes of the design and of identifiability.
        verbose: True prints every iteration, None shows long fits on a terminal, False nothing.
    """

    tol: float = 1e-3
    atol: float = 0.0
    decrement_atol: float = 0.0
    feasibility_rtol: float = 1e-10
    max_iter: int = DEFAULT_MAX_ITER
    check_identifiability: bool = True
    compute_gap: bool = True
    penalty_continuation: bool = False
    random_state: RandomState = 0
    verbose: bool | None = None
    tuning: SolverTuning = SolverTuning()

    def __post_init__(self) -> None:
        check_stopping_rule(self.tol, self.max_iter)
        check_number("atol", self.atol)
        check_boolean("check_identifiability", self.check_identifiability)
