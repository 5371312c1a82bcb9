"""A function and its domain in CasADi. All rows share one vectorised expression."""

import functools
import re

import numpy as np

from spectraplex.convex.export.algebra import AlgebraWriter, replace_levels
from spectraplex.convex.export.constraints import check_fixed_inputs
from spectraplex.convex.export.inputs import Symbolic, convert_entry, get_row_count, split_features

# `domain` has no Opti to ask, and Opti refuses a constraint that has only parameters.
_OPTI_PARAMETER_NAME = re.compile(r"opti\d+_p_\d+")
# Each iteration multiplies small eigenvalues by 1.5, so these resolve 5e-12 of the norm.
_NEWTON_SCHULZ_ITERATIONS = 64


class CasadiWriter(AlgebraWriter):
    language_name = "CasADi"
    module_name = "casadi"

    def create_expression(self, x: Symbolic) -> Symbolic:
        columns, _ = self._convert_inputs(x)
        for index, initial in self.get_initial_values().items():
            self._replace_zero_start(columns[index], initial)
        return self.create_value(columns)

    def create_domain(self, x: Symbolic) -> list[Symbolic]:
        columns, constants = self._convert_inputs(x)
        check_fixed_inputs(self.function, constants)
        is_free = np.array([self._find_free_rows(column) for column in columns]).T
        is_free[:, self.function.parameter_indices] = False
        patterns, groups = np.unique(is_free, axis=0, return_inverse=True)
        relations = []
        for group, pattern in enumerate(patterns):
            rows = np.flatnonzero(groups == group).tolist()
            relations += self.create_inequalities([column[rows] for column in columns], pattern)
        return relations

    def create_maximum(self, pieces: list[Symbolic]) -> Symbolic:
        return functools.reduce(self.language.fmax, pieces)

    def create_variable(self, initial: float, lower: float | None = None) -> Symbolic:
        variable = self.model.variable(self.row_count)
        self.model.set_initial(variable, initial)
        if lower is not None:
            self.add_constraint(variable >= lower)
        return variable

    def add_constraint(self, relation: Symbolic) -> None:
        self.model.subject_to(relation)

    def project_psd(self, matrix: list[list[Symbolic]]) -> list[list[Symbolic]]:
        casadi = self.language
        size = len(matrix)
        symbol = casadi.SX.sym("Q", size * size)
        square = casadi.reshape(symbol, size, size)
        # CasADi has no eigenvalues. The Newton–Schulz iteration gives the matrix sign function.
        signs = square / (casadi.norm_1(symbol) + np.finfo(float).eps ** 2)
        for _ in range(_NEWTON_SCHULZ_ITERATIONS):
            signs = 1.5 * signs - 0.5 * (signs @ signs @ signs)
        projected = (square + square @ signs) / 2
        project = casadi.Function("project_psd", [symbol], [casadi.vec(projected)])
        ones = casadi.DM.ones(self.row_count)
        entries = casadi.horzcat(*(entry * ones for row in matrix for entry in row))
        columns = casadi.horzsplit(project.map(self.row_count)(entries.T).T)
        return [columns[start : start + size] for start in range(0, size * size, size)]

    def _convert_inputs(self, x: Symbolic) -> tuple[list[Symbolic], np.ndarray]:
        """Return d columns of shape (n, 1), and the encoded rows, with NaN for symbols."""
        casadi = self.language
        entries = [
            casadi.vertcat(*entry)
            if isinstance(entry, list | tuple) and i not in self.function.categorical
            else entry
            for i, entry in enumerate(split_features(self.function, x))
        ]
        entries = [
            convert_entry(self.function, index, self._evaluate_constant(entry))
            for index, entry in enumerate(entries)
        ]
        self.row_count = get_row_count([int(np.prod(entry.shape)) for entry in entries])
        constants = np.full((self.row_count, len(entries)), np.nan)
        for index, entry in enumerate(entries):
            if isinstance(entry, np.ndarray):
                constants[:, index] = entry
        columns = [casadi.vec(entry) for entry in replace_levels(self.function, entries)]
        return [casadi.repmat(c, self.row_count // c.numel(), 1) for c in columns], constants

    def _evaluate_constant(self, entry: Symbolic) -> Symbolic:
        """Return a CasADi expression that has no symbol as an array, and anything else as it is."""
        casadi = self.language
        if isinstance(entry, casadi.MX | casadi.SX) and not casadi.symvar(entry):
            entry = casadi.evalf(entry)
        return entry.full().ravel() if isinstance(entry, casadi.DM) else entry

    def _find_free_rows(self, column: Symbolic) -> list[bool]:
        """Return whether each row of `column` depends on a decision variable."""
        casadi = self.language
        symbols = [] if isinstance(column, casadi.DM) else casadi.symvar(column)
        variables = [item for item in symbols if not _OPTI_PARAMETER_NAME.fullmatch(item.name())]
        if not variables:
            return [False] * self.row_count
        return casadi.which_depends(column, casadi.veccat(*variables), 1, True)

    def _replace_zero_start(self, column: Symbolic, initial: float) -> None:
        """Move variables from Opti's default start of 0, whose logarithm is undefined."""
        casadi = self.language
        (rows,) = np.nonzero(self._find_free_rows(column))
        if not len(rows):
            return
        free = column[rows.tolist()]
        if casadi.is_linear(free, casadi.veccat(*casadi.symvar(free))):
            if any(_OPTI_PARAMETER_NAME.fullmatch(item.name()) for item in casadi.symvar(free)):
                return
            is_zero = np.ravel(self.model.value(free, self.model.initial())) == 0
            if is_zero.any():
                self.model.set_initial(free[np.flatnonzero(is_zero).tolist()], initial)
