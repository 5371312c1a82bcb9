"""The scikit-learn estimators of trace regression."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from spectraplex.backends.scoring import PairedRegressorMixin
from spectraplex.backends.sources import map_rows
from spectraplex.core.arrays import as_array
from spectraplex.core.estimator import set_feature_attributes
from spectraplex.core.exceptions import InputError, InputTypeError, Parameter
from spectraplex.core.labels import get_column_names, select_columns
from spectraplex.core.typing import Array, DataLike
from spectraplex.core.validation import RandomState, check_boolean, check_choice, check_number
from spectraplex.psd.batch.driver import is_batch, solve_batch
from spectraplex.psd.batch.result import BatchRecovery, stack_columns
from spectraplex.psd.chunk import Chunk
from spectraplex.psd.designs.base import Design
from spectraplex.psd.designs.entries import Entries
from spectraplex.psd.designs.tabular import TableReader, Tabular
from spectraplex.psd.losses import LOSSES, SquaredLoss
from spectraplex.psd.measurements import (
    Measurements,
    as_design,
    is_in_memory,
    is_out_of_core,
    open_measurements,
    validate_targets,
)
from spectraplex.psd.outliers import warn_about_outliers
from spectraplex.psd.problem import Equalities, Floor, TraceProblem
from spectraplex.psd.result import Recovery, diagonalize_factor
from spectraplex.psd.solver import DEFAULT_MAX_ITER, SolverOptions, solve
from spectraplex.psd.solver.minimum_trace import minimize_trace

# A regularization path is extrapolated by at most this many of its last steps.
_MAX_EXTRAPOLATION = 4.0


class _MatrixEstimator(PairedRegressorMixin, BaseEstimator):
    """The options and the fitted attributes that both estimators have."""

    tol: float
    max_iter: int
    fitted_: np.ndarray
    residuals_: np.ndarray
    check_identifiability: bool
    warm_start: bool
    n_jobs: int | None
    device: str
    verbose: bool | None
    random_state: RandomState

    @property
    def matrix_(self) -> np.ndarray:
        """The m × m estimate, formed on first use."""
        check_is_fitted(self)
        return self._recovery.matrix

    @property
    def factor_(self) -> np.ndarray:
        """U, of shape (m, rank_), with matrix_ = U Uᴴ + floor_ · I."""
        check_is_fitted(self)
        if not getattr(self, "psd", True):
            raise AttributeError("a fit with psd=False has no factor_; use matrix_")
        return self._recovery.factor

    def predict(self, X: Design | DataLike) -> Any:
        """Measure the fitted matrix.

        Args:
            X: Rows or matrices as in `fit`, or any design of the same size.

        Returns:
            X(matrix_), of shape (n,). It is a Dask or CuPy array if X is.

        Raises:
            InputError: X is of another size.
        """
        check_is_fitted(self)
        names = getattr(self, "feature_names_in_", None)
        design = _match_design(X, None if names is None else list(names))
        if design.size != self.n_features_in_:
            raise InputError(
                Parameter("X"),
                f" has {design.size} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input; pass a design of that size",
            )
        return self._predict_design(design)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = True  # a quadratic form cannot fit linear targets
        return tags

    def _predict_design(self, design: Design) -> Any:
        if isinstance(design, Entries) and self._recovery.vectors.dtype.kind == "c":
            real, imaginary = np.split(self._recovery.measure(design.split_complex_parts()), 2)
            return real + 1j * imaginary
        if is_in_memory(design, self.device):
            return self._recovery.measure(design)
        assert isinstance(design, Tabular)
        rows, read = design.get_source()

        def predict_lazily(recovery: Recovery) -> Any:
            arguments = read, design.from_table, recovery
            return map_rows(_predict_rows, rows, *arguments, n_jobs=self.n_jobs, device=self.device)

        if isinstance(self._recovery, BatchRecovery):
            return stack_columns(list(map(predict_lazily, self._recovery)))
        return predict_lazily(self._recovery)

    def _create_options(self) -> SolverOptions:
        check_boolean("warm_start", self.warm_start)
        return SolverOptions(
            tol=self.tol,
            max_iter=self.max_iter,
            check_identifiability=self.check_identifiability,
            random_state=self.random_state,
            verbose=self.verbose,
        )

    def _store_result(
        self, recovery: Recovery | BatchRecovery, X: object, data: Measurements | None
    ) -> None:
        self._recovery = recovery
        self.report_ = recovery.report
        self.rank_ = recovery.rank
        self.floor_ = recovery.floor
        self.huber_threshold_ = recovery.huber_threshold
        self.eigenvalues_ = recovery.eigenvalues
        # scikit-learn requires at least 1, and counts a direct solve as one iteration.
        self.n_iter_ = recovery.report.n_iter or int(
            recovery.report.termination_reason == "closed_form"
        )
        set_feature_attributes(self, recovery.vectors.shape[-2], _get_feature_names(X))
        if hasattr(self, "fitted_"):
            del self.fitted_, self.residuals_
        if data is not None:
            parts = data.backend.map(_compute_fitted_and_residuals, recovery)
            self.fitted_, self.residuals_ = np.hstack(list(parts))
        recovery.report.warn()


class TraceRegressor(_MatrixEstimator):
    """Regression over positive semidefinite matrices, from measurements yᵢ ≈ tr(XᵢΣ).

    It minimizes the weighted mean of loss(X(Σ), y), plus alpha · ‖Σ‖₁. With the defaults this is
    ‖y − X(Σ)‖²/2n over Σ ⪰ 0: equation (7) of Slawski, Li and Hein, *Regularization-Free Estimation
    in Trace Regression with Symmetric Positive Semidefinite Matrices* (2015).

    Args:
        loss: "squared"; "huber", whose threshold is estimated from the residuals; "poisson", for
            counts y ≥ 0; or "gamma", for y > 0 with noise in proportion to the mean.
        alpha: The weight, ≥ 0, of the nuclear norm, which is the trace of a PSD matrix: that
            paper's equation (11). It does not apply to the floor.
        psd: False drops the constraint: equations (9) and (10).
        trace: Fixes the trace of `matrix_`, > 0.
        floor: σ² ≥ 0 in Σ = (PSD matrix) + σ² I: equation (17). "fit" estimates it, and "diagonal"
            estimates one value for each diagonal entry.
        max_rank: Caps the rank, ≥ 1. The problem is then not convex, and the gap is to the optimum
            without the cap. "auto" chooses the rank from the data, or no cap where the
            spectrum decays into the noise.
        tol: Stop when the duality gap is at most this fraction of the objective.
        max_iter: The iteration limit, ≥ 1.
        check_identifiability: Whether to check that the measurements determine the matrix.
        warm_start: Start from the last fit, or extrapolate the last two if alpha is changing.
        n_jobs: The number of threads; None means all cores. It does not change the result.
        device: "cpu", or "cuda" for a GPU.
        verbose: True prints every iteration, None shows long fits on a terminal, False nothing.
        random_state: Seeds the probes of the design and of identifiability.

    Attributes:
        matrix_: The estimate, of shape (m, m).
        factor_: U, of shape (m, rank_), with matrix_ = U Uᴴ + floor_ · I.
        rank_: The number of its columns.
        eigenvalues_: The eigenvalues of U Uᴴ, in descending order, plus a scalar floor.
        floor_: The multiple σ² of the identity, or for "diagonal" an array of shape (m,).
        huber_threshold_: The residual beyond which the loss is linear; infinite but for "huber".
        fitted_: X(matrix_) on the training rows; not stored for Dask input or a large memory map.
        residuals_: y − fitted_.
        report_: A `TraceReport`.

    Examples:
        >>> import numpy as np, spectraplex as sx
        >>> rng = np.random.default_rng(0)
        >>> U, Z = rng.standard_normal((10, 2)), rng.standard_normal((80, 10))
        >>> fit = sx.TraceRegressor().fit(Z, ((Z @ U) ** 2).sum(axis=1))
        >>> np.allclose(fit.matrix_, U @ U.T, atol=1e-6)
        True
    """

    def __init__(
        self,
        *,
        loss: Literal["squared", "huber", "poisson", "gamma"] = "squared",
        alpha: float = 0.0,
        psd: bool = True,
        trace: float | None = None,
        floor: Floor = 0.0,
        max_rank: int | Literal["auto"] | None = None,
        tol: float = 1e-3,
        max_iter: int = DEFAULT_MAX_ITER,
        check_identifiability: bool = True,
        warm_start: bool = False,
        n_jobs: int | None = None,
        device: str = "cpu",
        verbose: bool | None = None,
        random_state: RandomState = 0,
    ) -> None:
        self.loss = loss
        self.alpha = alpha
        self.psd = psd
        self.trace = trace
        self.floor = floor
        self.max_rank = max_rank
        self.tol = tol
        self.max_iter = max_iter
        self.check_identifiability = check_identifiability
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.device = device
        self.verbose = verbose
        self.random_state = random_state

    def fit(
        self,
        X: Design | DataLike,
        y: DataLike,
        sample_weight: DataLike | None = None,
        equalities: tuple[Design | DataLike, DataLike] | None = None,
    ) -> Self:
        """Fit the matrix.

        Args:
            X: Real rows z of shape (n, m), for y = zᵀΣz; matrices of shape (n, m, m); or a design.
            y: The measurements, of shape (n,). Shape (n, b) with b >= 2 fits b matrices: the fitted
                attributes get a first axis of length b, and predictions a last one.
            sample_weight: The frequency, ≥ 0, of each measurement, of shape (n,).
            equalities: A pair (design, values), in the forms of X and y, that `matrix_` must
                satisfy exactly.

        Returns:
            The fitted estimator.

        Raises:
            InputError: A parameter or the data is invalid, the equalities are infeasible, or the
                fit would exceed the available memory.
        """
        check_choice("loss", self.loss, list(LOSSES))
        options = self._create_options()
        loss = LOSSES[self.loss]
        design = as_design(X)
        constraints = None if equalities is None else _validate_equalities(equalities, X)

        def create_problem(targets: DataLike) -> TraceProblem:
            return TraceProblem(
                open_measurements(design, targets, sample_weight, loss, self.n_jobs, self.device),
                loss=loss,
                alpha=self.alpha,
                psd=self.psd,
                trace=self.trace,
                floor=self.floor,
                max_rank=self.max_rank,
                equalities=constraints,
            )

        if is_batch(y):
            start = getattr(self, "_recovery", None) if self.warm_start else None
            batch = solve_batch(
                design, y, sample_weight, create_problem, options, self.n_jobs, start
            )
            self._store_result(batch, X, None)
            if is_in_memory(design, self.device):
                self.fitted_ = self._predict_design(design)
                self.residuals_ = as_array(y, "y", allow_complex=True) - self.fitted_
            return self
        problem = create_problem(y)
        path = getattr(self, "_path", []) if self.warm_start else []
        recovery = solve(problem, _extrapolate_path(path, self.alpha), options)
        self._path = [*path[-1:], (self.alpha, recovery)]
        self._store_result(recovery, X, None if is_out_of_core(design) else problem.data)
        warn_about_outliers(problem, recovery)
        return self


class MinimumTraceRegressor(_MatrixEstimator):
    """The PSD matrix of least trace with ‖y − X(Σ)‖₁ ≤ budget.

    This is equation (16) of Slawski, Li and Hein (2015). The estimator has the fitted attributes of
    `TraceRegressor`, and its report's objective is the trace.

    Args:
        budget: The bound, ≥ 0, on the residuals' weighted ℓ₁ norm. For Gaussian noise of standard
            deviation σ, about n σ √(2/π) admits the true matrix.
        tol: Stop when the budget is met and the gap is at most this fraction of the trace.
        max_iter: The iteration limit, ≥ 1.
        check_identifiability: Whether to check that the measurements determine the matrix.
        warm_start: Start from the last fit.
        n_jobs: The number of threads; None means all cores. It does not change the result.
        device: "cpu", or "cuda" for a GPU.
        verbose: True prints every iteration, None shows long fits on a terminal, False nothing.
        random_state: Seeds the probes of the design and of identifiability.

    Examples:
        >>> import spectraplex as sx
        >>> sx.MinimumTraceRegressor(budget=1).fit([[1], [1]], [2, 2]).matrix_.round(4)
        array([[1.5]])
    """

    def __init__(
        self,
        *,
        budget: float = 0.0,
        tol: float = 1e-6,
        max_iter: int = 3 * DEFAULT_MAX_ITER,
        check_identifiability: bool = True,
        warm_start: bool = False,
        n_jobs: int | None = None,
        device: str = "cpu",
        verbose: bool | None = None,
        random_state: RandomState = 0,
    ) -> None:
        self.budget = budget
        self.tol = tol
        self.max_iter = max_iter
        self.check_identifiability = check_identifiability
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.device = device
        self.verbose = verbose
        self.random_state = random_state

    def fit(self, X: Design | DataLike, y: DataLike, sample_weight: DataLike | None = None) -> Self:
        """Fit the matrix, from the same X, y and `sample_weight` as `TraceRegressor.fit`.

        Returns:
            The fitted estimator.

        Raises:
            InputError: No PSD matrix meets the budget. The message gives the smallest feasible one.
        """
        check_number("budget", self.budget)
        options = self._create_options()
        design = as_design(X)
        data = open_measurements(design, y, sample_weight, SquaredLoss(), self.n_jobs, self.device)
        start = getattr(self, "_recovery", None) if self.warm_start else None
        recovery = minimize_trace(data, self.budget, start, options)
        self._store_result(recovery, X, None if is_out_of_core(design) else data)
        return self


def _get_feature_names(X: object) -> tuple[str, ...] | None:
    if isinstance(X, Design):
        return X.column_names if isinstance(X, Tabular) else None
    return get_column_names(X)


def _match_design(X: Design | DataLike, names: Sequence[str] | None) -> Design:
    """Return the design of X, with labelled columns in the order of `names`."""
    if isinstance(X, Design):
        return X.match_columns(names) if isinstance(X, Tabular) else X
    return as_design(select_columns(X, names))


def _validate_equalities(equalities: object, X: object) -> Equalities:
    if not isinstance(equalities, tuple | list) or len(equalities) != 2:
        raise InputTypeError(Parameter("equalities"), " must be a pair (design, values)")
    design = _match_design(equalities[0], _get_feature_names(X))
    return Equalities(*validate_targets(design, equalities[1], name="equalities")[:2])


def _extrapolate_path(path: list[tuple[float, Recovery]], alpha: float) -> Recovery | None:
    """Return a start for this penalty from the latest fits, which are about linear in it."""
    if len(path) < 2:
        return path[-1][1] if path else None
    (older_alpha, older), (newer_alpha, newer) = path
    step = (alpha - newer_alpha) / (newer_alpha - older_alpha) if newer_alpha != older_alpha else 0
    if not 0 < step <= _MAX_EXTRAPOLATION or len(older.vectors) != len(newer.vectors):
        return newer
    factor = np.hstack([math.sqrt(1 + step) * newer.factor, math.sqrt(step) * older.factor])
    vectors, values = diagonalize_factor(factor, np.sign(np.r_[newer.values, -older.values]))
    # Retain as many eigenvalues of each sign as the last fit had.
    index = np.arange(len(values))
    mask = (index < (newer.values > 0).sum()) | (index[::-1] < (newer.values < 0).sum())
    return replace(newer, vectors=vectors[:, mask], values=values[mask])


def _compute_fitted_and_residuals(chunk: Chunk, recovery: Recovery) -> Array:
    fitted = recovery.measure(chunk.design)
    return np.stack([fitted, chunk.y - fitted])


def _predict_rows(
    rows: Array,
    read: TableReader | None,
    create_design: Callable[[Array], Design],
    recovery: Recovery,
    transfer: Callable[[Array], Array],
    n_jobs: int | None,
) -> Array:
    return recovery.measure(create_design(transfer(read(rows) if read else rows)))
