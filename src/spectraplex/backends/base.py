"""The interface through which a solver reduces over rows."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from spectraplex.core.exceptions import InputError, Parameter


class Backend(ABC):
    """Chunks of rows, in memory, on disk, on a cluster or on a GPU."""

    @abstractmethod
    def map[Result](self, function: Callable[..., Result], *arguments: object) -> Iterator[Result]:
        """Yield `function(chunk, *arguments)` for each chunk, in order. It may be lazy."""

    @abstractmethod
    def derive(self, function: Callable[..., object], *arguments: object) -> Backend:
        """Return the back end whose chunks are `function(chunk, *arguments)`.

        They are stored if memory allows, and otherwise recomputed by each `map`.
        """

    def sum[Result](self, function: Callable[..., Result], *arguments: object) -> Result:
        """Return the sum of `map`. Results are numbers, arrays, or tuples of them."""
        return sum_results(self.map(function, *arguments))

    def sum_in_place[Result](self, function: Callable[..., Result], *arguments: object) -> Result:
        """Return `sum`, without copying it to the host if the rows are on a GPU."""
        return self.sum(function, *arguments)


def sum_results[Result](results: Iterable[Result]) -> Result:
    """Add numbers or arrays in order, and tuples of them item by item."""
    return functools.reduce(_add_results, results)


def check_row_count(expected: int, name: str, row_count: int) -> None:
    if row_count != expected:
        raise InputError(
            Parameter(name),
            f" has {row_count:,} rows, but there are {expected:,}; give one value per row",
        )


def _add_results(left: Any, right: Any) -> Any:
    if isinstance(left, tuple):
        return tuple(map(_add_results, left, right, strict=True))
    return left + right
