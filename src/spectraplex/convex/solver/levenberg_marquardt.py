"""A resumable Levenberg–Marquardt run, on rows in memory or through a back end."""

from typing import Self

import numpy as np

from spectraplex.backends.base import Backend
from spectraplex.backends.cuda import CudaBackend, is_on_device, to_device
from spectraplex.backends.threads import ThreadBackend, split_rows
from spectraplex.convex.kernels import step
from spectraplex.convex.kernels.evaluation import as_read_only
from spectraplex.convex.kernels.losses import LossParameters
from spectraplex.convex.kernels.normal_equations import (
    accumulate_rows,
    build_layout,
    count_sums,
    count_workspace_items,
    unpack_hessian,
)
from spectraplex.convex.kernels.projection import project_slopes
from spectraplex.convex.kernels.simd import allocate_workspace
from spectraplex.convex.preprocessing.dataset import Dataset
from spectraplex.convex.preprocessing.subsample import Subsample
from spectraplex.convex.solver.model import PackedModel
from spectraplex.convex.solver.options import MIN_PARALLEL_COST, FitContext
from spectraplex.convex.structure import ModelStructure
from spectraplex.core.report import TerminationReason
from spectraplex.core.typing import Array

# A kernel returns to Python, which handles Ctrl-C, after this many estimated nanoseconds.
MAX_KERNEL_COST = 5e7
# Algorithm 1's ΞᵀΞ is singular for k > 1, so this is added to its diagonal.
PROXIMAL_WEIGHT = 1e-3
_NO_ROWS = [as_read_only(array) for array in (np.empty((0, 1)), np.empty(0), np.empty(0))]


def estimate_pass_cost(
    context: FitContext, structure: ModelStructure, row_count: int
) -> tuple[float, float]:
    """Return the number of rows to sample for JᵀWJ, and the nanoseconds of one iteration.

    The coefficients are timings of the kernels with AVX2.
    """
    layout = build_layout(structure, context.column_count)
    k = structure.block_size
    size = layout.parameter_count
    per_block = (0.5 + 2 * structure.smooth) if k == 1 else 2.5 if k == 2 else 2 * k + 0.6 * k * k
    per_row = 3 + 0.6 * context.column_count + 0.06 * size
    per_row += structure.n_terms * structure.n_blocks * per_block
    per_hessian_row = 0.022 * (len(layout.hessian_left) + 2) * (len(layout.hessian_right) + 3)
    required = context.options.hessian_rows_per_parameter * size
    hessian_rows = max(required, 0.3 * row_count * per_row / per_hessian_row, 1000)
    hessian_rows = hessian_rows if 2 * hessian_rows < row_count else np.inf
    solve = 1500 + 3 * size**2 + 0.01 * size**3
    return hessian_rows, row_count * per_row + min(
        hessian_rows, row_count
    ) * per_hessian_row + solve


class LevenbergMarquardt:
    """One run from one start, with one surrogate loss, on one set of `row_count` rows.

    Each `run_*` method continues until convergence, or until `iteration_limit` iterations in total.
    """

    def __init__(
        self,
        context: FitContext,
        start: PackedModel,
        loss: LossParameters,
        row_count: int,
        damping: float = step.INITIAL_DAMPING,
    ) -> None:
        self.context = context
        self.structure = start.structure
        self.loss = loss
        self.layout = build_layout(start.structure, context.column_count)
        objective = context.objective
        self._limits = objective.slope_limits.rows if objective.slope_limits else np.empty((0, 3))
        anchor = start.coefficients.flatten()
        if start.structure.smooth:
            anchor = np.append(anchor, np.maximum(start.temperatures, step.MIN_TEMPERATURE))
        fixed = self._find_fixed_parameters()
        anchor[fixed] = 0.0
        if context.options.fix_temperatures:
            fixed = np.append(fixed, np.arange(self.layout.coefficient_count, len(anchor)))
        point = anchor.copy()
        if objective.slope_limits:
            project_slopes(point, self.layout, self._limits)
        hessian_rows, self.pass_cost = estimate_pass_cost(context, start.structure, row_count)
        damping = max(damping, context.options.min_damping)
        if context.options.alternating:
            hessian_rows = np.inf
            damping = PROXIMAL_WEIGHT / row_count
        status = np.zeros(1, step.STATUS)
        self._status = status[0]
        self._status["alternating"] = context.options.alternating
        self._status["hessian_rows"] = self._status["sampling_rate"] = hessian_rows
        self._status["damping"] = damping
        self._status["min_damping"] = context.options.min_damping
        self._status["damping_growth"] = 2.0
        self._status["inlier_fraction"] = 1.0
        penalty = objective.penalty
        self._state = step.IterationState(
            status,
            best=point.copy(),
            point=point,
            trial=point.copy(),
            anchor=anchor,
            gradient=np.zeros(len(point)),
            hessian=np.empty((len(point), len(point))),
            best_sums=np.zeros(count_sums(self.layout)),
            history=np.empty(128),
            penalty=np.empty((0, 0)) if penalty is None else penalty.create_matrix(self.layout),
            fixed=fixed,
        )

    @property
    def pass_count(self) -> int:
        return int(self._status["pass_count"])

    @property
    def converged(self) -> bool:
        return bool(self._status["converged"])

    @property
    def termination_reason(self) -> TerminationReason:
        if not self.converged:
            return "max_iter"
        return "exact_fit" if self.value < step.RMS_ATOL**2 else "tolerance"

    @property
    def damping(self) -> float:
        return float(self._status["damping"])

    @property
    def inlier_fraction(self) -> float:
        """The fraction of a robust loss that is not distance to outliers, which no step changes."""
        return float(self._status["inlier_fraction"])

    @property
    def history(self) -> np.ndarray:
        return self._state.history[: self.pass_count]

    @property
    def value(self) -> float:
        """The least objective so far, penalty included."""
        value = float(self.history[-1])
        return value if value == value else np.inf

    @property
    def model(self) -> PackedModel:
        """The function with the least objective so far."""
        best = self._state.best.copy()
        count = self.layout.coefficient_count
        temperatures = best[count:] if self.structure.smooth else np.zeros(self.structure.n_terms)
        coefficients = best[:count].reshape(-1, self.context.column_count)
        return PackedModel(self.structure, coefficients, temperatures)

    def compute_hessian(self, sample: Subsample) -> np.ndarray:
        """Return JᵀWJ at the best point, from all the rows, without the penalty.

        The rows and columns of fixed parameters are zero.
        """
        sums = self._state.best_sums
        if self._status["hessian_rows"] < np.inf:
            arguments = self.structure, self.context.column_count, self.loss, np.inf
            sums = accumulate_chunk(Dataset(*sample[:3]), self._state.best, *arguments)
        hessian = np.empty_like(self._state.hessian)
        unpack_hessian(sums, self.layout, hessian)
        hessian[self._state.fixed] = hessian[:, self._state.fixed] = 0.0
        return hessian

    def restart(self, loss: LossParameters, row_count: int) -> LevenbergMarquardt:
        """Return a new run from the best point, for another loss or other rows."""
        damping = min(self.damping, step.INITIAL_DAMPING)
        if loss != self.loss:  # the first steps on a sharper loss overshoot
            damping = max(damping, step.INITIAL_DAMPING * min(self.value, 1.0))
        run = LevenbergMarquardt(self.context, self.model, loss, row_count, damping)
        run._status["inlier_fraction"] = self.inlier_fraction
        return run

    def run_serial(
        self, sample: Subsample, iteration_limit: int, tol: float, window: int | None = None
    ) -> Self:
        """Iterate in this thread."""
        if not self.pass_count:
            self._measure_inlier_fraction(sample)
        pass_limit = self._set_stopping_rule(iteration_limit, tol, window)
        memory = allocate_workspace(count_workspace_items(self.layout))
        sums = np.empty(count_sums(self.layout))
        batch_passes = int(MAX_KERNEL_COST / self.pass_cost) + 1
        while self._should_continue(pass_limit):
            batch_limit = min(self.pass_count + batch_passes, pass_limit)
            self._reserve_history(batch_limit)
            step.run_iterations(
                self._state, sample.X, sample.y, sample.weights, self.layout, self.loss,
                self._limits, memory, sums, batch_limit,
            )  # fmt: skip
            self._report_progress(len(sample.y))
        return self

    def run_parallel(
        self, sample: Subsample, iteration_limit: int, tol: float, window: int | None = None
    ) -> Self:
        """Iterate with each pass divided among the threads, or on the GPU."""
        row_count = len(sample.y)
        self._measure_inlier_fraction(sample)
        chunk_count = min(int(self.pass_cost / (2 * MIN_PARALLEL_COST)), row_count // 1000)
        # An even count balances two threads. With more than eight, adding the sums dominates.
        parts = split_rows(row_count, -(-row_count // min(chunk_count // 2 * 2 or 1, 8)))
        if self.context.device == "cuda":
            backend: Backend = CudaBackend([Dataset(*map(to_device, sample[:3]))])
        elif chunk_count < 2:
            return self.run_serial(sample, iteration_limit, tol, window)
        else:
            chunks = [Dataset(*(array[part] for array in sample[:3])) for part in parts]
            backend = ThreadBackend(chunks, self.context.n_jobs)
        return self.run_on_backend(backend, row_count, parts[0].stop, iteration_limit, tol, window)

    def run_on_backend(
        self,
        backend: Backend,
        row_count: int,
        chunk_rows: int,
        iteration_limit: int,
        tol: float,
        window: int | None = None,
    ) -> Self:
        """Iterate on a back end's rows, of which a CPU takes `chunk_rows` at a time."""
        pass_limit = self._set_stopping_rule(iteration_limit, tol, window)
        while self._should_continue(pass_limit):
            self._reserve_history(self.pass_count + 1)
            sums = backend.sum(
                accumulate_chunk, self._state.trial.copy(), self.structure,
                self.context.column_count, self.loss, float(self._status["sampling_rate"]),
                chunk_rows,
            )  # fmt: skip
            step.run_iterations(
                self._state, *_NO_ROWS, self.layout, self.loss, self._limits, np.empty(0), sums,
                self.pass_count + 1,
            )  # fmt: skip
            self._report_progress(row_count)
        return self

    def _find_fixed_parameters(self) -> np.ndarray:
        """The quadratic factor is zero along the intercept and along features with slope limits."""
        columns = [self.context.column_count - 1] * self.context.intercept
        if self.structure.quadratic_rank and (limits := self.context.objective.slope_limits):
            columns += limits.columns.tolist()
        entries = np.arange(self.structure.n_block_entries, self.structure.n_entries)
        return (entries[:, None] * self.context.column_count + np.array(columns, int)).ravel()

    def _measure_inlier_fraction(self, sample: Subsample) -> None:
        """Count each residual up to ten standard deviations, on a prefix of the rows."""
        if self.context.objective.loss.is_robust:
            rows = sample.take_rows(16_384)
            fitted = self.model.predict(rows.X)
            magnitudes = abs(fitted - rows.y)
            clipped = np.minimum(magnitudes, 10 * self.context.estimate_scale(fitted, rows))
            fraction = (rows.weights @ clipped + 1e-300) / (rows.weights @ magnitudes + 1e-300)
            self._status["inlier_fraction"] = fraction

    def _set_stopping_rule(self, iteration_limit: int, tol: float, window: int | None) -> int:
        """Return the pass limit. The first pass evaluates the start."""
        if self.converged and tol < self._status["tol"]:
            self._status["converged"] = False
        self._status["tol"] = tol
        self._status["window"] = window or self.context.options.window
        return min(iteration_limit, self.context.options.max_iter) + 1

    def _should_continue(self, pass_limit: int) -> bool:
        return not (
            self.pass_count >= pass_limit or self.converged or self.context.cancelled.is_set()
        )

    def _reserve_history(self, length: int) -> None:
        if length > len(self._state.history):
            self._state = self._state._replace(history=np.resize(self._state.history, 2 * length))

    def _report_progress(self, row_count: int) -> None:
        if self.context.progress.enabled:
            self.context.progress.update(
                f"{self.structure}, {row_count:,} rows: pass {self.pass_count}, "
                f"loss {self.value:.6g}"
            )


def accumulate_chunk(
    rows: Dataset,
    parameters: np.ndarray,
    structure: ModelStructure,
    column_count: int,
    loss: LossParameters,
    sampling_rate: float,
    chunk_rows: int | None = None,
) -> Array:
    """Return the loss, the gradient and the packed JᵀWJ of one chunk, on its own device."""
    layout = build_layout(structure, column_count)
    if is_on_device(rows.X):
        from spectraplex.convex.kernels.cuda import accumulate_on_device

        chunk_rows = chunk_rows or len(rows.y)
        return accumulate_on_device(*rows, parameters, layout, loss, sampling_rate, chunk_rows)
    sums = np.zeros(count_sums(layout))
    memory = allocate_workspace(count_workspace_items(layout))
    accumulate_rows(*rows, parameters, layout, loss, sampling_rate, memory, sums)
    return sums
