"""Covariance sketches."""

import warnings
from functools import partial

import numpy as np

import spectraplex as sx
from benchmarks.baselines.trace import sketch_by_nystrom
from benchmarks.harness import Measurement, benchmark, get_data_path, time_call


def compute_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def recover_quietly(sketch):
    with warnings.catch_warnings(action="ignore", category=sx.IdentifiabilityWarning):
        return sketch.recover()


@benchmark
def sketch_accuracy():
    """Mean errors over ten seeds, with the same number of stored values."""
    prices = np.load(get_data_path("stock_prices.npz"))["prices"].astype(float)
    returns = np.diff(np.log(prices), axis=0).clip(-0.2, 0.2)
    faces = np.load(get_data_path("cbcl_faces.npz"))["images"]
    for name, rows, probe_count in [
        ("150 stocks", returns[:, :150], 10),
        ("452 stocks", returns, 40),
        ("CBCL faces", faces, 20),
        ("CBCL faces", faces, 100),
    ]:
        expected = np.cov(rows.T)
        count = probe_count * len(expected)
        errors = [
            [
                compute_error(
                    recover_quietly(sx.CovarianceSketch(count, random_state=seed).fit(rows)).matrix,
                    expected,
                ),
                compute_error(sketch_by_nystrom(expected, count, seed), expected),
            ]
            for seed in range(10)
        ]
        actual, baseline = np.mean(errors, axis=0)
        detail = (
            f"{actual:.3g}, {baseline:.3g}; worst seed {np.divide(*np.transpose(errors)).max():.2f}"
        )
        yield Measurement(
            f"{name}, n = {count:,}: error over Nyström's",
            actual / baseline,
            at_most=1,
            detail=detail,
        )


@benchmark
def sketch_quadratic():
    rows = np.load(get_data_path("cbcl_faces.npz"))["images"]
    fit_seconds, sketch = time_call(
        partial(sx.CovarianceSketch(36_100, method="quadratic").fit, rows)
    )
    seconds, result = time_call(partial(recover_quietly, sketch))
    error = compute_error(result.matrix, np.cov(rows.T))
    detail = f"{fit_seconds:.2f} s to sketch, {seconds:.0f} s to recover"
    yield Measurement("CBCL faces, n = 36,100: relative error", error, at_most=0.015, detail=detail)


@benchmark
def sketch_sizes():
    """Heavy-tailed rows of rank 5 in mixed units, with 15 probes."""
    for row_count, size in [
        (100, 300),
        (10_000, 300),
        (100_000, 300),
        (10_000, 3000),
        (1000, 30_000),
    ]:
        rng = np.random.default_rng(size)
        loadings = rng.standard_normal((5, size)) * rng.lognormal(0, 2, size)
        rows = rng.standard_t(4, (row_count, 5)) @ loadings
        seconds, sketch = time_call(partial(sx.CovarianceSketch(15 * size, n_jobs=1).fit, rows), 3)
        detail = f"{time_call(sketch.recover, 3)[0]:.2g} s to recover"
        if size <= 3000:
            detail += f"; {seconds / time_call(partial(np.cov, rows.T))[0]:.2g} × np.cov"
        yield Measurement(f"fit, {row_count:,} × {size:,}", seconds, " s", detail=detail)
