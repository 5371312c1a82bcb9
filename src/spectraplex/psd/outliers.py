"""The warning for rows that dominate the residual of a least-squares fit."""

import numpy as np

from spectraplex.core.exceptions import OutlierWarning, Parameter, emit_warning
from spectraplex.core.formatting import format_count
from spectraplex.psd.algebra import count_degrees_of_freedom
from spectraplex.psd.chunk import Chunk
from spectraplex.psd.problem import TraceProblem
from spectraplex.psd.result import Recovery

# Rows whose weighted squared residual exceeds this multiple of the mean hold 3% of the sum for
# Gaussian noise, and 20% for Laplace noise. The fit absorbs part of each outlier.
_OUTLIER_RATIO = 9.0
_MAX_FRACTION = 0.25
# A penalty or a constraint leaves signal in the residuals, and the square of a Gaussian has 50%.
_MAX_BIASED_FRACTION = 0.6
# Residuals this small relative to the targets reflect the solver's tolerance.
_RESIDUAL_RTOL = 1e-6


def warn_about_outliers(problem: TraceProblem, recovery: Recovery) -> None:
    """Issue an `OutlierWarning` if a few rows hold much of the squared residual."""
    data = problem.data
    mean_square = recovery.report.rms**2
    is_noisy = mean_square > _RESIDUAL_RTOL**2 * data.mean_square
    # A fit that almost interpolates has residuals in few directions, whatever the noise.
    is_testable = (
        0 < count_degrees_of_freedom(data.size, recovery.rank, data.dtype) < data.row_count
    )
    if not (problem.loss.is_quadratic and is_noisy and is_testable and recovery.report.converged):
        return
    total = mean_square * data.total_weight
    threshold = _OUTLIER_RATIO * total / data.row_count
    count, squares = data.sum(_sum_large_residuals, recovery, threshold)
    restrictions = problem.alpha, problem.trace, problem.fixed_floor, problem.equalities
    is_biased = any(restrictions) or recovery.rank == problem.max_rank
    # One row of a small sample can exceed the threshold by chance.
    limit = (_MAX_BIASED_FRACTION if is_biased else _MAX_FRACTION) + _OUTLIER_RATIO / data.row_count
    if squares > limit * total:
        emit_warning(
            OutlierWarning,
            f"{squares / total:.0%} of the squared residual is in {format_count(count, 'row')} of "
            f"{data.row_count:,}, and least squares is sensitive to them; use ",
            Parameter("loss", "huber"),
            " for outliers, or ",
            Parameter("loss", "poisson"),
            " or ",
            Parameter("loss", "gamma"),
            " for noise that grows with y",
        )


def _sum_large_residuals(chunk: Chunk, recovery: Recovery, threshold: float) -> tuple[int, float]:
    squares = chunk.weights * (recovery.measure(chunk.design) - chunk.y) ** 2
    return int(np.count_nonzero(squares > threshold)), float(squares @ (squares > threshold))
