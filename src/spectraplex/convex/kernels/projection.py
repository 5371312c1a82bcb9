"""Projection onto the slope limits, and the penalty that models it within a step.

Feature j's greatest slope is the sum over the terms of λmax(Aⱼ), and its least that of λmin(Aⱼ).
A row of `limits` is (j, sign, limit), and requires Σ λmax(sign · Aⱼ) ≤ limit. Where a feature has
two rows, they are adjacent.
"""

import math

import numpy as np

from spectraplex.backends.jit import kernel, subroutine
from spectraplex.convex.kernels.normal_equations import ParameterLayout

MAX_SWEEPS = 30
# Jacobi's method stops when each squared off-diagonal entry is below this fraction of ‖A‖².
JACOBI_RTOL = 1e-30


@subroutine
def diagonalize(matrix: np.ndarray, vectors: np.ndarray) -> None:
    """Jacobi's rotations, in place, with eigenvectors in rows. A call to LAPACK costs more."""
    size, total = len(matrix), 0.0
    for i in range(size):
        for j in range(size):
            vectors[i, j] = i == j
            total += matrix[i, j] * matrix[i, j]
    for _ in range(MAX_SWEEPS):
        rotated = False
        for i in range(size):
            for j in range(i):
                if matrix[i, j] * matrix[i, j] <= JACOBI_RTOL * total:
                    continue
                rotated = True
                ratio = (matrix[j, j] - matrix[i, i]) / (2 * matrix[i, j])
                tangent = math.copysign(1.0, ratio) / (abs(ratio) + math.sqrt(1 + ratio * ratio))
                c = 1 / math.sqrt(1 + tangent * tangent)
                s = c * tangent
                for n in range(size):
                    a, b = matrix[i, n], matrix[j, n]
                    matrix[i, n], matrix[j, n] = c * a - s * b, s * a + c * b
                    a, b = vectors[i, n], vectors[j, n]
                    vectors[i, n], vectors[j, n] = c * a - s * b, s * a + c * b
                for n in range(size):
                    a, b = matrix[n, i], matrix[n, j]
                    matrix[n, i], matrix[n, j] = c * a - s * b, s * a + c * b
        if not rotated:
            return


@subroutine
def compute_spectra(
    parameters: np.ndarray, layout: ParameterLayout, feature: int, sign: float
) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues (terms, size) of sign · Aⱼ, and its eigenvectors (all blocks, k, k)."""
    structure, k = layout.structure, layout.structure.block_size
    values = np.empty((structure.n_terms, structure.n_blocks * k))
    vectors, matrix = np.empty((structure.n_terms * structure.n_blocks, k, k)), np.empty((k, k))
    p = feature
    for block in range(len(vectors)):
        for i in range(k):
            for j in range(i + 1):
                matrix[i, j] = matrix[j, i] = sign * parameters[p]
                p += layout.column_count
        diagonalize(matrix, vectors[block])
        for i in range(k):
            values[block // structure.n_blocks, block % structure.n_blocks * k + i] = matrix[i, i]
    return values, vectors


@subroutine
def compute_excess(values: np.ndarray, limit: float) -> np.ndarray:
    """Return the least-norm reductions of the eigenvalues for which Σ λmax equals `limit`.

    Each term's spectrum is clipped at a threshold, so that every term loses the same total mass.
    """
    n_terms, size = values.shape
    excess, thresholds, mass = np.empty((n_terms, size)), np.empty(n_terms), 0.0
    for _ in range(n_terms * size + 1):
        # Newton's method on the sum of the thresholds, which is convex and piecewise linear.
        violation, slope = -limit, 0.0
        for term in range(n_terms):
            threshold, count = -np.inf, size + 1
            while True:
                total, above_count = 0.0, 0
                for i in range(size):
                    if values[term, i] >= threshold:
                        total, above_count = total + values[term, i], above_count + 1
                if above_count >= count or above_count == 0:
                    break
                threshold, count = (total - mass) / above_count, above_count
            thresholds[term] = threshold
            violation, slope = violation + threshold, slope + 1 / count
        if violation <= 1e-15 * (abs(limit) + mass):
            break
        mass += violation / slope
    for term in range(n_terms):
        for i in range(size):
            excess[term, i] = max(values[term, i] - thresholds[term], 0.0) if mass > 0 else 0.0
    return excess


@subroutine
def add_outer(
    target: np.ndarray, start: int, step: int, factor: float, u: np.ndarray, v: np.ndarray
) -> None:
    """Add factor · (uvᵀ + vuᵀ)/2 to the lower triangle at target[start::step]."""
    for i in range(len(u)):
        for j in range(i + 1):
            target[start] += 0.5 * factor * (u[i] * v[j] + u[j] * v[i])
            start += step


@subroutine
def apply_slope_limits(parameters: np.ndarray, layout: ParameterLayout, limits: np.ndarray) -> None:
    """Move the parameters, in place, to the nearest that meet each limit in turn."""
    k = layout.structure.block_size
    for row in range(len(limits)):
        feature, sign = int(limits[row, 0]), limits[row, 1]
        values, vectors = compute_spectra(parameters, layout, feature, sign)
        excess = compute_excess(values, limits[row, 2])
        if row > 0 and limits[row - 1, 0] == feature:
            restore_lower_limit(values, excess, limits[row, 2], -limits[row - 1, 2])
        for block in range(len(vectors)):
            start = block * k * (k + 1) // 2 * layout.column_count + feature
            for i in range(k):
                reduction, u = excess.reshape(-1)[block * k + i], vectors[block, i]
                add_outer(parameters, start, layout.column_count, -sign * reduction, u, u)


@subroutine
def restore_lower_limit(
    values: np.ndarray, excess: np.ndarray, limit: float, lower_limit: float
) -> None:
    """If clipping takes Σ λmin below `lower_limit`, raise and contract each term's spectrum."""
    n_terms, size = values.shape
    minima, minima_sum, maxima_sum = np.empty(n_terms), 0.0, 0.0
    for term in range(n_terms):
        minimum, maximum = np.inf, -np.inf
        for i in range(size):
            minimum = min(minimum, values[term, i] - excess[term, i])
            maximum = max(maximum, values[term, i] - excess[term, i])
        minima[term], minima_sum, maxima_sum = minimum, minima_sum + minimum, maxima_sum + maximum
    if minima_sum < lower_limit:
        contraction = (limit - lower_limit) / max(
            maxima_sum - minima_sum, limit - lower_limit, 1e-300
        )
        for term in range(n_terms):
            for i in range(size):
                height = (values[term, i] - excess[term, i] - minima[term]) * contraction
                excess[term, i] = (
                    values[term, i] - minima[term] - height - (lower_limit - minima_sum) / n_terms
                )


@subroutine
def add_limit_penalty(
    anchor: np.ndarray,
    point: np.ndarray,
    layout: ParameterLayout,
    limits: np.ndarray,
    penalty_weight: float,
    system: np.ndarray,
    gradient: np.ndarray,
) -> None:
    """Add to a step's equations the model, made at `anchor`, of penalty_weight · distance²/2.

    The distance is to the parameters that meet a limit, and the step starts from `point`.
    """
    structure = layout.structure
    column_count = layout.column_count
    k = structure.block_size
    per_block = k * (k + 1) // 2
    per_term = structure.n_blocks * per_block
    direction = np.zeros(structure.n_terms * per_term)
    for row in range(len(limits)):
        feature, sign = int(limits[row, 0]), limits[row, 1]
        values, vectors = compute_spectra(anchor, layout, feature, sign)
        excess = compute_excess(values, limits[row, 2])
        equations = (system, gradient, point, anchor, layout.multiplicity, feature, column_count)
        thresholds, slope = np.zeros(len(direction)), 0.0
        for term in range(structure.n_terms):
            count = 0
            for i in range(values.shape[1]):
                count += excess[term, i] > 0
            for i in range(values.shape[1]):
                if excess[term, i] == 0:
                    continue
                block, block_start = term * structure.n_blocks + i // k, i - i % k
                start, u = block * per_block, vectors[block, i % k]
                add_outer(thresholds, start, np.int64(1), 1 / count, u, u)
                # A clipped eigenvalue has unit curvature. A rotation of its eigenvector has the
                # divided difference of the excess across the eigengap.
                for j in range(block_start, block_start + k):
                    if excess[term, j] > 0 and j > i:
                        continue
                    fraction = 1.0
                    if excess[term, j] == 0:
                        fraction = excess[term, i] / max(values[term, i] - values[term, j], 1e-300)
                    for entry in range(start, start + per_block):
                        direction[entry] = 0.0
                    add_outer(
                        direction, start, np.int64(1), 1.0, u, vectors[block, j - block_start]
                    )
                    linear_weight = penalty_weight * sign * excess[term, i] if i == j else 0.0
                    weight = penalty_weight * fraction * (1.0 if i == j else 2.0)
                    add_square(
                        equations, direction, start, start + per_block, weight, linear_weight
                    )
            # A term's threshold is free, subject to the sum of the thresholds.
            if count > 0:
                slope += 1 / count
                first = term * per_term
                add_square(
                    equations, thresholds, first, first + per_term, -penalty_weight * count, 0.0
                )
        if slope > 0:
            add_square(
                equations, thresholds, np.int64(0), len(thresholds), penalty_weight / slope, 0.0
            )


@subroutine
def add_square(
    equations: tuple,
    direction: np.ndarray,
    start: int,
    stop: int,
    weight: float,
    linear_weight: float,
) -> None:
    """Add weight · t²/2 + linear_weight · t, where t is ⟨direction, Aⱼ - Aⱼ at the anchor⟩."""
    system, gradient, point, anchor, multiplicity, feature, column_count = equations
    for entry in range(start, stop):
        p = entry * column_count + feature
        linear_weight += weight * direction[entry] * multiplicity[p] * (point[p] - anchor[p])
    for entry in range(start, stop):
        p = entry * column_count + feature
        component = direction[entry] * multiplicity[p]
        gradient[p] += linear_weight * component
        for other in range(start, stop):
            q = other * column_count + feature
            system[p, q] += weight * component * direction[other] * multiplicity[q]


project_slopes = kernel(apply_slope_limits)
