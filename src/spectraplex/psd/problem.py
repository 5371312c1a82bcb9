"""A trace regression problem, as immutable data."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from spectraplex.core.exceptions import InputError, Parameter
from spectraplex.core.validation import check_boolean, check_integer, check_number
from spectraplex.psd.designs.base import Design
from spectraplex.psd.losses import SQUARED_LOSS, Loss
from spectraplex.psd.measurements import Measurements

type Floor = float | Literal["fit", "diagonal"]


class Equalities(NamedTuple):
    """The constraints design.apply(Σ) = values, with validated real values."""

    design: Design
    values: np.ndarray


@dataclass(frozen=True)
class TraceProblem:
    """Minimize the weighted mean of loss(X(Σ), y), plus alpha · ‖Σ − floor‖₁.

    `TraceRegressor` describes the fields.

    Raises:
        InputError: A field is invalid, or two cannot be combined.
    """

    data: Measurements
    loss: Loss = SQUARED_LOSS
    alpha: float = 0.0
    psd: bool = True
    trace: float | None = None
    floor: Floor = 0.0
    max_rank: int | Literal["auto"] | None = None
    equalities: Equalities | None = None

    def __post_init__(self) -> None:
        check_number("alpha", self.alpha)
        check_boolean("psd", self.psd)
        check_number("trace", self.trace, strict=True, allow=[None])
        check_number("floor", self.floor, allow=["fit", "diagonal"])
        check_integer("max_rank", self.max_rank, allow=[None, "auto"])
        if not self.psd:
            self._check_unconstrained()
        size = self.data.size
        if self.trace is not None and self.trace <= size * self.fixed_floor:
            raise InputError(
                Parameter("floor", self.floor),
                f" gives a {size} × {size} matrix the trace {size * self.fixed_floor:g}, which is "
                "not below ",
                Parameter("trace", self.trace),
                "; lower the floor",
            )
        if self.equalities is not None:
            self._check_equalities(self.equalities.design)

    @property
    def fixed_floor(self) -> float:
        return 0.0 if isinstance(self.floor, str) else float(self.floor)

    @property
    def floor_count(self) -> int:
        """The number of fitted floor values."""
        return self.data.size if self.floor == "diagonal" else int(self.floor == "fit")

    def _check_unconstrained(self) -> None:
        for name in ("trace", "floor", "max_rank"):
            if value := getattr(self, name):
                raise InputError(
                    Parameter(name, value),
                    " cannot be combined with ",
                    Parameter("psd", False),
                    "; omit one of the two",
                )
        if self.loss.is_likelihood:
            raise InputError(
                Parameter("loss", self.loss.name), " requires ", Parameter("psd", True)
            )
        if not self.alpha and (self.equalities or not self.loss.is_quadratic):
            raise InputError(
                Parameter("equalities") if self.equalities else Parameter("loss", self.loss.name),
                " with ",
                Parameter("psd", False),
                " requires a positive ",
                Parameter("alpha"),
            )

    def _check_equalities(self, design: Design) -> None:
        if design.size != self.data.size:
            raise InputError(
                Parameter("equalities"),
                f" constrain a {design.size} × {design.size} matrix, but the measurements are of a "
                f"{self.data.size} × {self.data.size} matrix; use the same size",
            )
        if design.dtype.kind == "c" and self.data.dtype.kind != "c":
            raise InputError(
                Parameter("equalities"),
                " are complex, but the measurements are of a real matrix; use a real design",
            )
