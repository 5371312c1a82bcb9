"""A chunk of measurements, with its cached predictions at the solver's current iterate.

The caches are an optimization only: an `Iterate` or `Line` holds all that is needed to rebuild
them, on a worker that has lost them or a stream that never keeps them.
"""

import functools
import os
from itertools import count
from typing import NamedTuple, Self

import numpy as np

from spectraplex.core.typing import Array
from spectraplex.psd.algebra import real_view
from spectraplex.psd.designs.base import Design
from spectraplex.psd.kernels.rowwise import add_multiple, evaluate_quadratic
from spectraplex.psd.losses import SQUARED_LOSS, Loss, Targets

# Workers outlive the process that started a fit, so keys start from a random number.
create_key = count(int.from_bytes(os.urandom(7))).__next__


class Iterate(NamedTuple):
    """The matrix Σ = scale · (U diag(signs) Uᴴ + F) + floor · I.

    Attributes:
        key: Identifies the matrix in the chunks' caches.
        factor: U.
        signs: ±1 for each column, or None if all are positive.
        floor_roots: The fitted floor: F = v²I/m for one value v, diag(v²) for m, zero for none.
        loss: The loss of the rows.
        line_key: The key of the `Line` on which the iterate lies, at distance `step`.
        use_float32: Whether products with the rows may use single precision.
    """

    key: int
    factor: np.ndarray
    signs: np.ndarray | None
    floor_roots: np.ndarray
    loss: Loss
    floor: float = 0.0
    scale: float = 1.0
    line_key: int | None = None
    step: float = 0.0
    use_float32: bool = False


class Line(NamedTuple):
    """The iterates origin + step · direction."""

    key: int
    origin: Iterate
    factor_direction: np.ndarray
    floor_direction: np.ndarray


class RowState:
    """A chunk's predictions at one iterate. `unscaled` is X(U diag(signs) Uᴴ + F)."""

    def __init__(self, key: int, unscaled: Array, predictions: Array) -> None:
        self.key = key
        self.unscaled = unscaled
        self.predictions = predictions
        self.evaluation: tuple[Loss, float, Array] | None = None


class DesignCache:
    """What is derived from a design alone, and shared by chunks with different targets."""

    def __init__(self, design: Design) -> None:
        self.design = design

    @functools.cached_property
    def traces(self) -> Array:
        return self.design.compute_traces()

    @functools.cached_property
    def single_precision(self) -> Design:
        return self.design.to_single_precision()


class Chunk:
    """Some rows of a design, whose predictions are X(Σ) + offsets.

    Attributes:
        is_constraint: Whether the rows are equalities, whose loss is always the squared one.
        active_design: The design in the precision of the current iterate.
        image: `active_design.lift` of the current factor.
        line_terms: The coefficients of step and step² in `RowState.unscaled`, as (2, n).
    """

    def __init__(
        self,
        design: Design,
        y: Array,
        weights: Array | None = None,
        offsets: Array | None = None,
        is_constraint: bool = False,
    ) -> None:
        self.design = design
        self.y = y
        self.weights = np.ones_like(y) if weights is None else weights
        self.offsets = offsets
        self.is_constraint = is_constraint
        self.targets = Targets(y, self.weights)
        self.cache = DesignCache(design)
        self.state: RowState | None = None
        self.trial_state: RowState | None = None
        self.line_key: int | None = None
        self._fixed: tuple[np.ndarray, Design, Array] | None = None
        self._slater: tuple[np.ndarray, Array] | None = None

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """A chunk that moves to another worker drops its caches."""
        return type(self), (self.design, self.y, self.weights, self.offsets, self.is_constraint)

    def __sizeof__(self) -> int:
        """Dask consults this before it moves a chunk to an idle worker."""
        return getattr(self.design, "table", self.y).nbytes

    def replace(self, y: Array, offsets: Array | None, weights: Array | None = None) -> Self:
        """Return a chunk of the same design with other targets, offsets and perhaps weights."""
        weights = self.weights if weights is None else weights
        chunk = type(self)(self.design, y, weights, offsets, self.is_constraint)
        chunk.cache = self.cache
        return chunk

    def get_design(self, use_float32: bool) -> Design:
        return self.cache.single_precision if use_float32 else self.design

    def to_device(self, array: np.ndarray) -> Array:
        """Return the array on the device that holds the rows."""
        return array if isinstance(self.y, np.ndarray) else np.asarray(array, like=self.y)

    def lift(self, factor: np.ndarray, design: Design | None = None) -> Array:
        design = self.design if design is None else design
        return design.lift(self.to_device(factor).astype(design.dtype, order="C", copy=False))

    def lift_fixed(self, factor: np.ndarray, design: Design) -> Array:
        """Return `lift` of a factor that is passed repeatedly, and must not be modified."""
        if self._fixed is None or self._fixed[0] is not factor or self._fixed[1] is not design:
            self._fixed = factor, design, self.lift(factor, design)
        return self._fixed[2]

    def measure(self, factor: np.ndarray) -> Array:
        """Return X(UUᴴ)."""
        return self.design.measure(self.lift(factor)) if factor.size else np.zeros_like(self.y)

    def measure_floor(self, values: np.ndarray) -> Array:
        """Return X(F) for the fitted floor with these squared roots."""
        if len(values) == 1:
            return float(values[0]) / self.design.size * self.cache.traces
        return self.design.apply_diagonal(self.to_device(values))

    def pull_floor(self, vector: Array, floor_count: int) -> Array:
        """Return the adjoint of `measure_floor`."""
        if floor_count == 1:
            return (self.cache.traces[None] @ vector) / self.design.size
        return self.design.adjoint_diagonal(vector)

    def get_slater_vector(self, factor: np.ndarray | None) -> Array:
        """Return X(FFᴴ) for the factor F, or the design's own Slater vector for None."""
        if factor is None:
            return self.design.compute_slater_vector(self.weights) * (not self.is_constraint)
        if self._slater is None or not np.array_equal(self._slater[0], factor):
            self._slater = factor, self.measure(factor)
        return self._slater[1]

    def get_loss(self, iterate: Iterate) -> Loss:
        return SQUARED_LOSS if self.is_constraint else iterate.loss

    def evaluate(self, iterate: Iterate, line: Line | None = None) -> tuple[float, Array]:
        """Return the weighted loss and its derivative with respect to each prediction."""
        state = self.get_state(iterate, line)
        if state.evaluation is None or state.evaluation[0] is not iterate.loss:
            value, derivatives = self.get_loss(iterate).evaluate(state.predictions, self.targets)
            state.evaluation = iterate.loss, value, derivatives
        return state.evaluation[1:]

    def get_state(self, iterate: Iterate, line: Line | None = None) -> RowState:
        """Move the caches to the iterate; or, given its line, evaluate it as a trial step."""
        if line is not None:
            self.set_line(line)
            return self._predict_on_line(iterate)
        if self.state is not None and self.state.key == iterate.key:
            return self.state
        is_on_line = iterate.line_key is not None and iterate.line_key == self.line_key
        state = self._predict_on_line(iterate) if is_on_line else None
        # If Ctrl-C interrupts the update, the next call must not trust the caches.
        self.state = self.trial_state = self.line_key = None
        if state is None:
            state = self._rebuild(iterate)
        else:
            self._advance_image(iterate.step)
        self.state = state
        return state

    def set_line(self, line: Line) -> None:
        """Compute `line_terms`, with one product with the rows."""
        if line.key == self.line_key:
            return
        origin = line.origin
        self.get_state(origin)
        self.line_key = self.trial_state = None
        self._image_direction = self.lift(line.factor_direction, self.active_design)
        self.line_terms = self._compute_terms(self._image_direction, origin.signs)
        if line.floor_direction.size:
            self.line_terms[0] += self.measure_floor(2 * origin.floor_roots * line.floor_direction)
            self.line_terms[1] += self.measure_floor(line.floor_direction**2)
        self.line_key = line.key

    def _compute_terms(self, change: Array, signs: np.ndarray | None) -> Array:
        design = self.active_design
        if signs is None:
            return design.along(self.image, change).astype(float, copy=False)
        signed = change * self.to_device(signs.astype(change.real.dtype))
        terms = [design.along(self.image, signed)[0], design.along(change, signed)[0] / 2]
        return np.stack(terms).astype(float, copy=False)

    def _predict_on_line(self, iterate: Iterate) -> RowState:
        if self.trial_state is None or self.trial_state.key != iterate.key:
            assert self.state is not None
            origin = self.state.unscaled
            if isinstance(origin, np.ndarray):
                unscaled = np.empty(len(origin))
                evaluate_quadratic(origin, self.line_terms, iterate.step, unscaled)
            else:
                unscaled = origin + iterate.step * (
                    self.line_terms[0] + iterate.step * self.line_terms[1]
                )
            self.trial_state = self._create_state(iterate, unscaled)
        return self.trial_state

    def _create_state(self, iterate: Iterate, unscaled: Array) -> RowState:
        predictions = unscaled if iterate.scale == 1 else iterate.scale * unscaled
        if iterate.floor:
            predictions = predictions + iterate.floor * self.cache.traces
        if self.offsets is not None:
            predictions = predictions + self.offsets
        return RowState(iterate.key, unscaled, predictions)

    def _advance_image(self, step: float) -> None:
        if isinstance(self.image, np.ndarray):
            direction = real_view(self._image_direction).ravel()
            add_multiple(real_view(self.image).ravel(), step, direction)
        else:
            self.image += step * self._image_direction

    def _rebuild(self, iterate: Iterate) -> RowState:
        self.active_design: Design = self.design
        self._image_direction = self.image = self.lift(iterate.factor)
        if iterate.signs is None:
            unscaled = self.design.measure(self.image)
        else:
            unscaled = self._compute_terms(self.image, iterate.signs)[1]
        if iterate.floor_roots.size:
            unscaled = unscaled + self.measure_floor(iterate.floor_roots**2)
        # The predictions stay in double precision. Only the increments of later steps are rounded.
        if iterate.use_float32:
            self.active_design = self.cache.single_precision
            self.image = self.image.astype(self.active_design.dtype, copy=False)
            self._image_direction = self.image
        return self._create_state(iterate, unscaled)
