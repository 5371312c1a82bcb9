"""Starting points: random ones, and a fitted function with pieces added.

A new piece adds curvature along the principal Hessian directions of the residuals, the eigenvectors
of Σ r·(x - μ)(x - μ)ᵀ (K.-C. Li, Journal of the American Statistical Association 87, 1992).
"""

import numpy as np

from spectraplex.convex.kernels.losses import LossParameters
from spectraplex.convex.objective.objective import compute_loss_derivatives
from spectraplex.convex.preprocessing.subsample import Subsample
from spectraplex.convex.solver.model import PackedModel
from spectraplex.convex.structure import (
    ModelStructure,
    get_triangle_indices,
    lift_features,
    pack_blocks,
    unpack_blocks,
)

# A block with less than this fraction of one row's weight is inactive.
INACTIVE_WEIGHT = 0.01


def solve_affine_least_squares(sample: Subsample, column_count: int) -> PackedModel:
    rows = lift_features(sample.X, column_count)
    weighted = rows.T * sample.weights
    gram = weighted @ rows
    gram.flat[:: column_count + 1] += 1e-13  # for constant and collinear columns
    coefficients = np.linalg.solve(gram, weighted @ sample.y)[None]
    return PackedModel(ModelStructure(1, 1, 1), coefficients, np.zeros(1))


def draw_random_start(
    affine: PackedModel, structure: ModelStructure, amplitude: float, rng: np.random.Generator
) -> PackedModel:
    """Divide `affine` among the terms, and add random matrices that change it by `amplitude`."""
    rows, columns = get_triangle_indices(structure.block_size)
    column_count = affine.coefficients.shape[1]
    std = amplitude / np.sqrt(column_count * structure.n_terms * structure.block_size)
    block_count = structure.n_terms * structure.n_blocks
    coefficients = std * rng.standard_normal((block_count, len(rows), column_count))
    coefficients[:, rows == columns] += affine.coefficients / structure.n_terms
    factor = _draw_quadratic_factor(structure.quadratic_rank, column_count, amplitude, rng)
    temperatures = np.full(structure.n_terms, 0.5 * std * structure.smooth)
    coefficients = np.concatenate([coefficients.reshape(-1, column_count), factor])
    return PackedModel(structure, coefficients, temperatures)


class WarmStartGenerator:
    """Creates starts for the structures that neighbor a fitted function's."""

    def __init__(
        self, model: PackedModel, sample: Subsample, loss: LossParameters, scale: float
    ) -> None:
        structure = model.structure
        column_count = model.coefficients.shape[1]
        sample = sample.take_rows(1000 * (column_count + 1))  # enough to estimate directions
        fitted, derivatives = model.linearize(sample.X)
        rows, columns = get_triangle_indices(structure.block_size)
        entries = derivatives[:, : structure.n_block_entries].reshape(len(fitted), -1, len(rows))
        self.model = model
        self.scale = scale
        self.feature_count = sample.X.shape[1]
        self.rows = lift_features(sample.X, column_count)
        self.weights = sample.weights
        # Each row's weight in each block (all blocks, n): the trace of the derivative in it.
        self.block_weights = (entries @ (rows == columns)).T * sample.weights
        self.negative_gradient = -compute_loss_derivatives(loss, fitted, sample.y)[0]
        # Matrices (all blocks, k, k, columns).
        blocks = np.moveaxis(unpack_blocks(model.coefficients, structure), 1, -1)
        self.blocks = blocks.reshape(-1, *blocks.shape[2:])

    def create_start(self, structure: ModelStructure, rng: np.random.Generator) -> PackedModel:
        """Return a function of the given structure that is close to the fitted one."""
        old = self.model.structure
        blocks = self.blocks
        weights = self.block_weights
        temperatures = self.model.temperatures
        if structure.n_blocks == 1 < old.n_blocks and structure.block_size == old.size:
            blocks, weights = self._join_blocks(rng)
        elif structure.block_size == 1 < old.block_size and structure.n_blocks == old.size:
            blocks, weights = self._diagonalize_blocks()
        while blocks.shape[1] < structure.block_size:
            pairs = zip(blocks, weights, strict=True)
            blocks = np.stack([self._border_block(block, weight, rng) for block, weight in pairs])
        parts = np.split(blocks, old.n_terms), np.split(weights, old.n_terms)
        old_terms = zip(*parts, temperatures * structure.smooth, strict=True)
        terms = [self._split_blocks(*term, structure.n_blocks, rng) for term in old_terms]
        if structure.n_terms < old.n_terms:
            terms, temperatures = self._drop_term(terms)
        while len(terms) < structure.n_terms:
            terms.append(self._draw_term(structure, rng))
        new_temperatures = self.scale * rng.uniform(0.3, 2.0, structure.n_terms)
        count = min(len(temperatures), structure.n_terms) if old.smooth else 0
        new_temperatures[:count] = np.maximum(temperatures[:count], 0.05 * self.scale)
        factor = self.model.quadratic_factor[: structure.quadratic_rank]
        added = structure.quadratic_rank - len(factor)
        coefficients = [
            pack_blocks(np.moveaxis(np.stack(terms), -1, 1)),
            factor,
            _draw_quadratic_factor(added, factor.shape[1], self.scale, rng),
        ]
        return PackedModel(
            structure, np.concatenate(coefficients), new_temperatures * structure.smooth
        )

    def _sample_hessian_directions(
        self, weights: np.ndarray, count: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return affine functions (count, columns) to add curvature along, and one that is about 1.

        On the rows with these weights, the former have about unit variance and change sign.
        """
        is_active = weights.sum() > INACTIVE_WEIGHT / len(weights)
        weights = weights / weights.sum() if is_active else self.weights
        mean = weights @ self.rows
        constant = mean / max(mean @ mean, 0.1)
        if len(mean) > self.feature_count:
            constant = np.arange(len(mean)) == self.feature_count
        centering = np.eye(len(mean)) - mean[:, None] * constant
        centered = self.rows @ centering.T
        weighted = centered.T * weights
        variances, axes = np.linalg.eigh(weighted @ centered)
        axes = axes * (variances > 1e-9 * variances[-1])
        axes /= np.sqrt(abs(variances) + 1e-3 * variances[-1] + 1e-12)
        hessian = weighted * (self.negative_gradient - weights @ self.negative_gradient) @ centered
        values, vectors = np.linalg.eigh(axes.T @ hessian @ axes)
        strength = (values.clip(0) / (abs(values).max() + 1e-300)) ** 2 + 0.1 / len(mean) ** 1.5
        mixture = rng.standard_normal((count, len(mean))) * strength
        mixture[0, -1] = np.copysign(strength[-1], mixture[0, -1])
        mixture /= np.sqrt((mixture * mixture).sum(axis=1, keepdims=True))
        directions = mixture @ (axes @ vectors).T @ centering
        return directions + 0.4 * rng.standard_normal((count, 1)) * constant, constant

    def _border_block(
        self, block: np.ndarray, weights: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Add a row and column, whose diagonal entry is below the top eigenvalue."""
        k = len(block)
        directions, constant = self._sample_hessian_directions(weights, k + 1, rng)
        bordered = np.zeros((k + 1, k + 1, block.shape[2]))
        bordered[:k, :k] = block
        bordered[k, :k] = bordered[:k, k] = self.scale * directions[:k]
        bordered[k, k] = np.trace(block) / k + self.scale * (directions[k] - constant)
        return bordered

    def _split_blocks(
        self,
        blocks: np.ndarray,
        block_weights: np.ndarray,
        temperature: float,
        count: int,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Drop inactive blocks, and split those with large residuals until there are `count`."""
        totals = block_weights.sum(axis=1)
        order = np.argsort(-totals, kind="stable")[:count]
        threshold = min(INACTIVE_WEIGHT / block_weights.shape[1], 0.5 * totals.max())
        active = order[totals[order] > threshold]
        pieces = list(blocks[active])
        weights = list(block_weights[active])
        identity = np.eye(blocks.shape[1])[..., None]
        while len(pieces) < count:
            errors = np.array(weights) @ self.negative_gradient**2
            index = np.argmax(errors * rng.exponential(size=len(errors)))
            (direction,), constant = self._sample_hessian_directions(weights[index], 1, rng)
            # Two copies of a block raise a soft maximum by τ log 2, and by the square of the tilt.
            block = pieces[index] - temperature * np.log(2) * constant * identity
            tilt = 0.5 * np.sqrt(self.scale * (self.scale + temperature)) * identity * direction
            is_positive = self.rows @ direction > 0
            pieces.append(block + tilt)
            weights.append(weights[index] * is_positive)
            pieces[index] = block - tilt
            weights[index] = weights[index] * ~is_positive
        return np.stack(pieces)

    def _draw_term(self, structure: ModelStructure, rng: np.random.Generator) -> np.ndarray:
        k = structure.block_size
        rows, columns = get_triangle_indices(k)
        count = structure.n_blocks * len(rows)
        directions = self._sample_hessian_directions(self.weights, count, rng)[0]
        directions[1:] *= 0.5
        term = np.empty((structure.n_blocks, k, k, directions.shape[1]))
        entries = self.scale * directions.reshape(structure.n_blocks, len(rows), -1)
        term[:, rows, columns] = term[:, columns, rows] = entries
        return term - _compute_isotropic_part(term)

    def _drop_term(self, terms: list[np.ndarray]) -> tuple[list[np.ndarray], np.ndarray]:
        """Replace the term that is nearest to affine by its affine least-squares fit."""
        structure, coefficients, temperatures = self.model
        X = self.rows[:, : self.feature_count].copy()
        single = structure._replace(n_terms=1, quadratic_rank=0)
        parts = np.split(coefficients[: structure.n_block_entries], structure.n_terms)
        models = [PackedModel(single, part, temperatures[[i]]) for i, part in enumerate(parts)]
        values = np.column_stack([model.predict(X) for model in models])
        affine = np.linalg.lstsq(self.rows, values)[0]
        index = int(np.argmin(self.weights @ (values - self.rows @ affine) ** 2))
        remaining = terms[:index] + terms[index + 1 :]
        remaining[0] = remaining[0] + np.eye(remaining[0].shape[1])[..., None] * affine[:, index]
        return remaining, np.delete(temperatures, index)

    def _join_blocks(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return each term's blocks as one full matrix, with weak random coupling."""
        structure = self.model.structure
        k = structure.block_size
        column_count = self.rows.shape[1]
        noise = rng.standard_normal((structure.n_terms, *[structure.size] * 2, column_count))
        joined = (noise + noise.swapaxes(1, 2)) * (self.scale / np.sqrt(2 * column_count))
        for index, block in enumerate(self.blocks):
            term, position = divmod(index, structure.n_blocks)
            span = slice(position * k, (position + 1) * k)
            joined[term, span, span] = block
        weights = self.block_weights.reshape(structure.n_terms, structure.n_blocks, -1)
        return joined, weights.sum(axis=1)

    def _diagonalize_blocks(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each block's diagonal, in the eigenbasis of its principal slope matrix."""
        pieces = []
        weights = []
        for block, block_weights in zip(self.blocks, self.block_weights, strict=True):
            slopes = (block - _compute_isotropic_part(block[None]))[..., : self.feature_count]
            principal = np.linalg.svd(slopes.reshape(len(block) ** 2, -1), full_matrices=False).U
            basis = np.linalg.eigh(principal[:, 0].reshape(len(block), -1))[1]
            diagonal = np.einsum("ia,ijw,ja->aw", basis, block, basis)
            largest = (self.rows @ diagonal.T).argmax(axis=1)
            pieces.append(diagonal[:, None, None])
            weights.append((largest == np.arange(len(block))[:, None]) * block_weights)
        return np.concatenate(pieces), np.concatenate(weights)


def _draw_quadratic_factor(
    rank: int, column_count: int, amplitude: float, rng: np.random.Generator
) -> np.ndarray:
    """Return a random L for which ‖Lξ‖² is about `amplitude`. Zero is a stationary point."""
    std = np.sqrt(amplitude / (max(rank, 1) * column_count))
    return std * rng.standard_normal((rank, column_count))


def _compute_isotropic_part(blocks: np.ndarray) -> np.ndarray:
    """Return the mean eigenvalue of blocks (count, k, k, columns), times the identity."""
    k = blocks.shape[1]
    return np.eye(k)[..., None] * np.einsum("biiw->w", blocks) / (len(blocks) * k)
