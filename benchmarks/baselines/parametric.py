"""Functions that are convex in the variables and arbitrary in the parameters."""

import numpy as np

from benchmarks.baselines.convex import RegressionProblem

# Test RMSE and CPU seconds of lpcf 0.1.1 at seed 0, with widths=[5, 5], widths_psi=[10] and
# activation="logistic", best of 2 starts (its default is 10). lpcf needs Python 3.12 or older.
LPCF_RESULTS = {"battery": (0.00767, 40), "quadratic_form": (0.0842, 41), "tracking": (0.0668, 38)}


def make_parametric_problem(name: str, seed=0) -> tuple[RegressionProblem, list[int]]:
    """Return 5,000 standardized rows, and the indices of the columns that are parameters."""
    rng, n = np.random.default_rng(seed), 10_000
    match name:
        case "battery":  # the ageing model in Schaller, Bemporad and Boyd (2025)
            charge, rate = rng.uniform(0.2, 0.8, n), rng.uniform(0, 30, n)
            throughput, kelvin = rng.uniform(1, 50, n), rng.uniform(283.15, 323.15, n)
            y = throughput**-0.4 * rate * (28.966 * charge + 74.112)
            y *= np.exp((152.5 * rate - 31_500) / (8.3145 * kelvin))
            variables, parameters = np.c_[charge, rate], np.c_[throughput, kelvin]
        case "quadratic_form":
            factors, variables = rng.uniform(-1, 1, (n, 3, 3)), rng.uniform(-1, 1, (n, 3))
            matrices = factors @ factors.mT
            parameters = matrices[:, *np.triu_indices(3)]
            y = np.einsum("ni,nij,nj->n", variables, matrices, variables)
        case "tracking":
            variables, parameters = rng.uniform(-1, 1, (n, 2)), rng.uniform(0, 1, (n, 2))
            angle, gain = 2 * np.pi * parameters[:, 0], parameters[:, 1]
            offsets = variables - 0.6 * np.c_[np.cos(angle), np.sin(angle)]
            y = (1 + gain) * np.sqrt(0.05 + (offsets**2).sum(axis=1))
            y += np.sin(3 * gain) * variables[:, 0]
        case _:
            raise ValueError(f"unknown problem {name!r}")
    X = np.c_[variables, parameters]
    X, y = (X - X.mean(axis=0)) / X.std(axis=0), (y - y.mean()) / y.std()
    problem = RegressionProblem(X[:5000], y[:5000], X[5000:], y[5000:])
    return problem, list(range(variables.shape[1], X.shape[1]))
