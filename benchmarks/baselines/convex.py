"""Convex regression problems, and the paper's Algorithm 1 and gpfit as baselines."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from benchmarks.baselines import Array
from benchmarks.harness import get_data_path


@dataclass(frozen=True)
class RegressionProblem:
    """Training and test rows. The test rows of a synthetic problem have no noise."""

    X: Array
    y: Array
    X_test: Array
    y_test: Array
    curvature: str = "convex"

    def compute_rmse(self, predict: Callable[[Array], Array]) -> float:
        return float(np.sqrt(np.mean((predict(self.X_test) - self.y_test) ** 2)))


def make_synthetic_problem(truth, draw_rows, n, rng, noise=0.1, n_test=200) -> RegressionProblem:
    X, X_test = draw_rows(n), draw_rows(n_test)
    return RegressionProblem(X, truth(X) + noise * rng.standard_normal(n), X_test, truth(X_test))


def split_train_test(X, y, rng, curvature="convex") -> RegressionProblem:
    X, y = np.asarray(X, float), np.asarray(y, float)
    train, test = np.split(rng.permutation(len(y)), [round(0.8 * len(y))])
    return RegressionProblem(X[train], y[train], X[test], y[test], curvature)


def evaluate_mixed_function(X: Array) -> Array:
    """A cone, an exponential and a quadratic in the first five features; the rest add a ridge."""
    return (
        np.linalg.norm(X[:, :3], axis=1)
        + np.exp(0.7 * X[:, 3] - 0.5 * X[:, 4])
        + 0.5 * (X[:, 0] + X[:, 4]) ** 2
        + 0.3 * np.abs(X[:, 5:].sum(axis=1))
    )


def make_regression_problem(name: str, seed: int = 0) -> RegressionProblem:
    """One draw, or one 80/20 split, of a named problem. The first five are the paper's."""
    rng = np.random.default_rng(seed)

    def make_cube_sampler(d):
        return lambda n: rng.uniform(-1, 1, (n, d))

    match name:
        case "norm":
            return make_synthetic_problem(
                lambda X: np.linalg.norm(X, axis=1), make_cube_sampler(2), 200, rng
            )
        case "exp":
            return make_synthetic_problem(
                lambda X: np.exp(1.1394 * X[:, 0]), lambda n: rng.standard_normal((n, 1)), 200, rng
            )
        case "circuit":
            supply, threshold = rng.uniform(1, 2, 200), rng.uniform(0.2, 0.4, 200)
            power = supply**2 + 30 * supply * np.exp(-(threshold - 0.06 * supply) / 0.039)
            return split_train_test(np.log(np.c_[supply, threshold]), np.log(power), rng)
        case "wages":
            cells = (
                pd.read_csv(get_data_path("wages.csv")).groupby(["experience", "education"]).mean()
            )
            cells = cells.reset_index()
            X = np.c_[cells.experience, 1.2**cells.education]
            return split_train_test(X, cells.wage, rng, "concave")
        case "airfoil":
            rows = pd.read_csv(get_data_path("xfoil.csv")).query("thickness == 0.08")
            return split_train_test(np.log(rows[["reynolds", "lift"]]), np.log(rows.drag), rng)
        case "airfoil_family":
            rows = np.log(pd.read_csv(get_data_path("xfoil.csv")))
            return split_train_test(rows[["reynolds", "thickness", "lift"]], rows.drag, rng)
        case "fuselage":
            rows = np.log(pd.read_csv(get_data_path("fuselage.csv")))
            return split_train_test(rows.filter(like="fineness"), rows.drag_coefficient, rng)
        case "power_plant":
            rows = pd.read_csv(get_data_path("power_plant.csv"))
            return split_train_test(rows.drop(columns="power"), rows.power, rng)
        case "separable":
            return make_synthetic_problem(
                lambda X: np.abs(X).sum(axis=1), make_cube_sampler(5), 2000, rng, n_test=2000
            )
        case "mixed":
            return make_synthetic_problem(
                evaluate_mixed_function, make_cube_sampler(5), 20_000, rng, n_test=5000
            )
        case "million":
            return make_synthetic_problem(
                evaluate_mixed_function, make_cube_sampler(10), 1_000_000, rng, n_test=5000
            )
    raise ValueError(f"unknown problem {name!r}")


HELD_OUT_KINDS = ("correlated", "heavy-tailed", "one feature", "50 features", "noise-free")


def make_held_out_problem(kind: str, n_rows: int) -> RegressionProblem:
    """The 3-norm of three random directions plus a ramp along a fourth; see HELD_OUT_KINDS."""
    rng = np.random.default_rng(len(kind))
    d = {"one feature": 1, "50 features": 50}.get(kind, 6)
    directions = rng.standard_normal((d, 4)) / np.sqrt(d)

    def draw_rows(n):
        if kind == "heavy-tailed":
            return rng.standard_t(4, (n, d)) / 2
        X = rng.uniform(-1, 1, (n, d))
        return 0.1 * X + X[:, :1] if kind == "correlated" else X

    def truth(X):
        projections = X @ directions
        return (
            np.linalg.norm(projections[:, :3], 3, axis=1)
            + np.logaddexp(0, 3 * projections[:, 3]) ** 1.5
        )

    return make_synthetic_problem(truth, draw_rows, n_rows, rng, 0.1 * (kind != "noise-free"), 2000)


def compute_rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(values**2)))


def fit_paper_algorithm(X, y, size, block_size, start_count=50, max_iter=200, seed=0):
    """Algorithm 1 in batched NumPy, best of `start_count`; returns the fitted function.

    Two additions to the paper lower its error: standardized data and a small proximal term.
    """
    center, scale = X.mean(0), X.std(0)
    offset, y_scale = y.mean(), y.std()
    upper = np.triu_indices(block_size)
    multiplicity = np.where(upper[0] == upper[1], 1.0, 2.0)
    shape = (X.shape[1] + 1, size // block_size, len(multiplicity))

    def linearize(theta, points):
        augmented = np.c_[(points - center) / scale, np.ones(len(points))]
        blocks = np.empty((len(points), shape[1], block_size, block_size))
        blocks[..., upper[0], upper[1]] = np.tensordot(augmented, theta.reshape(shape), 1)
        values, vectors = np.linalg.eigh(blocks, UPLO="U")
        rows = np.arange(len(points))
        best = values[..., -1].argmax(axis=1)
        top_vector = vectors[rows, best, :, -1]
        outer = np.zeros((len(points), *shape[1:]))
        outer[rows, best] = top_vector[:, upper[0]] * top_vector[:, upper[1]] * multiplicity
        return (augmented[:, :, None, None] * outer[:, None]).reshape(len(points), -1)

    rng = np.random.default_rng(seed)
    target = (y - offset) / y_scale
    proximal = 1e-3 * np.eye(np.prod(shape))
    best_loss, best_theta = np.inf, None
    for _ in range(start_count):
        theta = rng.standard_normal(np.prod(shape))
        for _ in range(max_iter):
            jacobian = linearize(theta, X)
            residual = target - jacobian @ theta
            if residual @ residual < best_loss:
                best_loss, best_theta = residual @ residual, theta
            step = np.linalg.solve(jacobian.T @ jacobian + proximal, jacobian.T @ residual)
            theta = theta + step
            if np.linalg.norm(step) < 1e-8:
                break
    return lambda points: offset + y_scale * (linearize(best_theta, points) @ best_theta)


def fit_gpfit(problem: RegressionProblem, kind: str, piece_count: int, seed: int = 0):
    """gpfit's "ma", "sma" or "isma" fit on standardized data; returns the fitted function."""
    from gpfit.fit import fit

    sign = 1.0 if problem.curvature == "convex" else -1.0
    center, scale = problem.X.mean(0), problem.X.std(0)
    offset, y_scale = problem.y.mean(), sign * problem.y.std()
    with warnings.catch_warnings(action="ignore"):
        X, y = (problem.X - center) / scale, (problem.y - offset) / y_scale
        model = fit(X.T, y, piece_count, fit_type=kind, seed=seed + 1)
    return lambda X: offset + y_scale * model.evaluate((X - center) / scale, model.params)[0]
