"""`retrieve_phase`: validation, the final fit and the result."""

import math
import time
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import lstsq, qr
from scipy.sparse import issparse, sparray
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from spectraplex.backends.blas import limit_blas_threads
from spectraplex.backends.sources import load_paired_rows
from spectraplex.core.arrays import as_array, as_matrix, as_target, as_weights
from spectraplex.core.exceptions import (
    IdentifiabilityWarning,
    InputError,
    Location,
    Message,
    Parameter,
    emit_warning,
)
from spectraplex.core.validation import (
    RandomState,
    check_boolean,
    check_choice,
    check_integer,
    create_generator,
)
from spectraplex.psd.algebra import real_view
from spectraplex.psd.designs.base import Design
from spectraplex.psd.designs.quadratic import LowRank, Operator, RankOne
from spectraplex.psd.losses import LOSSES
from spectraplex.psd.measurements import create_measurements
from spectraplex.psd.phase_retrieval.multistart import MultistartResult, run_multistart
from spectraplex.psd.problem import TraceProblem
from spectraplex.psd.result import TraceReport
from spectraplex.psd.solver import DEFAULT_MAX_ITER, SolverOptions, solve

type SensingMatrix = ArrayLike | sparray | LinearOperator


@dataclass(frozen=True, eq=False)
class Retrieval:
    """A recovered signal.

    Attributes:
        signal: x, with the global phase that makes its largest entry real and positive. With
            `n_modes` > 1 it has a first axis of that length: orthogonal modes, by descending power.
        n_modes: The number of modes.
        loss: The loss that was minimized, "squared" or "poisson".
        fitted: The intensities of the signal, of shape (n,).
        residuals: The intensities minus `fitted`, and zero where the weight is zero.
        report: A `TraceReport`. Its gap is to the best matrix of any rank.
    """

    signal: np.ndarray = field(repr=False)
    n_modes: int
    loss: str
    fitted: np.ndarray = field(repr=False)
    residuals: np.ndarray = field(repr=False)
    report: TraceReport


def retrieve_phase(
    A: SensingMatrix,
    intensities: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    loss: Literal["auto", "squared", "poisson"] = "auto",
    n_modes: int = 1,
    real: bool = False,
    shape: tuple[int, ...] | None = None,
    tol: float = 1e-3,
    max_iter: int = DEFAULT_MAX_ITER,
    n_jobs: int | None = None,
    verbose: bool | None = None,
    random_state: RandomState = 0,
) -> Retrieval:
    """Recover x from intensities y ≈ |Ax|², up to a global phase.

    It minimizes the weighted mean of loss(μ, y), where μ = Σₖ |Axₖ|² sums over the modes xₖ.

    Args:
        A: An (n, m) array, sparse matrix or SciPy `LinearOperator` with its adjoint. The signal is
            complex if A is.
        intensities: The n squared magnitudes, in any shape. They are read in row-major order.
        weights: The n weights >= 0, such as inverse variances. Zero excludes an intensity.
        loss: "squared" is (μ − y)²/2, and "poisson" is μ − y log μ. "auto" selects "poisson" for
            counts: integers >= 0 whose nonzero weights are equal, if `n_modes` fits them.
        n_modes: The number of mutually incoherent modes, from 1 to m.
        real: Whether the signal is real although A is complex.
        shape: The shape of the returned signal, with m elements.
        tol: The relative tolerance, >= 0, as in `TraceRegressor`.
        max_iter: The iteration limit of each run, >= 1.
        n_jobs: The number of threads for an array; None means all cores.
        verbose: True prints every iteration, None shows long fits on a terminal, False nothing.
        random_state: Seeds the starts.

    Returns:
        A `Retrieval`, with the signal and a report.

    Raises:
        ValueError: The shapes do not match, the mean intensity is negative, or `loss` is
            "poisson" and an intensity is negative.

    Examples:
        >>> import numpy as np, spectraplex as sx
        >>> A = np.random.default_rng(0).standard_normal((12, 2))
        >>> sx.retrieve_phase(A, (A @ [2, -1]) ** 2).signal.round(6)
        array([ 2., -1.])
    """
    start_time = time.perf_counter()
    check_choice("loss", loss, ["auto", "squared", "poisson"])
    check_boolean("real", real)
    rng = create_generator(random_state)
    options = SolverOptions(tol=tol, max_iter=max_iter, verbose=verbose, random_state=rng)
    A, intensities, weights = load_paired_rows(A=A, intensities=intensities, weights=weights)
    design = _create_design(A, real)
    check_integer("n_modes", n_modes, upper=design.size)
    y = as_target(as_array(intensities, "intensities").ravel(), design.n_rows, "intensities")
    weights = as_weights(None if weights is None else np.ravel(weights), design.n_rows, "weights")
    mask = np.ones(len(y), bool) if weights is None else weights > 0
    y = y * mask
    if shape is not None and np.prod(shape) != design.size:
        raise InputError(
            Parameter("shape", shape), f" does not match A, which has {design.size} columns"
        )
    if y.any() and y.mean() <= 0:
        raise InputError(
            Parameter("intensities"),
            f" have the mean {y[mask].mean():g}; pass squared magnitudes, not decibels",
        )
    if loss == "poisson" and y.min() < 0:
        raise InputError(
            Location("intensities", (int(y.argmin()),), f"{y.min():g}"),
            ", but ",
            Parameter("loss", loss),
            " requires values >= 0; clip them at zero, or use ",
            Parameter("loss", "squared"),
        )
    with limit_blas_threads():
        start, doubt, missing_power, n_iter = _search_signal(
            design, y, mask, n_modes, options, n_jobs
        )
        if loss == "auto":
            # With a mode missing, the residuals are not Poisson, and dark pixels would dominate.
            loss = "poisson" if _are_counts(y, weights) and not missing_power else "squared"
        if loss == "poisson" and start.any():
            # A zero row of A says nothing about x, and its counts would make the loss infinite.
            is_measured = design.measure(design.lift(np.ascontiguousarray(start))) > 0
            weights = is_measured * (1.0 if weights is None else weights)
        data = create_measurements(design, y, weights, n_jobs=n_jobs)
        problem = TraceProblem(data, LOSSES[loss], max_rank=n_modes)
        options = replace(options, check_identifiability=not (doubt or missing_power))
        # If a mode is missing, the model's error dominates after one run of the solver.
        callback = (lambda state: state.iteration_count > 0) if missing_power else None
        fit = solve(problem, start, options, callback)
        fitted = fit.measure(design)
    if fit.report.doubt:
        doubt = f"different signals fit these {len(y):,} intensities equally well"
    doubt = doubt and f"{doubt}; add different measurements, such as another mask"
    report = replace(fit.report, n_iter=n_iter + fit.report.n_iter, identified=None)
    if missing_power:
        doubt = Message(
            Parameter("n_modes", n_modes),
            f" does not fit the intensities: another mode takes {missing_power:.0%} of the power; "
            "increase ",
            Parameter("n_modes"),
            " for partially coherent light, or check A and subtract any background",
        )
        report.warn()
        emit_warning(IdentifiabilityWarning, doubt)
    seconds = time.perf_counter() - start_time
    report = replace(report, seconds=seconds, identified=not doubt, doubt=doubt and str(doubt))
    if not missing_power:
        report.warn()
    modes = _normalize_modes(fit.factor, n_modes)
    modes = modes if shape is None else modes.reshape(n_modes, *np.atleast_1d(shape))
    signal = modes[0] if n_modes == 1 else modes
    return Retrieval(signal, n_modes, loss, fitted, (y - fitted) * mask, report)


def _are_counts(y: np.ndarray, weights: np.ndarray | None) -> bool:
    """Return whether y looks like counts. Unequal weights are the user's own model of the noise."""
    has_equal_weights = weights is None or np.ptp(weights[weights > 0]) == 0
    # Every float above 2⁵³ is an integer.
    return bool(
        has_equal_weights and y.min() >= 0 and 0 < y.max() < 2**53 and (y == y.round()).all()
    )


def _normalize_modes(factor: np.ndarray, n_modes: int) -> np.ndarray:
    """Return the columns as rows whose largest entries are positive, padded with zero rows."""
    largest = np.take_along_axis(factor, abs(factor).argmax(axis=0, keepdims=True), axis=0)
    modes = (factor * np.sign(largest).conj()).T
    return np.pad(modes, ((0, n_modes - len(modes)), (0, 0)))


def _create_design(A: SensingMatrix, real: bool) -> Design:
    """For a real signal, a complex row becomes a group of two: its real and imaginary parts."""
    if not (issparse(A) or hasattr(A, "matvec")):
        matrix = as_matrix(A, "A", allow_complex=True)
        if real and matrix.dtype.kind == "c":
            return LowRank(math.sqrt(2) * np.stack([matrix.real, matrix.imag], axis=1))
        return RankOne.from_sensing(matrix)
    operator = aslinearoperator(A)
    if not (real and operator.dtype.kind == "c"):
        return Operator(operator)
    scaled = math.sqrt(2) * operator
    design = Operator(
        LinearOperator(
            (2 * operator.shape[0], operator.shape[1]),
            lambda x: real_view(np.asarray(scaled.matvec(x.ravel() + 0j), complex)),
            lambda parts: scaled.rmatvec(parts.ravel().copy().view(complex)).real,
            dtype=float,
        )
    )
    design.n_rows = operator.shape[0]
    design.group_size = 2
    return design


def _search_signal(
    design: Design,
    y: np.ndarray,
    mask: np.ndarray,
    n_modes: int,
    options: SolverOptions,
    n_jobs: int | None,
) -> MultistartResult:
    if not isinstance(design, LowRank):
        is_small = design.size <= design.max_dense_size
        return run_multistart(design, y, mask, n_modes, options, n_jobs, confirm_exact_fit=is_small)
    # With orthonormal columns, the search requires no whitening and so no m × m matrices.
    Q, R = qr(design.sensing, mode="economic", check_finite=False)
    whitened = LowRank.from_table(np.ascontiguousarray(Q).reshape(len(y), design.group_size, -1))
    whitened.max_dense_size = 0
    result = run_multistart(whitened, y, mask, n_modes, options, n_jobs, confirm_exact_fit=True)
    factor = lstsq(R, result.factor, check_finite=False, lapack_driver="gelsy")[0]
    return result._replace(factor=factor)
