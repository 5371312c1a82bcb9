"""An approximate inverse of the Hessian with respect to the factor.

If the loss has curvature c in every whitened direction, then moving column j of U along the
eigenvector i of Σ or G has curvature 2(c·λᵢ + c·λⱼ + gᵢ), where λ and g are the eigenvalues of Σ
and G. Both are diagonal in the spectrum's basis, so the inverse takes two small products.
"""

import functools
from collections.abc import Callable

import numpy as np

from spectraplex.backends.cuda import to_host
from spectraplex.psd.algebra import conjugate_transpose
from spectraplex.psd.solver.context import SolverSetup
from spectraplex.psd.solver.floor import compute_floor_slopes
from spectraplex.psd.solver.objective import Evaluation, Objective, pack, unpack
from spectraplex.psd.solver.spectrum import GradientSpectrum
from spectraplex.psd.solver.whitening import Whitening

type Preconditioner = Callable[[np.ndarray], np.ndarray]


def create_preconditioner(
    objective: Objective,
    current: Evaluation,
    setup: SolverSetup,
    spectra: list[GradientSpectrum],
    loss_curvature: float,
) -> Preconditioner:
    """Precondition the packed gradient, for columns that lie along the spectra's vectors."""
    whitening = setup.whitening
    factor, signs, roots = current.solution
    whitened = whitening.whiten(factor)
    squared_norms = np.linalg.norm(whitened, axis=0) ** 2
    groups = [np.full(factor.shape[1], True)] if signs is None else [signs > 0, signs < 0]
    parts = [
        _precondition_columns(
            spectrum, squared_norms[group], whitening, setup.curvature * loss_curvature
        )
        for spectrum, group in zip(spectra, groups, strict=True)
    ]
    floor_scales = roots
    if roots.size:
        hessian = 4 * loss_curvature * setup.floor_curvature * roots**2
        hessian += 2 * abs(compute_floor_slopes(objective, current)) + np.finfo(float).tiny
        floor_scales = (roots != 0) / hessian

    def precondition(gradient: np.ndarray) -> np.ndarray:
        block, floor_part = unpack(gradient, factor)
        if signs is None:
            block = parts[0](block)
        else:
            block = np.hstack([part(block[:, g]) for part, g in zip(parts, groups, strict=True)])
        return pack(block, floor_scales * floor_part if roots.size else roots)

    result: Preconditioner = precondition
    if objective.data.psd_rows and whitening.ridge is not None:
        # The mean of PSD rows has about m/2 times the curvature of any other direction.
        normal = whitening.unwhiten_gradient(whitened) - whitening.ridge * factor
        normal = np.ascontiguousarray(normal if signs is None else normal * signs)
        normal = 2 * pack(normal, roots * setup.floor_means[: len(roots)])
        result = _deflate(result, normal, 1 / loss_curvature)
    if objective.trace is not None:
        result = _deflate(result, objective.compute_trace_normal(factor, roots), 0.0)
    return result


def _precondition_columns(
    spectrum: GradientSpectrum, squared_norms: np.ndarray, whitening: Whitening, curvature: float
) -> Preconditioner:
    """Return the preconditioner of columns with these squared whitened norms."""
    # Far from a stationary point, a short column cannot move as far as the model predicts.
    by_column = curvature * squared_norms + spectrum.residual + np.finfo(float).tiny
    by_row = curvature * spectrum.eigenvalues + abs(spectrum.slopes)
    if spectrum.matrix is not None:
        to_device = functools.partial(np.asarray, like=spectrum.matrix)
        basis = np.hstack([to_device(spectrum.range_basis), spectrum.complement_basis])
        basis = whitening.unwhiten(basis)
        adjoint = conjugate_transpose(basis).copy()
        by_row = np.concatenate([by_row, abs(spectrum.complement_eigenvalues)])
        scales = to_device(0.5 / (by_row[:, None] + by_column))
        if isinstance(basis, np.ndarray):
            return lambda gradient: basis @ (scales * (adjoint @ gradient))
        return lambda gradient: to_host(basis @ (scales * (adjoint @ to_device(gradient))))

    complement_scales = 0.5 / (spectrum.rms_eigenvalue + by_column)
    correction = 0.5 / (by_row[:, None] + by_column) - complement_scales
    adjoint = conjugate_transpose(spectrum.range_basis)

    def precondition(gradient: np.ndarray) -> np.ndarray:
        whitened = whitening.whiten_gradient(gradient)
        in_range = spectrum.range_basis @ (correction * (adjoint @ whitened))
        return whitening.unwhiten(whitened * complement_scales + in_range)

    return precondition


def _deflate(precondition: Preconditioner, normal: np.ndarray, compliance: float) -> Preconditioner:
    """Add the curvature normal · normalᵀ/compliance, by the Sherman–Morrison formula."""
    response = precondition(normal)
    denominator = compliance + float(normal @ response)
    if not denominator > 0:
        return precondition
    scaled_response = response / denominator

    def precondition_deflated(gradient: np.ndarray) -> np.ndarray:
        direction = precondition(gradient)
        direction -= (response @ gradient) * scaled_response
        return direction

    return precondition_deflated
