"""Second derivatives and eigenvalue gaps, which need the whole spectrum of each block."""

import itertools

import numpy as np

from spectraplex.convex.array_api import append_ones, expand_rows
from spectraplex.convex.definition import BlockFunction, FunctionDefinition
from spectraplex.convex.gradient import (
    compute_core_gradients,
    compute_divided_differences,
    differentiate_in_basis,
    get_linear_slopes,
)

# Eigenvalues this close, relative to the largest magnitude in their block, count as equal.
_EIGENVALUE_RTOL = 1e-13


def compute_eigengaps(function: FunctionDefinition, rows: np.ndarray) -> np.ndarray:
    """Return λ₁ − λ₂ of each term's matrix, shape (n, T), for encoded rows."""
    term_count, _, block_count, block_size, _ = function.blocks.shape
    if block_count * block_size == 1:
        return np.full((len(rows), term_count), np.inf)
    matrices = _compute_matrices(function, _expand_features(function, rows))
    spectra = np.linalg.eigvalsh(matrices) if block_size > 1 else matrices
    spectra = np.sort(spectra.reshape(len(rows), term_count, block_count * block_size))
    return spectra[..., -1] - spectra[..., -2]


def compute_hessians(
    function: FunctionDefinition,
    rows: np.ndarray,
    evaluate_blocks: BlockFunction,
    differentiate_blocks: BlockFunction,
) -> np.ndarray:
    """Return the Hessians in raw units, shape (n, d, d), for encoded rows."""
    variables = np.array(function.variable_indices)
    curved = np.array(function.variable_indices + function.parameter_indices)
    hessians = np.zeros((*rows.shape, rows.shape[1]))
    hessians[:, curved[:, None], curved] = _compute_core_hessians(
        function, rows, differentiate_blocks
    )
    gradients = compute_core_gradients(function, rows, differentiate_blocks)
    if function.log_x:
        hessians[:, variables, variables] -= gradients[:, variables]
        gradients[:, variables] /= rows[:, variables]
        hessians[:, variables] /= rows[:, variables, None]
        hessians[:, :, variables] /= rows[:, None, variables]
    slopes = get_linear_slopes(function)
    if function.log_y:
        gradients += slopes
        hessians += gradients[:, :, None] * gradients[:, None]
        hessians *= function.compute_values(rows, evaluate_blocks)[:, None, None]
    elif function.multiplicative:
        hessians += 2 * gradients[:, :, None] * slopes
        hessians *= np.exp(function.compute_offsets(rows))[:, None, None]
        hessians += function.compute_values(rows, evaluate_blocks)[:, None, None] * np.outer(
            slopes, slopes
        )
    return (hessians + hessians.mT) / 2


def _expand_features(function: FunctionDefinition, rows: np.ndarray) -> np.ndarray:
    lifted = append_ones(function.compute_coordinates(rows))
    return expand_rows(lifted, function.compute_basis(rows))


def _compute_matrices(function: FunctionDefinition, expanded: np.ndarray) -> np.ndarray:
    """Return the blocks of sign·f, shape (…, T, m/k, k, k), for rows of shape (…, (v + 1)·K)."""
    return np.tensordot(expanded, function.sign * function.blocks, (-1, 1))


def _compute_core_hessians(
    function: FunctionDefinition, rows: np.ndarray, differentiate_blocks: BlockFunction
) -> np.ndarray:
    """Return the Hessians of `compute_core` in (z, θ), shape (n, v + p, v + p)."""
    lifted = append_ones(function.compute_coordinates(rows))
    basis_values = function.compute_basis(rows)
    expanded = expand_rows(lifted, basis_values)
    variable_count = lifted.shape[1] - 1
    positions = range(len(function.parameter_indices))
    basis_jacobian = [function.compute_basis(rows, [position]) for position in positions]
    directions = [expand_rows(unit + 0 * lifted, basis_values) for unit in np.eye(lifted.shape[1])]
    directions[-1:] = [expand_rows(lifted, derivatives) for derivatives in basis_jacobian]
    hessians = function.sign * _compute_term_hessians(function, expanded, np.stack(directions, 1))
    if function.quadratic_term:
        hessians += function.sign * _compute_quadratic_hessians(
            function, lifted, basis_values, basis_jacobian
        )
    if function.basis:
        # The terms above treat (z, 1) ⊗ φ(θ) and φ(θ) as linear. These add their curvature.
        slopes = differentiate_blocks(expanded).reshape(*lifted.shape, function.basis_size)
        mixed = slopes[:, :-1] @ np.stack(basis_jacobian, axis=2)
        hessians[:, :variable_count, variable_count:] += mixed
        hessians[:, variable_count:, :variable_count] += mixed.mT
        _, basis_slopes = differentiate_in_basis(function, rows, differentiate_blocks)
        for i, j in itertools.product(positions, repeat=2):
            second = np.vecdot(basis_slopes, function.compute_basis(rows, [i, j]))
            hessians[:, variable_count + i, variable_count + j] += second
    return hessians


def _compute_term_hessians(
    function: FunctionDefinition, expanded: np.ndarray, directions: np.ndarray
) -> np.ndarray:
    """Return the terms' second derivatives along `directions`, shape (n, a, (v + 1)·K).

    By second-order perturbation theory, that of λmax is 2·Σⱼ (v₁ᵀAvⱼ)(v₁ᵀBvⱼ)/(λ₁ − λⱼ).
    """
    spectra, vectors = np.linalg.eigh(_compute_matrices(function, expanded))
    maxima = spectra[..., -1]
    temperatures = function.temperatures[:, None]
    inverse_temperatures = (temperatures > 0) / (temperatures + (temperatures == 0))
    weights = np.where(
        temperatures > 0,
        np.exp((maxima - maxima.max(axis=2, keepdims=True)) * inverse_temperatures),
        np.arange(maxima.shape[2]) == maxima.argmax(axis=2, keepdims=True),
    )
    weights /= weights.sum(axis=2, keepdims=True)
    couplings = (vectors[:, None, ..., -1:].mT @ _compute_matrices(function, directions)) @ (
        vectors[:, None]
    )
    couplings = couplings[..., 0, :]
    gaps = maxima[..., None] - spectra
    is_separated = gaps > _EIGENVALUE_RTOL * np.abs(spectra).max(axis=3, keepdims=True)
    scales = np.divide(2, gaps, out=np.zeros_like(gaps), where=is_separated)
    # A soft maximum adds the covariance of the blocks' gradients, divided by its temperature.
    couplings[..., -1] -= np.vecdot(couplings[..., -1], weights[:, None])[..., None]
    scales[..., -1] = inverse_temperatures
    roots = couplings * np.sqrt(scales * weights[..., None])[:, None]
    roots = roots.reshape(*directions.shape[:2], function.blocks[:, 0, :, 0].size)
    return roots @ roots.mT


def _compute_quadratic_hessians(
    function: FunctionDefinition,
    lifted: np.ndarray,
    basis_values: np.ndarray,
    basis_jacobian: list[np.ndarray],
) -> np.ndarray:
    """Return the second derivatives of uᵀ·max(Q, 0)·u/2 for a Q that is linear in θ."""
    assert function.quadratic_term is not None
    if not basis_jacobian:
        return function.quadratic_factor[:-1] @ function.quadratic_factor[:-1].T
    eigenvalues, vectors = np.linalg.eigh(function.compute_quadratic_matrices(basis_values))
    transform = function.quadratic_term.transform @ vectors
    rotated = (lifted[:, None] @ transform)[:, 0]
    transform = transform[:, :-1]
    derivatives = np.stack([function.compute_quadratic_matrices(row) for row in basis_jacobian], 1)
    derivatives = vectors.mT[:, None] @ derivatives @ vectors[:, None] * rotated[:, None, None]
    first_differences = compute_divided_differences(eigenvalues)
    mixed = transform @ np.vecdot(derivatives, first_differences[:, None]).mT
    # A second divided difference of max(λ, 0) is |c|/((c − a)(c − b)) if c alone has its sign.
    positive = eigenvalues > 0
    gaps = eigenvalues[:, :, None] - eigenvalues[:, None]
    opposite = positive[:, :, None] != positive[:, None]
    inverse_gaps = np.divide(1, gaps, out=np.zeros_like(gaps), where=opposite)
    single = np.einsum("nc,nca,ncb->ncab", np.abs(eigenvalues), inverse_gaps, inverse_gaps)
    second_differences = single + single.transpose(0, 2, 1, 3) + single.transpose(0, 2, 3, 1)
    parametric = np.einsum("ncab,nica,njcb->nij", second_differences, derivatives, derivatives)
    direct = transform * np.maximum(eigenvalues, 0)[:, None] @ transform.mT
    return np.block([[direct, mixed], [mixed.mT, parametric]])
