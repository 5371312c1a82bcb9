"""Trace regression: speed against a specialist method, of the losses, and on two threads."""

import warnings
from functools import partial
from statistics import geometric_mean

import numpy as np

import spectraplex as sx
from benchmarks.baselines.trace import fit_known_rank, make_wishart_problem
from benchmarks.harness import Measurement, benchmark, time_call

KNOWN_RANK_CASES = [(50, 1, 600), (50, 5, 1400), (100, 5, 3000), (300, 5, 9000), (1000, 5, 30_000)]


def time_fit(Z, y, repeats, **settings):
    """Return the median seconds and the model. The time includes the identifiability check."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        sx.TraceRegressor(**settings).fit(Z[:200, :5], y[:200])  # loads the kernels
        return time_call(partial(sx.TraceRegressor(**settings).fit, Z, y), repeats)


@benchmark
def psd_known_rank():
    speedups = {"given": [], "auto": []}
    error_ratios = []
    for size, rank, row_count in KNOWN_RANK_CASES:
        Z, y, truth = make_wishart_problem(size, rank, row_count)
        repeats = max(1, 900 // size)
        baseline_seconds, factor = time_call(partial(fit_known_rank, Z, y, rank), repeats)
        for name, max_rank in (("given", rank), ("auto", "auto")):
            seconds, model = time_fit(Z, y, repeats, max_rank=max_rank, n_jobs=1)
            speedups[name].append(baseline_seconds / seconds)
            errors = [np.linalg.norm(m - truth) for m in (model.matrix_, factor @ factor.T)]
            error_ratios.append(errors[0] / errors[1])
    for name, target in (("given", 2), ("auto", 1)):
        pairs = zip(KNOWN_RANK_CASES, speedups[name], strict=True)
        detail = ", ".join(f"{speedup:.2f}× at {case}" for case, speedup in pairs)
        label = f"rank {name}: faster than fit_known_rank"
        yield Measurement(label, geometric_mean(speedups[name]), "×", target, detail=detail)
    yield Measurement("largest error over fit_known_rank's", max(error_ratios), at_most=1.03)


@benchmark
def psd_loss_speed():
    Z, y, truth = make_wishart_problem(100, 5, 3000)
    means = ((Z @ truth) * Z).sum(axis=1)
    rng = np.random.default_rng(1)
    cases = [
        ("huber", "Gaussian noise", y),
        ("huber", "2% outliers", y * np.where(rng.random(len(y)) < 0.02, 10, 1)),
        ("poisson", "counts", rng.poisson(means).astype(float)),
        ("gamma", "gamma noise", means * rng.gamma(10, 0.1, len(y))),
    ]
    for loss, description, targets in cases:
        for max_rank in (None, "auto"):
            squared, _ = time_fit(Z, targets, 5, max_rank=max_rank, n_jobs=1)
            seconds, _ = time_fit(Z, targets, 5, max_rank=max_rank, n_jobs=1, loss=loss)
            label = f"{loss}, {description}, max_rank={max_rank}: time over squared"
            yield Measurement(label, seconds / squared, "×", at_most=3, detail=f"{seconds:.3f} s")


@benchmark
def psd_two_threads():
    for size, max_rank in ((300, None), (500, None), (1000, 5)):
        Z, y, _ = make_wishart_problem(size, 5, 30 * size)
        one, two = (
            time_fit(Z, y, 900 // size or 1, max_rank=max_rank, n_jobs=n)[0] for n in (1, 2)
        )
        label = f"m = {size}, max_rank={max_rank}: two threads over one"
        yield Measurement(label, one / two, "×", 1.6, detail=f"{two:.2f} s")
