"""The gradient of the formula in definition.py, by the chain rule. Exported modules embed this."""

import numpy as np

from spectraplex.convex.array_api import append_ones, convert_like, expand_rows
from spectraplex.convex.definition import BlockFunction, FunctionDefinition, LinearFeature


def compute_gradients(
    function: FunctionDefinition,
    rows: np.ndarray,
    evaluate_blocks: BlockFunction,
    differentiate_blocks: BlockFunction,
) -> np.ndarray:
    """Return the gradients in raw units, shape (n, d), for encoded rows."""
    gradients = compute_core_gradients(function, rows, differentiate_blocks)
    if function.log_x:
        for index in function.variable_indices:
            gradients[:, index] /= rows[:, index]
    if function.multiplicative:
        gradients *= np.exp(function.compute_offsets(rows))[:, None]
        values = function.compute_values(rows, evaluate_blocks)
        return gradients + values[:, None] * convert_like(get_linear_slopes(function), rows)
    if function.linear:
        gradients += convert_like(get_linear_slopes(function), rows)
    if function.log_y:
        gradients *= function.compute_values(rows, evaluate_blocks)[:, None]
    return gradients


def get_linear_slopes(function: FunctionDefinition) -> np.ndarray:
    """Return the gradient of `compute_offsets`, shape (d,). It is 0 for a categorical feature."""
    slopes = np.zeros(function.n_features)
    for feature in function.linear:
        if isinstance(feature, LinearFeature):
            slopes[feature.index] = feature.coefficient
    return slopes


def compute_core_gradients(
    function: FunctionDefinition, rows: np.ndarray, differentiate_blocks: BlockFunction
) -> np.ndarray:
    """Return the gradients of `compute_core` in z and θ, shape (n, d)."""
    coordinates = function.compute_coordinates(rows)
    if function.basis is None:
        slopes = differentiate_blocks(coordinates)
        if function.quadratic_term:
            factor = convert_like(function.quadratic_factor, rows)
            slopes += function.sign * (append_ones(coordinates) @ factor) @ factor[:-1].T
        if not function.linear:
            return slopes
    gradients = np.zeros_like(rows)
    if function.basis:
        slopes, basis_slopes = differentiate_in_basis(function, rows, differentiate_blocks)
        for position, index in enumerate(function.basis.indices):
            derivatives = function.compute_basis(rows, [position])
            gradients[:, index] = (basis_slopes * derivatives).sum(axis=1)
    gradients[:, function.variable_indices] = slopes
    return gradients


def differentiate_in_basis(
    function: FunctionDefinition, rows: np.ndarray, differentiate_blocks: BlockFunction
) -> tuple[np.ndarray, np.ndarray]:
    """Return the derivatives of `compute_core` in z, shape (n, v), and in φ, shape (n, K)."""
    lifted = append_ones(function.compute_coordinates(rows))
    basis_values = function.compute_basis(rows)
    expanded_slopes = differentiate_blocks(expand_rows(lifted, basis_values))
    expanded_slopes = expanded_slopes.reshape(*lifted.shape, function.basis_size)
    slopes = (expanded_slopes @ basis_values[:, :, None])[:, :, 0]
    basis_slopes = (lifted[:, None] @ expanded_slopes)[:, 0]
    if function.quadratic_term:
        matrices, transform = (convert_like(array, rows) for array in function.quadratic_term)
        eigenvalues, vectors = np.linalg.eigh(function.compute_quadratic_matrices(basis_values))
        rotated = ((lifted @ transform)[:, None] @ vectors)[:, 0]
        clipped = vectors @ (np.maximum(eigenvalues, 0) * rotated)[:, :, None]
        slopes += function.sign * clipped[:, :, 0] @ transform.T
        # The Daleckii–Krein formula differentiates a function of a symmetric matrix.
        weighted = vectors * rotated[:, None]
        adjoint = weighted @ compute_divided_differences(eigenvalues) @ weighted.swapaxes(1, 2)
        basis_slopes += np.tensordot(adjoint, matrices, ([1, 2], [1, 2])) / 2
    return slopes[:, :-1], basis_slopes


def compute_divided_differences(eigenvalues: np.ndarray) -> np.ndarray:
    """Return those of max(λ, 0) for each pair of eigenvalues, shape (n, r, r)."""
    positive = np.maximum(eigenvalues, 0)
    magnitudes = abs(eigenvalues)[:, :, None] + abs(eigenvalues)[:, None]
    return (positive[:, :, None] + positive[:, None]) / (magnitudes + (magnitudes == 0))
