"""A function and its domain as elementwise algebra: what Pyomo and CasADi have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from types import ModuleType

import numpy as np

from spectraplex.convex.definition import FunctionDefinition, decompose_2x2
from spectraplex.convex.export.constraints import get_inequalities
from spectraplex.convex.export.inputs import Symbolic
from spectraplex.core.exceptions import InputError, Parameter
from spectraplex.core.optional import import_optional

# Under a square root, this changes no value and keeps derivatives finite at a cone's apex.
_RADICAND_OFFSET = 1e-100


class AlgebraWriter(ABC):
    """Writes for one modelling language. With a `model`, it writes the epigraph of each kink.

    An *entry* is a float or an expression. In CasADi it may be a column with one item for each row.
    """

    language_name: str
    module_name: str

    def __init__(self, function: FunctionDefinition, model: Symbolic = None) -> None:
        self.function = function
        self.model = model
        self.language: ModuleType = import_optional(self.module_name)

    @abstractmethod
    def create_maximum(self, pieces: list[Symbolic]) -> Symbolic:
        """Return the largest piece, as an expression."""

    @abstractmethod
    def create_variable(self, initial: float, lower: float | None = None) -> Symbolic:
        """Add a variable to the model."""

    @abstractmethod
    def add_constraint(self, relation: Symbolic) -> None:
        """Add a constraint to the model."""

    @abstractmethod
    def project_psd(self, matrix: list[list[Symbolic]]) -> list[list[Symbolic]]:
        """Clip the negative eigenvalues of a symmetric matrix that depends only on parameters."""

    def create_value(self, entries: list[Symbolic]) -> Symbolic:
        """Return f at d entries, of which a categorical one is its offset."""
        function = self.function
        if (k := function.blocks.shape[-1]) > 2:
            raise InputError(
                f"{self.language_name} has no eigenvalues, so it cannot express blocks of size "
                f"{k}; fit with ",
                Parameter("cone", "socp"),
                " or ",
                Parameter("block_size", 2),
                ", or use to_cvxpy",
            )
        coordinates = self._create_coordinates(entries)
        self._lifted = [*(coordinates[index] for index in function.variable_indices), 1.0]
        parameters = [entries[index] for index in function.parameter_indices]
        self._basis_values = function.basis.expand(parameters) if function.basis else [1.0]
        temperatures = function.temperatures.tolist()
        total = sum(map(self._create_term, function.convex_blocks, temperatures, strict=True))
        if function.quadratic_term:
            total += self._create_quadratic() / 2
        total = total if function.curvature == "convex" else -total
        offset = sum(
            entries[feature.index]
            if feature.index in function.categorical
            else feature.compute_offsets(entries[feature.index])
            for feature in function.linear
        )
        total = total * self.language.exp(offset) if function.multiplicative else total + offset
        return self.language.exp(total) if function.log_y else total

    def create_inequalities(self, entries: list[Symbolic], is_free: np.ndarray) -> list[Symbolic]:
        """Return those of the domain's inequalities that involve an entry marked in `is_free`."""
        coordinates = self._create_coordinates(entries)
        relations = []
        for normal, limit in zip(*get_inequalities(self.function), strict=True):
            (indices,) = np.nonzero(normal)
            if not is_free[indices].any():
                continue
            if len(indices) == 1 and coordinates[indices[0]] is not entries[indices[0]]:
                # The box is linear in raw units too, and so keeps the logarithms defined.
                scale = np.sign(normal[indices[0]]) * np.exp(-limit / normal[indices[0]])
                relations.append(float(scale) * entries[indices[0]] <= float(np.sign(scale)))
            else:
                relations.append(combine_linearly(normal, coordinates) <= float(limit))
        return relations

    def get_initial_values(self) -> dict[int, float]:
        """Return the domain's centre for each variable whose logarithm is taken."""
        function = self.function
        if not function.log_x or self.model is None:
            return {}
        lower, upper = np.nan_to_num(function.get_coordinate_bounds(), posinf=0, neginf=0)
        return {i: float(np.exp(lower[i] / 2 + upper[i] / 2)) for i in function.variable_indices}

    def create_soft_maximum(self, pieces: list[Symbolic], temperature: float) -> Symbolic:
        # The shift cancels, in derivatives too, and keeps the exponentials from overflowing.
        shift = self.create_maximum(pieces)
        weights = sum(self.language.exp((piece - shift) / temperature) for piece in pieces)
        return shift + temperature * self.language.log(weights)

    def create_norm_bound(self, first: Symbolic, second: Symbolic) -> Symbolic:
        """Return a variable that is at least √(first² + second²)."""
        # At a radius of zero this constraint has no gradient, so the solver starts elsewhere.
        radius = self.create_variable(initial=1.0, lower=0.0)
        self.add_constraint(first**2 + second**2 <= radius**2)
        return radius

    def _create_coordinates(self, entries: list[Symbolic]) -> list[Symbolic]:
        logarithmic = self.function.variable_indices if self.function.log_x else []
        return [self.language.log(x) if i in logarithmic else x for i, x in enumerate(entries)]

    def _create_term(self, pencil: np.ndarray, temperature: float) -> Symbolic:
        pieces = [self._create_max_eigenvalue(block) for block in np.moveaxis(pencil, 2, 0)]
        if len(pieces) == 1:
            return pieces[0]
        if temperature > 0:
            return self.create_soft_maximum(pieces, temperature)
        if self.model is None:
            return self.create_maximum(pieces)
        bound = self.create_variable(initial=0.0)
        for piece in pieces:
            self.add_constraint(piece <= bound)
        return bound

    def _create_max_eigenvalue(self, block: np.ndarray) -> Symbolic:
        if block.shape[-1] == 1:
            return self._create_affine(block[..., 0, 0])
        center, first, second = map(self._create_affine, decompose_2x2(block))
        if self.model is None:
            return center + self.language.sqrt(first**2 + second**2 + _RADICAND_OFFSET)
        return center + self.create_norm_bound(first, second)

    def _create_affine(self, coefficients: np.ndarray) -> Symbolic:
        """Return Σⱼₖ (z, 1)ⱼ·φₖ(θ)·coefficients[j, k]."""
        slopes = [combine_linearly(row, self._basis_values) for row in coefficients]
        return sum(slope * entry for slope, entry in zip(slopes, self._lifted, strict=True))

    def _create_quadratic(self) -> Symbolic:
        function = self.function
        assert function.quadratic_term is not None
        if function.basis is None:
            columns = function.quadratic_factor.T
            return sum(combine_linearly(column, self._lifted) ** 2 for column in columns)
        matrices, transform = function.quadratic_term
        rows = np.moveaxis(function.sign * matrices, 0, 2)
        matrix = [[combine_linearly(entry, self._basis_values) for entry in row] for row in rows]
        scaled = [combine_linearly(column, self._lifted) for column in transform.T]
        return sum(
            entry * left * right
            for left, row in zip(scaled, self.project_psd(matrix), strict=True)
            for right, entry in zip(scaled, row, strict=True)
        )


def combine_linearly(coefficients: np.ndarray, entries: Iterable[Symbolic]) -> Symbolic:
    return sum(a * entry for a, entry in zip(coefficients.tolist(), entries, strict=True) if a)


def replace_levels(function: FunctionDefinition, entries: Iterable[Symbolic]) -> list[Symbolic]:
    """Return the encoded entries, with each categorical feature's offsets for its level indices."""
    return [
        function.categorical[index].compute_offsets(entry)
        if index in function.categorical
        else entry
        for index, entry in enumerate(entries)
    ]
