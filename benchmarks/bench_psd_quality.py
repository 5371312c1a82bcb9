"""Trace regression: accuracy on real data, and how well the identifiability check tells."""

import warnings

import numpy as np

import spectraplex as sx
from benchmarks.baselines.trace import make_wishart_problem
from benchmarks.harness import Measurement, benchmark, get_data_path, time_call


def compute_relative_error(matrix, truth):
    return np.linalg.norm(matrix - truth) / np.linalg.norm(truth)


def sweep_phase_transition(size, ranks, steps):
    """The error and the flag of fits with 1 to 2.6 rows per degree of freedom, noisy and not."""
    errors, flags = [], []
    for rank in ranks:
        dimension = size * rank - rank * (rank - 1) // 2
        for seed, n in enumerate(np.linspace(dimension, 2.6 * dimension, steps).astype(int)):
            for noise in (0.0, 0.1):
                Z, y, truth = make_wishart_problem(size, rank, n, seed, noise)
                with warnings.catch_warnings(action="ignore", category=sx.IdentifiabilityWarning):
                    fit = sx.TraceRegressor(n_jobs=1).fit(Z, y)
                errors.append(compute_relative_error(fit.matrix_, truth))
                flags.append(not fit.report_.identified)
    return np.array(errors), np.array(flags)


@benchmark
def psd_identifiability():
    errors, flags = sweep_phase_transition(size=50, ranks=(1, 2, 5, 10), steps=16)
    for label, mask, target in [
        ("fits with error over 5% that are flagged", errors > 0.05, {"at_least": 95}),
        ("fits with error under 2% that are flagged", errors < 0.02, {"at_most": 5}),
    ]:
        detail = f"{flags[mask].sum()} of {mask.sum()}"
        yield Measurement(label, 100 * flags[mask].mean(), "%", **target, detail=detail)


@benchmark
def psd_faces():
    truth = np.cov(np.load(get_data_path("cbcl_faces.npz"))["images"].T)
    Z = np.random.default_rng(0).standard_normal((36_100, len(truth)))
    y = ((Z @ truth) * Z).sum(axis=1)
    seconds, fit = time_call(lambda: sx.TraceRegressor(n_jobs=1).fit(Z, y))
    error, detail = compute_relative_error(fit.matrix_, truth), f"{seconds:.0f} s, rank {fit.rank_}"
    yield Measurement("CBCL covariance, n = 36,100: error", error, at_most=0.015, detail=detail)
    yield Measurement("CBCL covariance: identified", fit.report_.identified, at_least=1)
