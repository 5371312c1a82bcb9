"""Best-first search over structures, in which each candidate starts from a fitted neighbor."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from spectraplex.convex.preprocessing.subsample import Subsample
from spectraplex.convex.selection.candidates import (
    get_quadratic_columns,
    list_families,
    list_neighbors,
)
from spectraplex.convex.selection.fitting import Candidate, CandidateFitter
from spectraplex.convex.selection.options import EXACT_ERROR, SelectionOptions
from spectraplex.convex.selection.quadratic import solve_quadratic
from spectraplex.convex.settings import MAX_PARAMETERS, FitSettings
from spectraplex.convex.solver.model import PackedModel
from spectraplex.convex.solver.multistart import choose_row_counts, fit_affine, fit_structure
from spectraplex.convex.solver.options import FitContext
from spectraplex.convex.structure import ModelStructure, increase_count


class Family(NamedTuple):
    """The structures that differ from `first` only by a larger `field`."""

    first: ModelStructure
    field: str
    path: list[Candidate]  # the root, then the structures fitted so far


def search_structures(
    context: FitContext,
    settings: FitSettings,
    sample: Subsample,
    given: list[PackedModel],
    options: SelectionOptions,
    rng: np.random.Generator,
) -> list[Candidate]:
    """Search on ever larger subsamples. Return every structure tried, the best first."""
    max_rows = min(len(sample.y), options.max_search_rows)
    ranked: list[Candidate] = []
    for row_count in choose_row_counts(context, max_rows, 8 * context.column_count):
        fitter = CandidateFitter(context, settings, sample.take_rows(row_count), options)
        # The budget follows the user's table, and not its expansion in a basis.
        cell_count = context.column_count / settings.basis_size * np.sqrt(row_count * max_rows)
        search = StructureSearch(fitter, options.base_cost + options.cell_cost * cell_count, rng)
        if ranked:
            search.promote_candidates(ranked)
        else:
            search.explore_families(given, sample)
        search.expand_best()
        ranked = search.rank_candidates() + [c for c in ranked if c.structure not in search.pool]
    return ranked


def is_tiny(sample: Subsample) -> bool:
    """Return whether the rows are too few to validate a fit, yet seldom convex by chance."""
    row_count, feature_count = sample.X.shape
    return feature_count <= 2 and feature_count + 2 <= row_count <= 15


class StructureSearch:
    """The search on one subsample: the best fit of each structure, and the remaining budget."""

    def __init__(self, fitter: CandidateFitter, budget: float, rng: np.random.Generator) -> None:
        self.fitter = fitter
        self.settings = fitter.settings
        self.options = fitter.options
        self.total_budget = budget
        self.budget = budget
        self.rng = rng
        self.pool: dict[ModelStructure, Candidate] = {}
        self.quadratic_columns = get_quadratic_columns(fitter.context, fitter.settings)
        self.row_count = len(fitter.sample.y)
        self.max_parameter_count = self.options.max_parameter_ratio * self.row_count
        if is_tiny(fitter.sample):
            self.max_parameter_count = self.row_count + fitter.context.column_count

    def rank_candidates(self) -> list[Candidate]:
        return sorted(self.pool.values(), key=lambda candidate: candidate.score)

    def explore_families(self, given: list[PackedModel], all_rows: Subsample) -> None:
        """Fit the smallest structure, `given` and a full quadratic, and grow the families."""
        fitter = self.fitter
        affine = fit_affine(fitter.context, fitter.sample)
        rank = len(self.quadratic_columns)
        smallest = self.settings.smallest_structure
        smallest = smallest._replace(quadratic_rank=rank * bool(self.settings.quadratic))
        run = fit_structure(fitter.context, smallest, fitter.sample, affine, [], None, self.rng)
        self._record([fitter.fit_starts([model], affine.scale) for model in (run.model, *given)])
        structure = ModelStructure(1, 1, 1, quadratic_rank=rank)
        if not (rank and self._is_allowed(structure, self.pool[smallest])):
            self._grow_families(self.pool[smallest])
            return
        quadratic = solve_quadratic(all_rows, self.quadratic_columns)
        scale = fitter.context.estimate_scale(quadratic.predict(fitter.sample.X), fitter.sample)
        if scale < EXACT_ERROR or fitter.estimate_cost(structure) < self.total_budget / 4:
            self._record([fitter.fit_starts([quadratic], scale)])
        self._grow_families(self.pool[smallest])
        # In many features a quadratic is expensive, so it is refined only if it may be the best.
        if structure not in self.pool and scale < self.rank_candidates()[0].scale:
            self._record([fitter.fit_starts([quadratic], scale, self.total_budget)])

    def promote_candidates(self, ranked: list[Candidate]) -> None:
        """Refit the best candidates of a smaller subsample, one for each family."""
        leaders: dict[tuple[int, ...], Candidate] = {}
        for candidate in ranked:
            n_terms, n_blocks, block_size, *_ = candidate.structure
            leaders.setdefault((min(n_terms, 3), n_blocks > 1, min(block_size, 3)), candidate)
        self._run_jobs(
            lambda one, _: [self.fitter.fit_starts([one.model], one.scale)],
            list(leaders.values())[: self.options.promoted_count],
        )

    def expand_best(self) -> None:
        """Fit the neighbors of the best unexpanded candidate, while that improves the score."""
        parents: list[Candidate] = []
        failure_count = 0
        while failure_count < self.options.max_failures:
            ranked = self.rank_candidates()
            parent = next((one for one in ranked if all(one is not p for p in parents)), None)
            if parent is None:
                return
            parents.append(parent)
            self._expand_candidate(parent, parent is ranked[0])
            has_improved = self.rank_candidates()[0].score < ranked[0].score - 1
            failure_count = 0 if has_improved else failure_count + 1

    def _grow_families(self, root: Candidate) -> None:
        """Grow each family separately, since the best one may lose at every early step.

        This is successive halving: the better half of the families goes on with twice the budget.
        """
        if self.rank_candidates()[0].estimated_error < EXACT_ERROR:
            return
        families = [
            Family(first, field, [root])
            for first, field in list_families(root.structure, self.settings)
        ]
        while families:
            budget = 1.5 * self.total_budget / len(families)
            self._run_jobs(functools.partial(self._extend_family, budget), families)
            families.sort(key=lambda family: min(one.score for one in family.path))
            del families[len(families) // 2 * (len(families) > 2) :]
        self.budget = max(self.budget, self.total_budget)

    def _extend_family(
        self, budget: float, family: Family, rng: np.random.Generator
    ) -> list[Candidate]:
        """Continue until two steps in a row lose, or the whole path would exceed `budget`."""
        first, field, path = family
        length = len(path)
        while len(path) < 3 or min(one.score for one in path[-2:]) < path[-3].score:
            index = ModelStructure._fields.index(field)
            counts = list(path[-1].structure)
            counts[index] = increase_count(counts[index])
            structure = ModelStructure._make(counts) if len(path) > 1 else first
            cost = sum(one.cost for one in path[1:]) + self.fitter.estimate_cost(structure)
            if not self._is_allowed(structure, path[-1]) or (cost > budget and len(path) > 1):
                break
            path.append(self.fitter.grow(path[-1], structure, rng))
        return path[length:]

    def _expand_candidate(self, parent: Candidate, is_best: bool) -> None:
        """Fit as many neighbors as the budget allows, the cheapest first."""
        neighbors = list_neighbors(parent.structure, len(self.quadratic_columns))
        neighbors = [one for one in neighbors if self._is_open(one, parent)]
        neighbors.sort(key=self.fitter.estimate_cost)
        costs = np.cumsum([self.fitter.estimate_cost(one) for one in neighbors])
        # Simplifications of the best candidate are always tried.
        size = self.fitter.count_parameters(parent.structure)
        neighbors = [
            one
            for one, cost in zip(neighbors, costs, strict=True)
            if cost < self.budget or (is_best and self.fitter.count_parameters(one) < size)
        ][::-1]
        self._run_jobs(lambda one, rng: [self.fitter.grow(parent, one, rng)], neighbors)

    def _is_allowed(self, structure: ModelStructure, parent: Candidate) -> bool:
        count = self.fitter.count_parameters(structure)
        is_smaller = count < self.fitter.count_parameters(parent.structure)
        return (
            self.settings.allows(structure)
            and count <= self.max_parameter_count
            and structure.n_entries * self.fitter.context.column_count <= MAX_PARAMETERS
            and (is_smaller or parent.training_error > EXACT_ERROR)
        )

    def _is_open(self, structure: ModelStructure, parent: Candidate) -> bool:
        """Return whether a structure is untried, or is in a local minimum above a smaller one."""
        known = self.pool.get(structure)
        count_parameters = self.fitter.count_parameters
        return self._is_allowed(structure, parent) and (
            known is None
            or (
                count_parameters(structure) > count_parameters(parent.structure)
                and known.training_error > parent.training_error
            )
        )

    def _run_jobs[Job](
        self, function: Callable[[Job, np.random.Generator], list[Candidate]], jobs: Sequence[Job]
    ) -> None:
        """Record the candidates of each job. Each has its own generator, for any thread count."""
        pairs = list(zip(jobs, self.rng.spawn(len(jobs)), strict=True))
        pass_cost = 30.0 * self.row_count * self.fitter.context.column_count
        results = self.fitter.context.map_parallel(lambda pair: function(*pair), pairs, pass_cost)
        self._record([candidate for result in results for candidate in result])

    def _record(self, candidates: list[Candidate]) -> None:
        for candidate in candidates:
            self.budget -= candidate.cost
            known = self.pool.get(candidate.structure)
            if known is None or candidate.score < known.score:
                self.pool[candidate.structure] = candidate
