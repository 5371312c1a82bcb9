"""Type aliases for the arrays and tables that cross module boundaries."""

from collections.abc import Hashable, Iterable
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

# A NumPy array, or a CuPy array on the CUDA back end, which has the same interface.
type Array = np.ndarray


class Frame(Protocol):
    """A pandas, Polars, PyArrow or Dask table."""

    @property
    def columns(self) -> Iterable[Hashable]: ...


# What a user may pass as X, y or sample_weight.
type DataLike = ArrayLike | Frame
