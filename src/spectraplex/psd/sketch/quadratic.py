"""Recovery of a covariance from quadratic measurements, by trace regression."""

from dataclasses import replace

import numpy as np

from spectraplex.core.memory import check_memory
from spectraplex.psd.algebra import count_degrees_of_freedom
from spectraplex.psd.designs.quadratic import RankOne
from spectraplex.psd.measurements import create_measurements
from spectraplex.psd.problem import TraceProblem
from spectraplex.psd.sketch.result import Covariance
from spectraplex.psd.sketch.sums import Moments, Projections
from spectraplex.psd.solver import SolverOptions, SolverState, solve

# A variance has this fraction of the weight of all the measurements, so that rescaling the rows of
# the factor to the exact variances changes little.
_VARIANCE_WEIGHT = 0.1
# The directions, their copy in single precision, and the solver's products with them.
_BYTES_PER_ELEMENT = 16
# Above this n·m², an iteration at full rank is slow enough for early stopping to matter.
_MIN_EARLY_STOPPING_WORK = 1e9
# The residual, relative to the standard deviation of the measurements, that allows it.
_EARLY_STOPPING_RTOL = 1e-4


def recover_quadratic(
    moments: Moments,
    measurements: np.ndarray,
    projections: Projections,
    scale: np.ndarray,
    max_rank: int | None,
    options: SolverOptions,
    n_jobs: int | None,
) -> Covariance:
    """Fit the correlation matrix of the columns that vary, so that all have the same weight."""
    varies = moments.sum_of_squares > 0
    std = moments.std[varies]
    size = len(std)
    count = len(measurements)
    check_memory(
        _BYTES_PER_ELEMENT * (count + size) * size,
        f"recovering {size:,} columns from {count:,} measurements",
        "pickle the sketch and recover it on a larger machine",
    )
    table = np.zeros((count + size, size))
    for indices, block in projections.generate_blocks():
        table[indices] = block[:, varies] * (std / scale[varies])
    # The last rows measure the diagonal. Their norms act as weights.
    squared_norms = np.sqrt(_VARIANCE_WEIGHT * count) * (std / scale[varies]) ** 2
    np.fill_diagonal(table[count:], np.sqrt(squared_norms))
    y = np.concatenate([measurements / (moments.row_count - 1), squared_norms])
    threshold = (_EARLY_STOPPING_RTOL * y[:count].std()) ** 2 / 2

    def is_interpolating(state: SolverState) -> bool:
        """Whether the error lies in unmeasured directions, which more digits would not reduce."""
        is_underdetermined = count_degrees_of_freedom(size, state.rank, y.dtype) > len(y)
        return is_underdetermined and state.objective <= threshold

    problem = TraceProblem(create_measurements(RankOne(table), y, n_jobs=n_jobs), max_rank=max_rank)
    is_large = count * size**2 > _MIN_EARLY_STOPPING_WORK
    fit = solve(problem, None, options, is_interpolating if is_large else None)
    norms = np.linalg.norm(fit.factor, axis=1)
    factor = np.zeros((len(varies), fit.report.rank))
    factor[varies] = fit.factor * (std / np.where(norms > 0, norms, 1))[:, None]
    doubt = fit.report.doubt and (
        f"clearly different covariances of {size:,} columns fit its {count:,} measurements equally "
        "well; sketch again with more, about 3 · columns · rank, and scales near the standard "
        "deviations"
    )
    return Covariance(factor, np.zeros(len(varies)), replace(fit.report, doubt=doubt))
