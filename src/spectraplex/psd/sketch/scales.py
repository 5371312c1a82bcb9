"""The column scales of a sketch. Zero marks a column whose scale is not set yet."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from spectraplex.core.arrays import as_array
from spectraplex.core.exceptions import InputError, Parameter
from spectraplex.core.labels import find_label_indices, get_row_labels
from spectraplex.core.validation import raise_invalid_parameter
from spectraplex.psd.sketch.sums import Moments

# A revision approximates the earlier rows, so it must be rare. Sampling error is below this ratio.
_MAX_SCALE_DRIFT = 2.0


def validate_scale(
    given: ArrayLike | str, column_count: int, names: Sequence[str] | None
) -> np.ndarray:
    """Return the scale of each column, or zero where the rows determine it."""
    if isinstance(given, str) and given == "auto":
        return np.zeros(column_count)
    expected = (
        f'"auto", 1 for no scaling, or a positive number for each of the {column_count} columns'
    )
    if isinstance(given, str | None):
        raise_invalid_parameter("scale", given, expected)
    scale = as_array(given, "scale")
    if (labels := get_row_labels(given)) is not None:
        indices = find_label_indices(labels, names)
        scale = scale if indices is None else scale[indices]
    if scale.shape not in ((), (column_count,)):
        raise InputError(Parameter("scale"), f" has shape {scale.shape}; it must be {expected}")
    if scale.min() < 0:
        raise_invalid_parameter("scale", scale.min(), expected)
    return np.full(column_count, scale)


def revise_scale(scale: np.ndarray, moments: Moments) -> np.ndarray:
    """Multiply by a power of two each scale that is far from the others, relative to its column."""
    varies = moments.sum_of_squares > 0
    exponents = np.zeros(len(scale))
    if varies.any():
        exponents[varies] = np.log2(moments.std[varies] / scale[varies])
        # An interpolated median would halve the drift between two equal groups of columns.
        exponents[varies] -= np.quantile(exponents[varies], 0.5, method="higher")
    # Rounding up is safe: a column with too small a scale dominates the probes.
    return scale * 2 ** (np.ceil(exponents) * (abs(exponents) > np.log2(_MAX_SCALE_DRIFT)))


def fill_scale(scale: np.ndarray, moments: Moments) -> np.ndarray:
    """Set the zero scales. A column that has been constant has added nothing to the sums."""
    return np.where(scale > 0, scale, moments.std)


def get_divisors(scale: np.ndarray) -> np.ndarray:
    return np.where(scale > 0, scale, 1)


def check_matching_scales(scale: np.ndarray, other: np.ndarray, may_be_revised: bool) -> None:
    """Require equal scales where both are set, up to `revise_scale` and to rounding in text."""
    exponents = np.log2(get_divisors(scale) / get_divisors(other))
    if may_be_revised:
        exponents -= exponents.round()
    differs = (scale > 0) & (other > 0) & (abs(exponents) > 1e-12)
    if differs.any():
        column = differs.argmax()
        raise InputError(
            f"the sketches have different scales, {scale[column]:g} and {other[column]:g} "
            f"for column {column}; create the second with ",
            Parameter("scale"),
            "=first.scale_",
        )
