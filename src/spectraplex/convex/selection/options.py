"""The tuning constants of model selection, with their reasons."""

from dataclasses import dataclass

# A smaller error, in standard deviations of the target, is the rounding of the subsample.
EXACT_ERROR = 3e-7


@dataclass(frozen=True)
class SelectionOptions:
    """Errors are in standardized units. A cost is a count of multiplications."""

    # The prior standard deviation of a curvature parameter. With the estimated noise it sets the
    # penalty's weight. Smooth functions need large parameters, so the prior is wide.
    prior_std: float = 30.0
    # In nats per parameter. Leverages do not account for the choice among starts and structures.
    parameter_penalty: float = 0.7
    # In nats, for any curvature. One of many curved candidates often wins by chance.
    curvature_penalty: float = 3.0
    # Per row. With more parameters, leverages do not predict the error.
    max_parameter_ratio: float = 0.8
    # The best-first search ends after this many expansions in a row without an improvement.
    max_failures: int = 3
    # The starts of a candidate and its iteration limit.
    start_count: int = 4
    max_iterations: int = 120
    # In nats per parameter. A run stops when its last steps gain less, far below the noise.
    negligible_gain: float = 0.008
    # Structures are compared on at most this many rows. The best few go to each larger subsample.
    max_search_rows: int = 40_000
    promoted_count: int = 3
    # The budget of one stage of the search: a fixed part, and a part for each cell.
    base_cost: float = 1.2e9
    cell_cost: float = 1.6e5
    # The cost that stands for the interpreter's work on one candidate.
    candidate_cost: float = 2e7
    # With more rows, averaging costs more time than its accuracy justifies.
    max_averaging_rows: int = 2500
    # In nats: the gain at which the fitted stacking weights are as probable as the best structure.
    averaging_penalty: float = 2.0
    # In nats times rows: the gain that replaces an affine function. On few rows, gains are erratic.
    affine_margin: float = 120.0
    # The ridge on the stacking weights, which spreads them over similar members.
    stacking_ridge: float = 0.3
    # The rank of the kernel smoother. A third of it suffices to diagnose the data.
    center_count: int = 200
    # Distillation ends this close to the ensemble, relative to the latter's own error.
    distillation_rtol: float = 0.2
    # The size limit of a distilled function, and enough synthetic rows to determine it.
    max_distilled_parameters: int = 220
    synthetic_row_count: int = 1000
