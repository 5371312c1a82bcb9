"""Distillation: one compact convex function, fitted to an ensemble's values on synthetic rows.

See Buciluǎ, Caruana and Niculescu-Mizil, "Model compression", KDD 2006.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from spectraplex.convex.kernels.evaluation import as_read_only
from spectraplex.convex.objective.penalties import CurvaturePenalty
from spectraplex.convex.preprocessing.subsample import Subsample
from spectraplex.convex.preprocessing.training_data import TrainingData
from spectraplex.convex.selection.candidates import get_quadratic_columns
from spectraplex.convex.selection.criteria import compute_rms, jitter_rows
from spectraplex.convex.selection.dictionary import create_dictionary, fit_ridge_path
from spectraplex.convex.selection.options import EXACT_ERROR, SelectionOptions
from spectraplex.convex.selection.stacking import Ensemble
from spectraplex.convex.settings import FitSettings
from spectraplex.convex.solver.initialization import (
    WarmStartGenerator,
    draw_random_start,
    solve_affine_least_squares,
)
from spectraplex.convex.solver.model import PackedModel
from spectraplex.convex.solver.multistart import get_growth_damping, run_successive_halving
from spectraplex.convex.solver.options import FitContext
from spectraplex.convex.structure import ModelStructure


def draw_synthetic_rows(
    data: TrainingData, ensemble: Ensemble, count: int, rng: np.random.Generator
) -> Subsample:
    """Return a smoothed bootstrap of the rows and the rows themselves, labeled by the ensemble."""
    sample = data.sample
    row_count = len(sample.y)
    origins, steps = jitter_rows(sample.X, count, rng)
    X = origins + steps
    if data.scaler.intercept:
        raw = sample.X @ data.scaler.inverse_whitening
        margin = np.ptp(raw, axis=0) / row_count
        box = raw.min(axis=0) - margin, raw.max(axis=0) + margin
        X = (X @ data.scaler.inverse_whitening).clip(*box) @ data.scaler.whitening
        # Clipping one of two nearly collinear features moves a row far from the data.
        is_far = np.linalg.norm(X - origins, axis=1) > 2 * np.linalg.norm(steps, axis=1)
        X[is_far] = origins[is_far]
    X = np.vstack([X, sample.X])
    y = ensemble.predict(X)
    training_fraction = 0.3
    # A member that interpolates shows that the targets are more accurate than the ensemble.
    if max(member.validation.leverages.mean() for member in ensemble.members) > 0.8:
        y[count:] = sample.y
        training_fraction = 0.9
    weights = np.resize(sample.capped_weights, count)
    weights *= (1 - training_fraction) / weights.sum()
    weights = np.append(weights, training_fraction * sample.capped_weights)
    X, y, weights = map(as_read_only, (X, y, weights))
    return Subsample(X, y, weights, np.ones(len(X)), np.zeros(len(X)))


class Distillation:
    """Fits ever larger functions to an ensemble, within the settings and the slope limits."""

    def __init__(
        self,
        data: TrainingData,
        context: FitContext,
        settings: FitSettings,
        ensemble: Ensemble,
        options: SelectionOptions,
        rng: np.random.Generator,
    ) -> None:
        sample = data.sample
        validation = ensemble.validation
        # The part of the held-out error that is not noise.
        variances = (validation.held_out - sample.y) ** 2 * validation.leverages
        error = float(np.sqrt(sample.capped_weights @ variances)) + EXACT_ERROR
        self.tolerance = options.distillation_rtol * error
        weight = (self.tolerance / options.prior_std) ** 2 / len(sample.y)
        objective = replace(context.objective, penalty=CurvaturePenalty(weight, sample.X.shape[1]))
        self.context = replace(context, objective=objective)
        self.loss = objective.create_surrogate(error)
        self.rows = draw_synthetic_rows(data, ensemble, options.synthetic_row_count, rng)
        self.settings = settings
        self.options = options
        self.rng = rng

    def find_model(self, starts: list[PackedModel], directions: list[np.ndarray]) -> PackedModel:
        """Return the first function within the tolerance, or else the closest.

        `starts` satisfy the settings, and `directions` are those of the dictionaries to try.
        """
        best = starts[0]
        least = np.inf
        for model in self._generate_models(starts, directions):
            distance = self._measure_distance(model)
            if distance < 0.9 * least:  # a smaller gain does not justify a larger function
                best = model
                least = distance
            if least < self.tolerance:
                break
        return best

    def _generate_models(
        self, starts: list[PackedModel], directions: list[np.ndarray]
    ) -> Iterator[PackedModel]:
        yield starts[0]
        model = self._fit_starts(starts)
        yield model
        if matrices := self._list_homogeneous_matrices(model.structure):
            affine = solve_affine_least_squares(self.rows, self.context.column_count)
            amplitude = self._measure_distance(affine)
            for structure in matrices:
                yield self._fit_starts([draw_random_start(affine, structure, amplitude, self.rng)])
            return
        for round_index in range(3):
            if larger := self._list_larger_structures(model.structure):
                distance = self._measure_distance(model)
                generator = WarmStartGenerator(model, self.rows, self.loss, distance)
                model = self._fit_starts([generator.create_start(one, self.rng) for one in larger])
                yield model
            if round_index < len(directions):
                yield from self._fit_dictionary(directions[round_index])

    def _measure_distance(self, model: PackedModel) -> float:
        return compute_rms(model.predict(self.rows.X) - self.rows.y, self.rows.weights)

    def _list_homogeneous_matrices(self, current: ModelStructure) -> list[ModelStructure]:
        """A support function is interpolated best by one large matrix, from a random start."""
        limit = 2 * self.options.max_distilled_parameters // self.context.column_count
        matrices = [ModelStructure(1, 1, size) for size in (4, 8, 15) if not self.context.intercept]
        return [
            one
            for one in matrices
            if current.n_entries < one.n_entries <= limit and self.settings.allows(one)
        ]

    def _list_larger_structures(self, structure: ModelStructure) -> list[ModelStructure]:
        """Add a quadratic term, or about double the entries of a block, the blocks or the terms."""
        rank = len(get_quadratic_columns(self.context, self.settings))
        larger = [
            structure._replace(quadratic_rank=rank),
            structure._replace(block_size=structure.block_size + 1 + structure.block_size // 4),
            structure._replace(
                n_blocks=2 * structure.n_blocks, smooth=self.settings.allows_smoothing
            ),
            structure._replace(n_terms=structure.n_terms * (1 + (structure.size > 1))),
        ]
        if self.context.intercept:  # a conic solver's time grows with each semidefinite block
            larger = [one for one in larger if one.block_size < 3 or one.n_terms * one.n_blocks < 4]
        limit = self.options.max_distilled_parameters // self.context.column_count
        return [
            one
            for one in larger
            if structure.n_entries < one.n_entries <= limit and self.settings.allows(one)
        ]

    def _fit_starts(self, starts: list[PackedModel]) -> PackedModel:
        damping = get_growth_damping(self._measure_distance(starts[0]))
        run = run_successive_halving(self.context, starts, self.rows, self.loss, 6, damping)
        return run.run_serial(self.rows, self.options.max_iterations // 2, 1e-2, 4).model

    def _fit_dictionary(self, directions: np.ndarray) -> list[PackedModel]:
        if self.context.objective.slope_limits or self.settings.quadratic:
            return []
        fits = fit_ridge_path(create_dictionary(self.rows.X, directions, 9), self.rows, [1e-7])
        return [model for model, _ in fits if self.settings.allows(model.structure)]
