"""The functions of a chunk that a back end sums for the solver.

Arguments may be NumPy arrays wherever the rows are. Sums are weighted, and not yet divided by the
total weight. Below, g is the loss's derivative with respect to the predictions.
"""

import numpy as np

from spectraplex.backends.cuda import to_host
from spectraplex.core.typing import Array
from spectraplex.psd.chunk import Chunk, Iterate, Line
from spectraplex.psd.designs.base import Design
from spectraplex.psd.kernels.rowwise import compute_line_gram


def sum_squared_residuals(chunk: Chunk, iterate: Iterate) -> float:
    return float(chunk.weights @ (chunk.get_state(iterate).predictions - chunk.y) ** 2)


def sum_squared_derivatives(chunk: Chunk, iterate: Iterate) -> float:
    derivatives = chunk.evaluate(iterate)[1]
    return float(derivatives @ (derivatives / np.where(chunk.weights > 0, chunk.weights, 1)))


def sum_loss_and_gradient(chunk: Chunk, iterate: Iterate) -> tuple[float, Array]:
    """Return the loss and X*(g) · U."""
    value, derivatives = chunk.evaluate(iterate)
    return value, to_double(chunk.active_design.pull(derivatives, chunk.image))


def sum_loss_and_gradients(chunk: Chunk, iterate: Iterate) -> tuple[float, Array, Array]:
    """Return the loss, X*(g) · U, and the gradient with respect to the fitted floor."""
    return *sum_loss_and_gradient(chunk, iterate), sum_floor_gradient(chunk, iterate)


def sum_floor_gradient(chunk: Chunk, iterate: Iterate) -> Array:
    return chunk.pull_floor(chunk.evaluate(iterate)[1], len(iterate.floor_roots))


def sum_line_gram(chunk: Chunk, line: Line) -> Array:
    """Return the Gram matrix of the residuals, the two line terms and the unscaled predictions."""
    chunk.set_line(line)
    state = chunk.get_state(line.origin)
    residuals = state.predictions - chunk.y
    if isinstance(residuals, np.ndarray):
        return compute_line_gram(residuals, chunk.line_terms, state.unscaled, chunk.weights)
    vectors = np.vstack([residuals, chunk.line_terms, state.unscaled])
    return to_host((vectors * chunk.weights) @ vectors.T)


def sum_trial_terms(chunk: Chunk, trial: Iterate, line: Line, is_rescaled: bool) -> np.ndarray:
    """Return the loss at a trial step, and g times the line terms and the unscaled predictions."""
    value, derivatives = chunk.evaluate(trial, line)
    linear, quadratic = (chunk.line_terms @ derivatives).tolist()
    radial = float(chunk.get_state(trial, line).unscaled @ derivatives) if is_rescaled else 0.0
    return np.array([value, linear, quadratic, radial])


def sum_curvature(chunk: Chunk, iterate: Iterate) -> np.ndarray:
    """Return the loss's second derivative and 1, summed with the weights w·|μ| for a likelihood.

    A change of the factor moves a prediction μ in proportion to √μ.
    """
    predictions = chunk.get_state(iterate).predictions
    curvature = iterate.loss.compute_curvature(predictions, chunk.targets)
    if not iterate.loss.is_likelihood:
        return np.array([float(curvature.sum()), float(chunk.weights.sum())])
    return np.array([float(curvature @ predictions), float(chunk.weights @ predictions)])


def multiply_gradient(chunk: Chunk, iterate: Iterate, block: Array | None) -> Array:
    """Return X*(g) · block, or X*(g) itself for None."""
    derivatives = chunk.evaluate(iterate)[1]
    return multiply_adjoint(chunk, derivatives, block, chunk.get_design(iterate.use_float32))


def multiply_slater_matrix(chunk: Chunk, factor: np.ndarray | None, block: Array | None) -> Array:
    """Return X*(a) · block, or X*(a) itself for None, for the Slater vector a of this factor."""
    return multiply_adjoint(chunk, chunk.weights * chunk.get_slater_vector(factor), block)


def sum_slater_floor(chunk: Chunk, factor: np.ndarray | None, floor_count: int) -> Array:
    """Return the product of the Slater vector with each component of the floor."""
    return chunk.pull_floor(chunk.weights * chunk.get_slater_vector(factor), floor_count)


def replace_targets(chunk: Chunk, factor: np.ndarray) -> Chunk:
    """Return the chunk whose targets are the exact measurements of FFᴴ, for the factor F."""
    return chunk.replace(chunk.measure(factor), None)


def multiply_adjoint(
    chunk: Chunk, vector: Array, block: Array | None, design: Design | None = None
) -> Array:
    """Return X*(vector) · block, or X*(vector) itself for None."""
    design = chunk.design if design is None else design
    if block is None:
        return to_double(design._adjoint(vector))
    return to_double(design.pull(vector, chunk.lift(block, design)))


def to_double(array: Array) -> Array:
    return array.astype(complex if array.dtype.kind == "c" else float, order="C", copy=False)
