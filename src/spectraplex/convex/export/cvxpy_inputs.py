"""Affine maps of CVXPY inputs, whose coefficients may depend on parameter features.

Exported modules embed this file.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from spectraplex.convex.definition import FunctionDefinition
from spectraplex.convex.export.inputs import (
    Symbolic,
    convert_entry,
    detect_language,
    get_row_count,
    split_features,
)
from spectraplex.core.exceptions import InputError

# Maps encoded rows, shape (n, d), to an array with one item for each row.
RowFunction = Callable[[np.ndarray], np.ndarray]

# CVXPY's memory for an elementwise product with a parameter is quadratic in the parameter's size.
MAX_PARAMETER_SIZE = 1024


class CvxpyInputs:
    """The n points at which an expression is built.

    Attributes:
        shape: The shape of the values: (n,), or () for one point.
        columns: For each feature, an expression of shape (n,). Not needed if all are variables.
        variables: The function's variables, an expression of shape (n, v).
        constants: The encoded rows, shape (n, d), with NaN for entries that are not numbers.
    """

    def __init__(self, function: FunctionDefinition, x: Symbolic) -> None:
        import cvxpy as cp

        self.function = function
        has_expressions = isinstance(x, list | tuple) and any(
            isinstance(entry, cp.Expression) for entry in x
        )
        if has_expressions and len(x) < function.n_features:
            x = cp.hstack(x)
        if isinstance(x, cp.Expression):
            self._split_matrix(x)
        else:
            self._stack_entries(split_features(function, x))
        self.row_count = len(self.constants)

    def compute_scales(self) -> np.ndarray:
        """Return the domain's nonzero widths and magnitudes in the units of the `cp.Variable`s."""
        polytope = self.function.polytope
        if polytope is None:
            return np.empty((2, 0))
        at_one, at_zero = (evaluate_partially(self.variables, value, 0.0) for value in (1.0, 0.0))
        gains = np.abs(at_one - at_zero).max(axis=0)
        widths = polytope.upper - polytope.lower
        scales = np.array([widths, widths + np.abs(polytope.lower - at_zero).max(axis=0)])
        is_free = gains * widths > 0
        return scales[:, is_free] / gains[is_free]

    def compute_parameter(
        self, indices: list[int], compute: RowFunction, rows: slice, **attributes: bool
    ) -> Symbolic:
        """Return `compute` of the features at `indices`: an array, or else a `CallbackParam`.

        The latter follows the user's `cp.Parameter`s, so that the problem stays DPP.
        """
        import cvxpy as cp

        if not np.isnan(self.constants[rows, indices]).any():
            return compute(self.constants[rows])
        placeholder = np.broadcast_to(self.function.get_raw_bounds()[0], self.constants.shape)
        callback = partial(self._compute_current_value, indices, compute, rows)
        return cp.CallbackParam(callback, compute(placeholder[rows]).shape, **attributes)

    def check_parameters(self, indices: list[int]) -> None:
        """Require that the features at `indices` are numbers or `cp.Parameter`s."""
        for index in set(indices) - set(self.function.categorical):
            if np.isnan(evaluate_partially(self.columns[index], np.nan, 0.0)).any():
                raise InputError(
                    f"{self.function.describe_feature(index)} depends on a cp.Variable, but the "
                    f"function need not be {self.function.curvature} in it; pass numbers or a "
                    "cp.Parameter"
                )

    def apply_coefficients(self, coefficients: np.ndarray) -> Symbolic:
        """Return Σⱼₖ (x, 1)ⱼ·φₖ(θ)·coefficients[j, k] for each row, flattened to shape (n, E)."""
        coefficients = coefficients.reshape(*coefficients.shape[:2], -1)
        if self.function.basis:
            compute = partial(combine_basis, self.function, coefficients)
            return self.apply_row_coefficients(compute, coefficients.shape[2])
        constants = np.tile(coefficients[-1, 0], (self.row_count, 1))
        return self.variables @ coefficients[:-1, 0] + constants

    def apply_row_coefficients(self, compute: RowFunction, width: int) -> Symbolic:
        """Return (x, 1) @ C for each row. `compute` gives C, shape (n, v + 1, width)."""
        import cvxpy as cp

        indices = self.function.parameter_indices
        is_numeric = not np.isnan(self.constants[:, indices]).any()
        step = self.row_count if is_numeric else MAX_PARAMETER_SIZE // width + 1
        chunks = []
        for rows in (slice(start, start + step) for start in range(0, self.row_count, step)):
            *slopes, values = (
                self.compute_parameter(indices, partial(select_coefficients, compute, index), rows)
                for index in range(self.variables.shape[1] + 1)
            )
            for index, slope in enumerate(slopes):
                column = self.variables[rows, index : index + 1]
                values = values + cp.multiply(slope, column[:, [0] * width])
            chunks.append(values)
        return cp.vstack(chunks)

    def _compute_current_value(
        self, indices: list[int], compute: RowFunction, rows: slice
    ) -> np.ndarray | None:
        values = self.constants[rows].copy()
        for index in set(indices) - set(self.function.categorical):
            values[:, index] = evaluate_partially(self.columns[index], np.nan, None)[rows]
        return None if np.isnan(values[:, indices]).any() else compute(values)

    def _split_matrix(self, x: Symbolic) -> None:
        import cvxpy as cp

        d = self.function.n_features
        if not (x.shape[1:] == (d,) or (x.ndim < 2 and x.size == d)):
            raise InputError(
                f"x has shape {x.shape}; with {d} features it needs ({d},) or (n, {d})"
            )
        self.shape = x.shape[:-1]
        rows = x if x.ndim == 2 else cp.reshape(x, (1, d), order="C")
        self.constants = np.array(evaluate_partially(rows, np.nan, np.nan), dtype=float)
        for index in self.function.categorical:
            self.constants[:, index] = self.function.encode_levels(index, self.constants[:, index])
        indices = self.function.variable_indices
        self.columns = [rows[:, index] for index in range(d)] if len(indices) < d else []
        self.variables = rows[:, indices] if len(indices) < d else rows
        if (
            self.function.basis
            and not np.isnan(evaluate_partially(self.variables, 0.0, np.nan)).any()
        ):
            # DPP analysis cannot see that these columns are free of the other columns' parameters.
            ones = {id(leaf): cp.Constant(np.ones(leaf.shape)) for leaf in rows.parameters()}
            self.variables = self.variables.tree_copy(ones)

    def _stack_entries(self, entries: list[Symbolic]) -> None:
        import cvxpy as cp

        columns = []
        for index, entry in enumerate(entries):
            column = convert_entry(self.function, index, entry)
            if not isinstance(column, cp.Expression):
                column = cp.hstack(list(column)) if detect_language(column) else cp.Constant(column)
            columns.append(column)
        n = get_row_count([column.size for column in columns])
        # A cp.Variable(1) in a list counts as a scalar.
        is_batch = n != 1 or all(isinstance(entry, list | np.ndarray) for entry in entries)
        self.shape = (n,) if is_batch else ()
        columns = [cp.reshape(column, (column.size,), order="C") for column in columns]
        self.columns = [column if column.size == n else column[[0] * n] for column in columns]
        self.constants = np.transpose(
            [evaluate_partially(column, np.nan, np.nan) for column in self.columns]
        )
        self.variables = cp.vstack([self.columns[i] for i in self.function.variable_indices]).T


def evaluate_partially(
    expression: Symbolic, variable_value: float, parameter_value: float | None
) -> np.ndarray:
    """Evaluate with these values for variables and parameters. None keeps each parameter's own.

    NaN propagates, which shows the entries that depend on variables, or on parameters.
    """
    from cvxpy.atoms.affine.affine_atom import AffAtom

    has_variables = bool(expression.variables())
    if not has_variables and not expression.parameters():
        return expression.value
    if isinstance(expression, AffAtom):
        arguments = [
            evaluate_partially(item, variable_value, parameter_value) for item in expression.args
        ]
        return expression.numeric(arguments)  # type: ignore[attr-defined]
    if has_variables:
        return np.full(expression.shape, np.nan if expression.args else variable_value)
    value = expression.value if parameter_value is None else parameter_value
    return np.full(expression.shape, np.nan if value is None else value)


def combine_basis(
    function: FunctionDefinition, coefficients: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """Return Σₖ φₖ(θ)·coefficients[:, k], shape (n, v + 1, E)."""
    return np.tensordot(function.compute_basis(rows), coefficients, (1, 1))


def select_coefficients(compute: RowFunction, index: int, rows: np.ndarray) -> np.ndarray:
    return compute(rows)[:, index]
