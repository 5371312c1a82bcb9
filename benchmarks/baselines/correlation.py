"""Invalid correlation matrices, and Newton's method for the nearest valid one."""

import numpy as np
import pandas as pd
from scipy.sparse.linalg import LinearOperator, cg

from benchmarks.baselines import Array
from benchmarks.harness import get_data_path


def make_invalid_correlation(kind: str, size: int, seed=0) -> Array:
    rng = np.random.default_rng(seed)
    match kind:
        case "uniform":
            upper = np.triu(rng.uniform(-1, 1, (size, size)), 1)
            return upper + upper.T + np.eye(size)
        case "pairwise":
            returns = 0.4 * rng.standard_normal((250, 5)) @ rng.standard_normal((5, size))
            returns += rng.standard_normal(returns.shape)
            return pd.DataFrame(returns).mask(rng.random(returns.shape) < 0.2).corr().to_numpy()
        case "banks":
            matrix = np.load(get_data_path("invalid_correlation_banks.npz"))["bccd16"]
            index = rng.permutation(len(matrix))[:size]
            return matrix[np.ix_(index, index)].astype(float)
    raise ValueError(f"unknown kind {kind!r}")


def repair_by_newton(matrix: Array, tol=1e-8) -> Array:
    """Return the nearest correlation matrix by Qi and Sun's dual semismooth Newton method."""
    size = len(matrix)

    def evaluate_dual(multipliers):
        values, vectors = np.linalg.eigh(matrix + np.diag(multipliers))
        clipped = values.clip(0)
        return values, vectors, clipped @ clipped / 2 - multipliers.sum(), vectors**2 @ clipped - 1

    multipliers = 1 - matrix.diagonal()
    values, vectors, objective, gradient = evaluate_dual(multipliers)
    while (gradient_norm := np.linalg.norm(gradient)) > tol * size**0.5:
        N, P = vectors[:, values <= 0], vectors[:, values > 0]
        ratios = values[values > 0, None] / (values[values > 0, None] - values[values <= 0])
        dense_part = (P @ P.T) ** 2 + 1e-10 * np.eye(size)
        diagonal = np.maximum(dense_part.diagonal() + 2 * np.vecdot(P**2 @ ratios, N**2), 1e-8)
        hessian = LinearOperator(
            (size, size),
            lambda h: dense_part @ h + 2 * np.vecdot(P @ (ratios * ((P.T * h) @ N)), N),
        )
        preconditioner = LinearOperator((size, size), lambda h: h / diagonal)
        step = cg(hessian, -gradient, rtol=min(1e-2, gradient_norm), M=preconditioner)[0]
        threshold = objective + 1e-13 * abs(objective)
        while (trial := evaluate_dual(multipliers + step))[2] > threshold + 1e-4 * gradient @ step:
            step /= 2
        multipliers = multipliers + step
        values, vectors, objective, gradient = trial
    factor = vectors * np.sqrt(values.clip(0))
    factor /= np.linalg.norm(factor, axis=1, keepdims=True)
    return factor @ factor.T
