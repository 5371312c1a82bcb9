"""A function and its domain in Pyomo, one row at a time."""

import functools
import math
from collections.abc import Iterable

import numpy as np

from spectraplex.convex.export.algebra import AlgebraWriter, replace_levels
from spectraplex.convex.export.constraints import check_fixed_inputs
from spectraplex.convex.export.inputs import Symbolic, convert_entry, get_row_count, split_features

# The smallest weight in a soft maximum. It exceeds the 1e-8 by which IPOPT relaxes a bound.
_MIN_WEIGHT = 2e-8


class PyomoWriter(AlgebraWriter):
    language_name = "Pyomo"
    module_name = "pyomo.environ"

    def create_expression(self, x: Symbolic) -> Symbolic:
        rows, _, is_single = self._convert_inputs(x)
        for index, initial in self.get_initial_values().items():
            for row in rows:
                if hasattr(row[index], "setlb") and row[index].value is None:
                    row[index].set_value(initial, skip_validation=True)
        values = [self.create_value(row) for row in rows]
        return values[0] if is_single else values

    def create_domain(self, x: Symbolic) -> list[Symbolic]:
        rows, constants, _ = self._convert_inputs(x)
        check_fixed_inputs(self.function, constants)
        is_free = np.isnan(constants)
        is_free[:, self.function.parameter_indices] = False
        return [
            item
            for pair in zip(rows, is_free, strict=True)
            for item in self.create_inequalities(*pair)
        ]

    def create_maximum(self, pieces: list[Symbolic]) -> Symbolic:
        # Pyomo's writers know abs and no maximum. They write a named expression only once.
        if len(pieces) == 1:
            return pieces[0]
        left = self.create_maximum(pieces[::2])
        right = self.create_maximum(pieces[1::2])
        maximum = self.language.Expression(expr=(left + right + abs(left - right)) / 2)
        maximum.construct()
        return maximum

    def create_soft_maximum(self, pieces: list[Symbolic], temperature: float) -> Symbolic:
        if self.model is None:
            return super().create_soft_maximum(pieces, temperature)
        # τ·log Σ exp(λ/τ) is the least t with λ − τ·log w ≤ t for weights w that sum to 1.
        bound = self.create_variable(initial=0.0)
        weights = [self.create_variable(1 / len(pieces), lower=_MIN_WEIGHT) for _ in pieces]
        for piece, weight in zip(pieces, weights, strict=True):
            self.add_constraint(piece - temperature * self.language.log(weight) <= bound)
        self.add_constraint(sum(weights) <= 1)
        return bound

    def create_norm_bound(self, first: Symbolic, second: Symbolic) -> Symbolic:
        # CPLEX recognises a second-order cone only if each of its entries is a variable.
        variables = [self.create_variable(initial=0.0) for _ in range(2)]
        self.add_constraint(variables[0] == first)
        self.add_constraint(variables[1] == second)
        return super().create_norm_bound(*variables)

    def create_variable(self, initial: float, lower: float | None = None) -> Symbolic:
        if self.model.component("spectraplex") is None:
            self.model.spectraplex = self.language.Block()
            self.model.spectraplex.variables = self.language.VarList()
            self.model.spectraplex.constraints = self.language.ConstraintList()
        variable = self.model.spectraplex.variables.add()
        variable.set_value(initial)
        variable.setlb(lower)
        return variable

    def add_constraint(self, relation: Symbolic) -> None:
        self.model.spectraplex.constraints.add(relation)

    def project_psd(self, matrix: list[list[Symbolic]]) -> list[list[Symbolic]]:
        entries = [entry for row in matrix for entry in row]
        # Writers evaluate a callback whose arguments are parameters, and solvers see a number.
        is_numeric = all(isinstance(entry, float | int) for entry in entries)
        project = _get_projected_entry if is_numeric else self._callback
        size = len(matrix)
        return [[project(i * size + j, *entries) for j in range(size)] for i in range(size)]

    @functools.cached_property
    def _callback(self) -> Symbolic:
        callback = self.language.ExternalFunction(_get_projected_entry)
        callback.construct()
        return callback

    def _convert_inputs(self, x: Symbolic) -> tuple[list[list[Symbolic]], np.ndarray, bool]:
        """Return n rows of d entries, the encoded rows (NaN for symbols), and if x is one point."""
        function = self.function
        entries = split_features(function, x)
        columns = [
            [
                convert_entry(function, index, _evaluate_constant(item))
                for item in _list_items(entry)
            ]
            for index, entry in enumerate(entries)
        ]
        row_count = get_row_count([len(column) for column in columns])
        rows = list(zip(*(column * (row_count // len(column)) for column in columns), strict=True))
        constants = [[x if isinstance(x, np.ndarray) else np.nan for x in row] for row in rows]
        operands = [
            [
                float(x) if isinstance(x, np.ndarray | float) else x
                for x in replace_levels(function, row)
            ]
            for row in rows
        ]
        return operands, np.array(constants), not any(map(_is_vector, entries))


def _is_vector(entry: Symbolic) -> bool:
    if hasattr(entry, "is_indexed"):
        return entry.is_indexed()
    return (
        isinstance(entry, Iterable) and not isinstance(entry, str) and getattr(entry, "ndim", 1) > 0
    )


def _list_items(entry: Symbolic) -> list[Symbolic]:
    if not _is_vector(entry):
        return [entry]
    return list(entry.values() if callable(getattr(entry, "values", None)) else entry)


def _evaluate_constant(entry: Symbolic) -> Symbolic:
    """Return the value of an immutable `Param`, and anything else as it is."""
    return entry() if hasattr(entry, "is_constant") and entry.is_constant() else entry


def _get_projected_entry(index: int, *entries: float) -> float:
    """Return one entry of the PSD projection of a symmetric matrix, both flattened."""
    size = math.isqrt(len(entries))
    eigenvalues, vectors = np.linalg.eigh(np.reshape(entries, (size, size)))
    return float((vectors * np.maximum(eigenvalues, 0) @ vectors.T).flat[int(index)])
