"""The estimators of trace regression in CVXPY, as peers in benchmarks and references in tests."""

import numpy as np


def measure_variable(X, matrix):
    """X(matrix) for a CVXPY variable, with each pair of mirrored entries read once.

    X is an (n, m, m) array of Hermitian matrices, or the rows and columns of single entries.
    """
    import cvxpy as cp

    if isinstance(X, tuple):
        return matrix[X]
    rows, columns = np.triu_indices(X.shape[1])
    packed = X[:, rows, columns] * np.where(rows == columns, 1.0, 2.0)
    upper = matrix[rows, columns]
    if np.iscomplexobj(X):
        return packed.real @ cp.real(upper) + packed.imag @ cp.imag(upper)
    return packed @ upper


def solve_with_cvxpy(
    X,
    y,
    *,
    loss="squared",
    threshold=None,
    equalities=None,
    alpha=0.0,
    psd=True,
    trace=None,
    floor=0.0,
    budget=None,
    weights=None,
    solver="SCS",
    **options,
):
    """Solve an estimator's convex problem, and return the matrix and the optimal value."""
    import cvxpy as cp

    size = 1 + max(map(np.max, X)) if isinstance(X, tuple) else X.shape[1]
    is_complex = not isinstance(X, tuple) and np.iscomplexobj(X)
    constraints = []

    def variable(cone=True):
        if not is_complex:
            return cp.Variable((size, size), **{"PSD" if cone else "symmetric": True})
        part = cp.Variable((size, size), hermitian=True)
        constraints.extend([part >> 0] * cone)
        return part

    def total(part):
        return cp.real(cp.trace(part)) if is_complex else cp.trace(part)

    matrix = variable(psd)
    norm = total(matrix)
    if alpha and not psd:
        # Two m × m cones, and the design read once; normNuc would take one cone of 2m × 2m.
        negative = variable()
        constraints.append(matrix + negative >> 0)
        norm += 2 * total(negative)
    if floor == "diagonal":
        matrix = matrix + cp.diag(cp.Variable(size, nonneg=True))
    else:
        matrix = matrix + (cp.Variable(nonneg=True) if floor == "fit" else floor) * np.eye(size)
    weights = np.ones(len(y)) if weights is None else weights
    residual = measure_variable(X, matrix) - y
    if equalities is not None:
        constraints.append(
            measure_variable(equalities[0] + 0j if is_complex else equalities[0], matrix)
            == equalities[1]
        )
    if trace is not None:
        constraints.append(total(matrix) == trace)
    if loss != "squared":
        terms = cp.huber(residual, threshold) / 2 if loss == "huber" else cp.kl_div(y, residual + y)
        objective = weights @ terms / weights.sum() + alpha * norm
    elif budget is None:
        scaled = cp.multiply(np.sqrt(weights / weights.sum()), residual)
        objective = cp.sum_squares(scaled) / 2 + alpha * norm
    else:
        objective = norm
        constraints.append(cp.norm1(cp.multiply(weights, residual)) <= budget)
    problem = cp.Problem(cp.Minimize(objective), constraints)
    problem.solve(solver=solver, **options)
    return matrix.value, problem.value
