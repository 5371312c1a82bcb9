"""Finding the smallest structure whose largest error is within a band, on rows in memory."""

import dataclasses
import heapq
from collections.abc import Iterator

import numpy as np

from spectraplex.convex.minimax.band import ResidualBand
from spectraplex.convex.minimax.continuation import is_curve, minimize_largest_error
from spectraplex.convex.minimax.curve import CurveCover
from spectraplex.convex.minimax.polyhedral import (
    create_max_affine,
    generate_supporting_planes,
)
from spectraplex.convex.objective.objective import ConvexObjective
from spectraplex.convex.preprocessing.subsample import Subsample
from spectraplex.convex.selection.candidates import get_quadratic_columns
from spectraplex.convex.settings import MAX_PARAMETERS, FitSettings
from spectraplex.convex.solver.model import PackedModel
from spectraplex.convex.solver.multistart import fit_affine, fit_structure
from spectraplex.convex.solver.nested import embed_model
from spectraplex.convex.solver.options import FitContext
from spectraplex.convex.structure import ModelStructure, increase_count

# The first structure of each family, and the index of the count that grows in it: affine pieces, a
# soft maximum, a full matrix, a sum of 2 × 2 matrices, and a sum of hinges.
FAMILIES = [
    (ModelStructure(1, 1, 1), 1),
    (ModelStructure(1, 2, 1, True), 1),
    (ModelStructure(1, 1, 2), 2),
    (ModelStructure(2, 1, 2), 0),
    (ModelStructure(2, 2, 1), 0),
]


class UnreachableErrorLimit(Exception):
    """No function meets the band. `error` is the least factor by which it must be widened."""

    def __init__(self, error: float | None) -> None:
        self.error = error  # None if a function exists, but exceeds MAX_PARAMETERS


class SmallestStructureSearch:
    """Tries each family's structures in the order of their parameter counts.

    Supporting planes are added alongside. They prove an infeasible band so, and they end the search
    with a function that meets a feasible one.
    """

    def __init__(
        self,
        context: FitContext,
        settings: FitSettings,
        sample: Subsample,
        band: ResidualBand,
        rng: np.random.Generator,
    ) -> None:
        objective = ConvexObjective(slope_limits=context.objective.slope_limits)
        self.context = dataclasses.replace(context, objective=objective)
        self.settings = settings
        self.sample = sample
        self.band = band
        self.rng = rng
        self.affine = fit_affine(self.context, sample)

    def run(self) -> PackedModel:
        rank = len(get_quadratic_columns(self.context, self.settings))
        ranks = [rank] if self.settings.quadratic else sorted({0, rank})
        families = [
            self._grow_family(first, axis, rank) for rank in ranks for first, axis in FAMILIES
        ]
        limits = self.context.objective.slope_limits
        planes = generate_supporting_planes(self.sample.X, self.sample.y, self.band, limits)
        coefficients = np.empty((0, self.context.column_count))
        least_error = 1.0
        best: PackedModel | None = None
        queue = [(0, index) for index in range(len(families))]
        while queue:
            entry_count, index = heapq.heappop(queue)
            while best is None and (
                len(coefficients) < entry_count or least_error > 1 or not queue
            ):
                if (step := next(planes, None)) is None:
                    if least_error > 1:
                        raise UnreachableErrorLimit(least_error)
                    best = self._embed_smallest(create_max_affine(coefficients))
                elif step[0].size > MAX_PARAMETERS:
                    raise UnreachableErrorLimit(least_error if least_error > 1 else None)
                else:
                    coefficients, least_error = step
            if best is not None and best.structure.n_entries <= entry_count:
                break
            match next(families[index], None):
                case int(next_count):
                    heapq.heappush(queue, (next_count, index))
                case PackedModel() as model:
                    if best is None or model.structure.n_entries < best.structure.n_entries:
                        best = model
        assert best is not None
        return best

    def _grow_family(
        self, first: ModelStructure, axis: int, rank: int
    ) -> Iterator[int | PackedModel]:
        """Yield each structure's entry count before fitting it, then a model that suffices."""
        structure = self._enlarge_to_smallest(first._replace(quadratic_rank=rank))
        if axis == 0 and is_curve(structure._replace(n_terms=1), self.sample.X.shape[1], self.band):
            return  # a sum of hinges is a curve with twice the entries
        given: list[PackedModel] = []
        errors: list[float] = []
        failed_count = structure[axis] - 1
        while self.settings.allows(structure):
            yield structure.n_entries
            start, model, error = self._fit(structure, given)
            if error <= 1:
                yield self._bisect_count(model, axis, failed_count, given)
                return
            errors.append(error)
            if len(errors) > 2 and error > 0.9 * errors[-3]:  # this family has stopped improving
                return
            given = [start]
            failed_count = structure[axis]
            structure = _replace_count(structure, axis, increase_count(failed_count))

    def _bisect_count(
        self, best: PackedModel, axis: int, failed_count: int, given: list[PackedModel]
    ) -> PackedModel:
        while best.structure[axis] - failed_count > 1:
            count = (best.structure[axis] + failed_count) // 2
            _, model, error = self._fit(_replace_count(best.structure, axis, count), given)
            if error <= 1:
                best = model
            else:
                failed_count = count
        return best

    def _fit(
        self, structure: ModelStructure, given: list[PackedModel]
    ) -> tuple[PackedModel, PackedModel, float]:
        """Return the least-squares model, the minimax model from it, and the latter's error."""
        options = self.context.options
        start_count = 4 if isinstance(self.settings.n_init, str) else self.settings.n_init
        run = fit_structure(
            self.context, structure, self.sample, self.affine, given, start_count, self.rng
        )
        start = run.run_parallel(self.sample, options.subsample_iterations, 10 * options.tol).model
        model, history = minimize_largest_error(self.context, start, self.sample, self.band)
        return start, model, history[-1]

    def _enlarge_to_smallest(self, structure: ModelStructure) -> ModelStructure:
        return ModelStructure._make(
            map(max, structure, self.settings.smallest_structure, strict=True)
        )

    def _embed_smallest(self, model: PackedModel) -> PackedModel:
        return embed_model(model, self._enlarge_to_smallest(model.structure))


def search_curve(context: FitContext, sample: Subsample, band: ResidualBand) -> PackedModel:
    """Return the fewest affine pieces in one feature that meet the band."""
    cover = CurveCover(sample.X[:, 0], sample.y, context.objective.slope_limits)
    if model := cover.fit_width(band.width, MAX_PARAMETERS // 2):
        return model
    raise UnreachableErrorLimit(cover.fit_count(MAX_PARAMETERS // 2)[1] / band.width)


def _replace_count(structure: ModelStructure, axis: int, count: int) -> ModelStructure:
    return ModelStructure._make([*structure[:axis], count, *structure[axis + 1 :]])
