"""`CovarianceSketch`. Pickled sketches contain this module's path and the attribute names."""

from numbers import Integral
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from spectraplex.backends.base import Backend
from spectraplex.backends.sources import is_lazy
from spectraplex.core.estimator import set_feature_attributes
from spectraplex.core.exceptions import InputError, InputTypeError, Parameter
from spectraplex.core.labels import find_label_indices, get_column_names
from spectraplex.core.memory import check_memory
from spectraplex.core.typing import DataLike
from spectraplex.core.validation import (
    RandomState,
    check_choice,
    check_integer,
    create_generator,
)
from spectraplex.psd.sketch import reductions, scales
from spectraplex.psd.sketch.nystrom import convert_measurements, recover_nystrom
from spectraplex.psd.sketch.quadratic import recover_quadratic
from spectraplex.psd.sketch.result import Covariance
from spectraplex.psd.sketch.sums import Moments, NystromProjections, Projections, SketchProjections
from spectraplex.psd.solver import DEFAULT_MAX_ITER, SolverOptions

# Fewer rows give no usable standard deviation, so they are buffered and projected again.
_MIN_SCALING_ROWS = 16


class CovarianceSketch(BaseEstimator):
    """The covariance of a stream of rows with m columns, in n + 4m numbers.

    It stores the mean, the variances, and n random linear measurements of the covariance, which it
    regenerates from its seed. A covariance of rank r requires about n = 3·m·r.

    Args:
        n_measurements: n >= 1, the number of stored measurements.
        scale: The divisor of each column, so that no column dominates the measurements: a number,
            shape (m,), or "auto" for the standard deviations of the first batch. A column whose
            scale is zero gets one from the first batch in which it varies. With "nystrom", "auto"
            also revises scales that later rows contradict.
        method: "nystrom" stores the product of the covariance with n // m probes, at least one.
            "quadratic" stores the variances along n directions, as in Slawski, Li and Hein (2015),
            and recovers by trace regression.
        n_jobs: The number of threads; None means all cores. It does not change the result.
        random_state: The seed of the directions.

    Attributes:
        mean_: The mean of each column, shape (m,).
        var_: The sample variance of each column, shape (m,).
        scale_: The scales in use. Pass them as `scale` to sketches that will merge with this one.
        measurements_: The measurements of the scatter matrix of the centered, scaled rows. The
            shape is (m, n // m) for "nystrom" and (n,) for "quadratic".
        n_samples_seen_: The number of rows.
        seed_: The seed of the directions, as an integer.

    Examples:
        >>> import numpy as np
        >>> rows = np.random.default_rng(0).standard_normal((500, 1)) * [1, 1000, -2, 5]
        >>> sketch = CovarianceSketch(12).fit(rows[:200]).partial_fit(rows[200:])
        >>> np.allclose(sketch.recover().matrix, np.cov(rows.T))
        True
    """

    def __init__(
        self,
        n_measurements: int,
        scale: ArrayLike | Literal["auto"] = "auto",
        *,
        method: Literal["nystrom", "quadratic"] = "nystrom",
        n_jobs: int | None = None,
        random_state: RandomState = 0,
    ) -> None:
        self.n_measurements = n_measurements
        self.scale = scale
        self.method = method
        self.n_jobs = n_jobs
        self.random_state = random_state

    def __setstate__(self, state: dict[str, object]) -> None:
        # Release 0.1.0 had one method, and did not store its name.
        super().__setstate__({"method": "quadratic"} | state)

    def fit(self, rows: DataLike, y: None = None) -> Self:
        """Discard all earlier rows, and sketch these.

        Args:
            rows: Shape (row count, m): an array, a frame, a memory map or a Dask collection.
            y: Ignored.

        Returns:
            This sketch.

        Raises:
            ValueError: A parameter is invalid, or the rows are not finite numbers.
        """
        names = get_column_names(rows)
        backend = reductions.open_rows(rows, None, None, self.n_jobs)
        moments = reductions.compute_moments(backend)
        column_count = len(moments.origin)
        projections = self._create_projections(column_count)
        scale = scales.fill_scale(scales.validate_scale(self.scale, column_count, names), moments)
        self.measurements_ = reductions.compute_measurements(backend, moments, scale, projections)
        self.scale_ = scale
        self._moments = moments
        self._projections = projections
        self._first_rows = self._buffer_rows(backend, moments)
        set_feature_attributes(self, column_count, names)
        return self

    def partial_fit(self, rows: DataLike, y: None = None) -> Self:
        """Add rows, as `fit` takes them. If they are invalid, the sketch is unchanged."""
        if not is_lazy(rows) and getattr(rows, "shape", ())[:1] == (0,):
            return self
        if not hasattr(self, "measurements_"):
            return self.fit(rows)
        backend = reductions.open_rows(rows, self.n_features_in_, self._get_names(), self.n_jobs)
        moments = reductions.compute_moments(backend)
        merged = self._moments.merge(moments)
        scale = scales.fill_scale(self.scale_, merged) if self._first_rows is None else merged.std
        if isinstance(self._projections, NystromProjections) and isinstance(self.scale, str):
            scale = scales.revise_scale(scale, merged)
        measurements = reductions.compute_measurements(backend, moments, scale, self._projections)
        if self._first_rows is not None:
            buffered = self._buffer_rows(backend, merged)
            earlier = reductions.open_rows(self._first_rows, None, None, self.n_jobs)
            self.measurements_ = reductions.compute_measurements(
                earlier, self._moments, scale, self._projections
            )
            self._first_rows = None if buffered is None else np.vstack([self._first_rows, buffered])
            self.scale_ = scale
        self._add_sums(moments, measurements, self._projections, scale)
        return self

    def merge(self, other: CovarianceSketch) -> Self:
        """Add the rows of `other`, which is unchanged, to this sketch.

        If the methods differ, the merged measurements are quadratic.

        Returns:
            This sketch.

        Raises:
            ValueError: They differ in columns, `n_measurements`, seed or scales.
        """
        if not isinstance(other, CovarianceSketch):
            raise InputTypeError(
                f"cannot merge a {type(other).__name__}; add rows with partial_fit"
            )
        if not hasattr(other, "measurements_"):
            return self
        if not hasattr(self, "measurements_"):
            projections = self._create_projections(other.n_features_in_)
            scale = scales.validate_scale(self.scale, other.n_features_in_, other._get_names())
            _check_compatibility(projections, scale, None, other)
            # Fitted attributes are replaced and never mutated, so they can be shared.
            self.__dict__.update({k: v for k, v in vars(other).items() if "_" in (k[0], k[-1])})
            return self
        _check_compatibility(self._projections, self.scale_, self._get_names(), other)
        # Only a Nyström sketch can be converted. Of two, the one with fewer rows loses less.
        kept = self if _get_conversion_cost(self) >= _get_conversion_cost(other) else other
        converted = other if kept is self else self
        scale = np.where(kept.scale_ > 0, kept.scale_, converted.scale_)
        scale = scales.fill_scale(scale, self._moments.merge(other._moments))
        measurements = other._convert_measurements(kept._projections, scale)
        self._add_sums(other._moments, measurements, kept._projections, scale)
        self._first_rows = None
        return self

    def recover(
        self,
        *,
        max_rank: int | None = None,
        tol: float = 1e-3,
        max_iter: int = DEFAULT_MAX_ITER,
        verbose: bool | None = None,
    ) -> Covariance:
        """Estimate the sample covariance of the rows.

        Args:
            max_rank: The maximum rank of the estimate, which then has no specific variances.
            tol: For "quadratic", as in `TraceRegressor`. So are `max_iter` and `verbose`.

        Returns:
            The estimate, whose diagonal is exact.

        Raises:
            ValueError: The sketch has no two distinct rows, or the recovery exceeds the memory.
        """
        if not hasattr(self, "measurements_"):
            raise NotFittedError("the sketch has no rows; add some with partial_fit")
        if not self._moments.sum_of_squares.any():
            raise InputError("the sketch has no two rows that differ; add more rows")
        check_integer("max_rank", max_rank, allow=[None])
        options = SolverOptions(tol=tol, max_iter=max_iter, verbose=verbose)
        projections = self._projections
        if isinstance(projections, Projections):
            covariance = recover_quadratic(
                self._moments,
                self.measurements_,
                projections,
                self.scale_,
                max_rank,
                options,
                self.n_jobs,
            )
        else:
            covariance = recover_nystrom(
                self._moments, self.measurements_, projections, self.scale_, max_rank
            )
        covariance.report.warn()
        return covariance

    @property
    def n_samples_seen_(self) -> int:
        return self._moments.row_count

    @property
    def mean_(self) -> np.ndarray:
        return self._moments.origin + self._moments.offset

    @property
    def var_(self) -> np.ndarray:
        return self._moments.std**2

    @property
    def seed_(self) -> int:
        return self._projections.seed

    def _add_sums(
        self,
        moments: Moments,
        measurements: np.ndarray,
        projections: SketchProjections,
        scale: np.ndarray,
    ) -> None:
        correction = self._moments.compute_correction(moments) / scales.get_divisors(scale)
        measurements = measurements + projections.measure_rows(correction[None])
        self.measurements_ = self._convert_measurements(projections, scale) + measurements
        self.scale_ = scale
        self._moments = self._moments.merge(moments)
        self._projections = projections

    def _convert_measurements(
        self, projections: SketchProjections, scale: np.ndarray
    ) -> np.ndarray:
        if isinstance(self._projections, Projections):
            return self.measurements_
        return convert_measurements(
            self._moments, self.measurements_, self._projections, self.scale_, projections, scale
        )

    def _buffer_rows(self, backend: Backend, merged: Moments) -> np.ndarray | None:
        if isinstance(self.scale, str) and merged.row_count < _MIN_SCALING_ROWS:
            return reductions.collect_rows(backend)
        return None

    def _get_names(self) -> list[str] | None:
        return list(self.feature_names_in_) if hasattr(self, "feature_names_in_") else None

    def _create_projections(self, column_count: int) -> SketchProjections:
        check_choice("method", self.method, ["nystrom", "quadratic"])
        check_integer("n_measurements", self.n_measurements)
        count = int(self.n_measurements)
        check_memory(
            32 * count,
            f"a sketch of {count:,} measurements",
            "reduce ",
            Parameter("n_measurements"),
        )
        generator = create_generator(self.random_state)
        seed = (
            self.random_state
            if isinstance(self.random_state, Integral)
            else generator.integers(2**63)
        )
        projections_type = NystromProjections if self.method == "nystrom" else Projections
        return projections_type(int(seed), count, column_count)


def _get_conversion_cost(sketch: CovarianceSketch) -> tuple[bool, int]:
    return isinstance(sketch._projections, Projections), sketch.n_samples_seen_


def _check_compatibility(
    projections: SketchProjections,
    scale: np.ndarray,
    names: list[str] | None,
    other: CovarianceSketch,
) -> None:
    other_projections = other._projections
    try:
        is_aligned = names is None or find_label_indices(names, other._get_names()) is None
    except ValueError:
        is_aligned = False
    if not is_aligned or projections.column_count != other.n_features_in_:
        raise InputError("the sketches have different columns; use the same columns, in order")
    if projections.measurement_count != other_projections.measurement_count:
        raise InputError(
            f"the sketches have {projections.measurement_count:,} and "
            f"{other_projections.measurement_count:,} measurements; create both with the same ",
            Parameter("n_measurements"),
        )
    if projections.seed != other.seed_:
        raise InputError(
            f"the sketches have the seeds {projections.seed} and {other.seed_}; create the second "
            "with ",
            Parameter("random_state"),
            "=first.seed_",
        )
    scales.check_matching_scales(
        scale, other.scale_, NystromProjections in (type(projections), type(other_projections))
    )
