"""Evaluating a function at users' points: input conversion, chunking and error diagnosis."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from spectraplex.backends.blas import limit_blas_threads
from spectraplex.backends.cuda import DEVICE_CHUNKS, is_on_device
from spectraplex.backends.threads import ThreadBackend, split_rows
from spectraplex.convex.definition import FunctionDefinition
from spectraplex.convex.export.inputs import split_features
from spectraplex.convex.gradient import compute_gradients
from spectraplex.convex.intervals import IntervalCalibration
from spectraplex.convex.model.hessian import compute_eigengaps, compute_hessians
from spectraplex.convex.model.validation import validate_calibration
from spectraplex.core import arrays
from spectraplex.core.exceptions import InputError, Parameter
from spectraplex.core.labels import select_columns
from spectraplex.core.memory import check_memory
from spectraplex.core.typing import Array, DataLike
from spectraplex.core.validation import check_number

if TYPE_CHECKING:
    from spectraplex.convex.kernels.evaluation import Evaluator

# Bounds the temporary arrays of one chunk of rows, in elements.
_CELLS_PER_CHUNK = 1 << 18


class NumericFunction(FunctionDefinition):
    """The methods of `SpectrahedralFunction` that copy it or take points."""

    calibration: IntervalCalibration | None

    def replace(self, **changes: Any) -> Self:
        """Return a copy with some of the constructor's arguments changed.

        Changing the function's values drops its `calibration`, unless one is given too.
        """
        if changes.keys() == {"calibration"}:  # the other arguments are valid already
            copy = object.__new__(type(self))
            vars(copy).update(vars(self), calibration=validate_calibration(changes["calibration"]))
            return copy
        if not changes.keys() <= {"feature_names", "target_name", "domain"}:
            changes.setdefault("calibration", None)
        return type(self)(**(self._get_arguments() | changes))

    def evaluate(self, X: DataLike, n_jobs: int | None = None) -> Any:
        """Return the values in raw units. `f(X)` is the same.

        Args:
            X: Shape (n, d), or (d,) for one point; or a table or mapping, matched by label.
            n_jobs: The number of threads. None means all cores.

        Returns:
            An array of shape (n,), or a float for one point.

        Raises:
            ValueError: If a point is not finite, is not positive under `log`, has an unknown
                level, or makes the value overflow. The message gives its row.
        """
        rows, is_single = self.convert_rows(X)
        values = self.evaluate_encoded(rows, n_jobs)
        return float(values[0]) if is_single else values

    __call__ = evaluate

    def gradient(self, X: DataLike, n_jobs: int | None = None) -> np.ndarray:
        """Return the gradients in raw units, shape (n, d), or (d,) for one point.

        At a kink the result is a subgradient. It is 0 along a categorical feature. The arguments
        and errors are those of `evaluate`.
        """
        rows, is_single = self.convert_rows(X)
        if self._has_only_blocks:
            gradients = self._evaluator.gradients(rows, n_jobs)
        else:
            gradients = self._map_chunks(self._differentiate_chunk, rows, rows.shape, n_jobs)
        if not math.isfinite(np.vdot(gradients, gradients)):
            self._check_results(rows, gradients)
        return gradients[0] if is_single else gradients

    def hessian(self, X: DataLike, n_jobs: int | None = None) -> np.ndarray:
        """Return the Hessians in raw units, shape (n, d, d), or (d, d) for one point.

        A kink has no Hessian, and the result there is that of one smooth piece. So a maximum of
        affine pieces gives zeros. The arguments and errors are those of `evaluate`.
        """
        rows, is_single = self.convert_rows(X)
        self._check_results(rows, rows)
        shape = (*rows.shape, self.n_features)
        check_memory(8 * math.prod(shape), "the array of Hessians", "pass fewer rows at a time")
        rank = self.quadratic_term.transform.shape[1] if self.quadratic_term and self.basis else 0
        row_size = self.n_features * (self.blocks[:, 0].size + self.blocks.shape[1]) + rank**3
        hessians = self._map_chunks(self._compute_hessians, rows, shape, n_jobs, row_size)
        self._check_results(rows, hessians)
        return hessians[0] if is_single else hessians

    def eigengap(self, X: DataLike) -> np.ndarray:
        """Return λ₁ − λ₂ of each term's matrix: shape (n, T), or (T,) for one point.

        A hard maximum has a kink where this is zero. A concave function gives the gap between the
        two smallest eigenvalues, and size 1 gives infinity.
        """
        rows, is_single = self.convert_rows(X)
        self._check_results(rows, rows)
        shape = (len(rows), len(self.blocks))
        gaps = self._map_chunks(
            lambda chunk: compute_eigengaps(self, chunk), rows, shape, 1, self.blocks[:, 0].size
        )
        return gaps[0] if is_single else gaps

    def predict_interval(self, X: DataLike, level: float = 0.9) -> np.ndarray:
        """Return the intervals of the estimator's `predict_interval`, from `calibration`.

        Args:
            X: As in `evaluate`.
            level: The probability, in (0, 1), that a new target lies in its interval.

        Returns:
            The lower and upper bounds in raw units, shape (n, 2), or (2,) for one point.

        Raises:
            ValueError: If the function has no calibration.
        """
        check_number("level", level, upper=1, strict=True)
        if self.calibration is None:
            raise InputError(
                "the function has no estimate of its error: it was fitted on too few rows, by "
                "release 0.1, or not by SpectrahedralRegressor; fit it again, with more rows"
            )
        rows, is_single = self.convert_rows(X)
        bounds = self.calibration.compute_bounds(self.evaluate_encoded(rows), float(level))
        return bounds[0] if is_single else bounds

    def encode(self, X: DataLike) -> Array:
        """Return X as floats of shape (n, d), with level indices for categorical features."""
        return self.convert_rows(X)[0]

    def evaluate_encoded(self, rows: Array, n_jobs: int | None = None) -> Array:
        """Return the values, shape (n,), at the result of `encode`, which may be on a GPU."""
        if self._has_only_blocks:
            values = self._evaluator.values(rows, n_jobs)
        else:
            values = self._map_chunks(self._evaluate_chunk, rows, rows.shape[:1], n_jobs)
        if not math.isfinite(values[0] if len(values) == 1 else values.sum()):
            self._check_results(rows, values)
        return values

    def _get_arguments(self) -> dict[str, Any]:
        names = ["blocks", "curvature", "temperatures", "log", "feature_names", "target_name"]
        names += ["basis", "linear", "multiplicative", "calibration"]
        arguments = {name: getattr(self, name) for name in names}
        return arguments | {"domain": self.polytope, "quadratic": self.quadratic_term}

    @cached_property
    def _has_only_blocks(self) -> bool:
        return not (self.log_x or self.log_y or self.quadratic_term or self.basis or self.linear)

    @cached_property
    def _evaluator(self) -> Evaluator:
        from spectraplex.convex.kernels.evaluation import Evaluator  # Numba is slow to import

        # The kernel appends 1 to each row, and the row (z, 1) ⊗ φ(θ) needs no such constant.
        blocks = np.pad(self.blocks, [(0, 0), (0, int(bool(self.basis))), (0, 0), (0, 0), (0, 0)])
        return Evaluator(blocks, self.temperatures, self.curvature == "concave")

    def _evaluate_blocks(self, rows: Array) -> Array:
        return self._evaluator.values(rows, 1)

    def _differentiate_blocks(self, rows: Array) -> Array:
        return self._evaluator.gradients(rows, 1)

    def _evaluate_chunk(self, rows: Array) -> Array:
        return self.compute_values(rows, self._evaluate_blocks)

    def _differentiate_chunk(self, rows: Array) -> Array:
        return compute_gradients(self, rows, self._evaluate_blocks, self._differentiate_blocks)

    def _compute_hessians(self, rows: Array) -> Array:
        return compute_hessians(self, rows, self._evaluate_blocks, self._differentiate_blocks)

    def _map_chunks(
        self,
        compute: Callable[[Array], Array],
        rows: Array,
        shape: tuple[int, ...],
        n_jobs: int | None,
        row_size: int = 0,
    ) -> Array:
        """Return `compute(rows)`, by chunks. `row_size` counts one row's temporary elements."""
        if self.basis or self.linear:
            self._check_results(rows, rows)  # the kernel's check sees only the variables
        chunk_length = _CELLS_PER_CHUNK // (row_size + self.blocks.shape[1] + self.n_features) + 1
        if len(rows) <= chunk_length:
            with np.errstate(all="ignore"):  # the callers check the results
                return compute(rows)
        if is_on_device(rows):
            chunk_length *= DEVICE_CHUNKS
            n_jobs = 1
        results = np.empty_like(rows, shape=shape)

        @np.errstate(all="ignore")
        def fill_chunk(chunk: slice) -> None:
            results[chunk] = compute(rows[chunk])

        with limit_blas_threads():
            list(ThreadBackend(split_rows(len(rows), chunk_length), n_jobs).map(fill_chunk))
        return results

    def convert_rows(self, X: Any, name: str = "X") -> tuple[Array, bool]:
        """Return encoded rows, which may not be finite, and whether X was one point."""
        if type(X) is not np.ndarray or X.dtype != np.float64 or self.categorical:
            if self.categorical or (hasattr(X, "keys") and getattr(X, "ndim", 1) == 1):
                X = self._stack_features(X)
            X = arrays.as_array(select_columns(X, self.feature_names), name)
        if X.ndim < 2 and X.size == self.n_features:
            return np.ascontiguousarray(X.reshape(1, -1), like=X), True
        if X.ndim == 2 and X.shape[1] == self.n_features:
            return np.ascontiguousarray(X, like=X), False
        raise InputError(
            Parameter(name),
            f" has shape {X.shape}, but the function has {self.n_features} features; pass shape "
            f"(n, {self.n_features}), or ({self.n_features},) for one point",
        )

    def _stack_features(self, X: object) -> np.ndarray:
        columns = [
            self.encode_levels(index, entry) if index in self.categorical else np.asarray(entry)
            for index, entry in enumerate(split_features(self, X))
        ]
        return np.stack(np.broadcast_arrays(*columns), axis=-1)

    def _check_results(self, rows: Array, results: Array) -> None:
        """Raise for an invalid row, or else for a result that is not finite."""
        arrays.as_array(rows, "X")
        if self.log_x:
            variables = np.ones_like(rows)
            variables[:, self.variable_indices] = rows[:, self.variable_indices]
            reason = "the function takes its logarithm; pass positive values"
            arrays.check_positive(variables, "X", reason, self.feature_names)
        if not np.isfinite(results).all():
            row = int(np.argwhere(~np.isfinite(results))[0, 0])
            raise InputError(
                f"the function overflows in row {row} of X, whose largest value is "
                f"{np.abs(rows[row]).max():g}; check the units of that row"
            )
