"""Conversion of the user's problem to one with a unit diagonal, and of its solution back."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import orth

from spectraplex.core.exceptions import InputError, Parameter
from spectraplex.core.formatting import format_names
from spectraplex.psd.algebra import hermitian_part
from spectraplex.psd.completion.problem import ROUNDING_ERROR, Bounds, RepairProblem
from spectraplex.psd.completion.specification import RepairSpecification


class Standardization(NamedTuple):
    """Σ = min_eigenvalue·I + scales ∘ X on `block`, and objective = objective_scale · that of X.

    The other rows of Σ − min_eigenvalue·I are zero.
    """

    problem: RepairProblem
    block: tuple[np.ndarray, ...] | slice
    scales: np.ndarray
    objective_scale: float

    def restore_matrix(
        self, specification: RepairSpecification, solution: np.ndarray, min_eigenvalue: float
    ) -> np.ndarray:
        """Return Σ. Rounding changes no entry that the solver kept, or kept within its bounds."""
        problem = self.problem
        entries = np.zeros_like(specification.target)
        entries[self.block] = solution * self.scales
        entries.flat[:: len(entries) + 1] += min_eigenvalue
        is_unchanged = specification.fixed.copy()
        is_unchanged[self.block] = (solution == problem.target) & ~problem.missing
        np.copyto(entries, specification.target, where=is_unchanged)
        if specification.bounds and problem.bounds:
            is_within = np.ones_like(is_unchanged)
            is_within[self.block] = solution == solution.clip(*problem.bounds)
            np.copyto(entries, entries.clip(*specification.bounds), where=is_within)
        return hermitian_part(entries)

    def restore_bound(self, specification: RepairSpecification, bound: float) -> float:
        """Return the bound on the user's objective, to which the zero rows add a constant."""
        if isinstance(self.block, slice):
            return self.objective_scale * bound
        entries = specification.target * np.eye(len(specification.target))
        entries[self.block] = specification.target[self.block]
        return self.objective_scale * bound + specification.compute_objective(entries)


def standardize_problem(
    specification: RepairSpecification, min_eigenvalue: float
) -> Standardization | None:
    """Return the problem for Σ − min_eigenvalue·I, or None if that matrix must be zero."""
    is_known = specification.fixed.diagonal() | (specification.weights.diagonal() > 0)
    diagonal = (specification.target.diagonal().real - min_eigenvalue) * is_known
    is_free = _find_free_rows(specification, diagonal, min_eigenvalue)
    if not is_free.any():
        return None
    block = slice(None) if is_free.all() else np.ix_(is_free, is_free)
    target = specification.target[block].copy()
    np.fill_diagonal(target, diagonal[is_free])
    roots = _choose_row_scales(target)
    scales = np.outer(roots, roots)
    squares = (roots / roots.max()) ** 2
    fixed = specification.fixed[block]
    weights = np.multiply(specification.weights[block], ~fixed, dtype=float)
    has_rank_one_weights = specification.is_unweighted
    row_weights = squares
    if not specification.is_unweighted:
        exact = _factorize_weights(weights)
        has_rank_one_weights = exact is not None
        row_weights = squares * (_fit_row_weights(weights, squares) if exact is None else exact)
    if (roots != 1).any():
        target /= scales
        weights *= np.outer(squares, squares)
    bounds = None
    if specification.bounds is not None:
        shift = min_eigenvalue * np.eye(len(target))
        bounds = Bounds(*((bound[block] - shift) / scales for bound in specification.bounds))
    problem = RepairProblem(target, weights, fixed, bounds, row_weights, has_rank_one_weights)
    if problem.has_entry_constraints:
        null_vectors = _find_null_vectors(specification, target, fixed, np.flatnonzero(is_free))
        problem = replace(problem, null_vectors=null_vectors)
    return Standardization(problem, block, scales, roots.max() ** 4 / specification.total_weight)


def _find_free_rows(
    specification: RepairSpecification, diagonal: np.ndarray, min_eigenvalue: float
) -> np.ndarray:
    """Return the mask of the rows that their shifted diagonal does not force to zero."""
    is_fixed = specification.fixed.diagonal()
    if (too_small := np.flatnonzero(is_fixed & (diagonal < 0))).size:
        index = too_small[0]
        raise InputError(
            f"{specification.matrix.describe_entry(index, index)} is "
            f"{specification.target[index, index].real:g}, but a diagonal entry is at least ",
            Parameter("min_eigenvalue", min_eigenvalue),
            "; correct it, lower ",
            Parameter("min_eigenvalue"),
            ", or set ",
            Parameter("keep_diagonal", False),
        )
    is_free = ~is_fixed | (diagonal > 0)
    for index in np.flatnonzero(~is_free):
        nonzero = specification.fixed[index] & (specification.target[index] != 0)
        if specification.bounds is not None:
            nonzero |= (specification.bounds.lower[index] > 0) | (
                specification.bounds.upper[index] < 0
            )
        nonzero[index] = False
        if nonzero.any():
            raise InputError(
                f"{specification.matrix.describe_entry(index, nonzero.argmax())} must be 0, "
                f"because {specification.matrix.describe_entry(index, index)} is fixed at "
                f"{min_eigenvalue:g}; remove the constraint on it"
            )
    return is_free


def _find_null_vectors(
    specification: RepairSpecification, target: np.ndarray, fixed: np.ndarray, indices: np.ndarray
) -> np.ndarray | None:
    """Facial reduction: a null vector of a fixed principal block is one of every solution."""
    rows = fixed & fixed.diagonal() & fixed.diagonal()[:, None]
    blocks = [np.flatnonzero(row) for row in np.unique(rows[rows.sum(axis=1) > 1], axis=0)]
    # A fixed correlation of magnitude one is a singular block. One partner for each row suffices.
    is_perfect = np.triu(rows & (abs(target) > 1 - ROUNDING_ERROR), 1)
    blocks += [np.array([index, row.argmax()]) for index, row in enumerate(is_perfect) if row.any()]
    columns: list[np.ndarray] = []
    for members in blocks:
        if not all(fixed[index, members].all() for index in members):
            continue
        values, vectors = np.linalg.eigh(target[np.ix_(members, members)])
        tolerance = ROUNDING_ERROR * len(members)
        if values[0] < -tolerance:
            labels = format_names(
                [specification.matrix.labels[index] for index in indices[members]]
            )
            raise InputError(
                f"the fixed entries of the rows {labels} have an eigenvalue below ",
                Parameter("min_eigenvalue"),
                "; fix fewer entries, or give them large finite ",
                Parameter("weights"),
            )
        embedded = np.zeros((len(target), (values <= tolerance).sum()), target.dtype)
        embedded[members] = vectors[:, values <= tolerance]
        columns.extend(embedded.T)
    return orth(np.transpose(columns), rcond=1e-8) if columns else None


def _choose_row_scales(target: np.ndarray) -> np.ndarray:
    """Return √diagonal where it is positive. The other rows share a scale, as a trace requires."""
    roots = np.sqrt(target.diagonal().real.clip(0))
    if (is_zero := roots == 0).any():
        implied = (abs(target[is_zero][:, ~is_zero]) / roots[~is_zero]).max(initial=0)
        roots[is_zero] = max(implied, np.sqrt(abs(target[is_zero][:, is_zero]).max())) or 1
    return roots


def _factorize_weights(weights: np.ndarray) -> np.ndarray | None:
    """Return p if the weights equal ppᵀ off the diagonal."""
    if len(weights) < 3 or not weights[0, 1:].all() or not weights[1, 2]:
        return None
    first = np.sqrt(weights[0, 1]) * np.sqrt(weights[0, 2] / weights[1, 2])
    row_weights = np.r_[first, weights[0, 1:] / first]
    errors = np.outer(row_weights, row_weights) - weights
    np.fill_diagonal(errors, 0)
    return row_weights if (abs(errors) <= 1e-12 * weights).all() else None


def _fit_row_weights(weights: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """Return the multiple p of a power of `squares` for which ppᵀ is nearest to the weights."""
    rows, columns = np.nonzero(weights > 0)
    # About 10,000 entries suffice for a first penalty.
    stride = 1 + len(rows) // 10_007
    rows = rows[::stride]
    columns = columns[::stride]
    if not len(rows):
        return 1 / squares
    logs = np.log(weights[rows, columns])
    sums = np.log(squares)[rows] + np.log(squares)[columns]
    centered = sums - sums.mean()
    exponent = np.clip(centered @ logs / (centered @ centered + 1e-300), -1, 0)
    return squares**exponent * np.exp(np.median(logs - exponent * sums) / 2)
