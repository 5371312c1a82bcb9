"""Trace regression: speed against SCS and Pymanopt, and time and memory at scale."""

import itertools
import tracemalloc
import warnings
from functools import partial
from statistics import geometric_mean

import numpy as np
from scipy.sparse.linalg import aslinearoperator

import spectraplex as sx
from benchmarks.baselines.trace import (
    FIGURE_1_CASES,
    compute_trace_objective,
    fit_pymanopt,
    fit_scs,
    make_wishart_problem,
)
from benchmarks.harness import Measurement, benchmark, measure_peak_memory, time_call
from benchmarks.psd_peers import solve_with_cvxpy


def fit(X, y, **settings):
    """With the identifiability check, which counts towards the time, but without its warning."""
    with warnings.catch_warnings(action="ignore", category=sx.IdentifiabilityWarning):
        return sx.TraceRegressor(n_jobs=1, **settings).fit(X, y)


def time_warm_call(function, repeats=5):
    function()
    return time_call(function, repeats)


def make_completion_problem(size, rank, fraction, seed=0):
    """Return a low-rank matrix's diagonal and a fraction of its other entries, with noise 0.1."""
    rng = np.random.default_rng(seed)
    factor = rng.standard_normal((size, rank))
    later = [row + 1 + np.flatnonzero(rng.random(size - row - 1) < fraction) for row in range(size)]
    rows = np.r_[:size, np.repeat(range(size), list(map(len, later)))]
    columns = np.concatenate([range(size), *later])
    y = np.einsum("ij,ij->i", factor[rows], factor[columns]) + 0.1 * rng.standard_normal(len(rows))
    return rows, columns, y


@benchmark
def psd_figure_1():
    peers = {"SCS": fit_scs, "Pymanopt": fit_pymanopt}
    for peer in peers.values():
        peer(*make_wishart_problem(4, 1, 30)[:2])
    own_seconds, peer_values, excess = [], {name: [] for name in peers}, []
    for case in FIGURE_1_CASES:
        Z, y, _ = make_wishart_problem(*case)
        seconds, model = time_warm_call(partial(fit, Z, y))
        own_seconds.append(seconds)
        objectives = []
        for name, peer in peers.items():
            seconds, matrix = time_call(partial(peer, Z, y))
            peer_values[name].append(seconds)
            objectives.append(compute_trace_objective(Z, y, matrix))
        excess.append(compute_trace_objective(Z, y, model.matrix_) / min(objectives) - 1)
    for name, target in [("SCS", 250), ("Pymanopt", 50)]:
        peer, own = geometric_mean(peer_values[name]), geometric_mean(own_seconds)
        detail = f"{1e3 * own:.1f} ms against {peer:.2f} s"
        yield Measurement(f"Figure 1: faster than {name}", peer / own, "×", target, detail=detail)
    yield Measurement("Figure 1: objective above the better peer's", max(excess), at_most=1e-6)


@benchmark
def psd_size_100():
    Z, y, _ = make_wishart_problem(100, 5, 3000)
    own, model = time_warm_call(partial(fit, Z, y))
    fit_scs(*make_wishart_problem(4, 1, 30)[:2])
    peer, matrix = time_call(partial(fit_scs, Z, y))
    excess = (
        compute_trace_objective(Z, y, model.matrix_) / compute_trace_objective(Z, y, matrix) - 1
    )
    detail = f"{1e3 * own:.0f} ms against {peer:.1f} s; objective {excess:+.0e}"
    yield Measurement("wishart(100, 5, 3000): faster than SCS", peer / own, "×", 400, detail=detail)


def compare_with_scs(label, target, design, X, y, **settings):
    """Time both, and compare the objectives of feasible matrices."""
    own, model = time_warm_call(partial(fit, design, y, **settings))
    peer, (matrix, _) = time_call(partial(solve_with_cvxpy, X, y, **settings))
    values, vectors = np.linalg.eigh(matrix)
    if model.psd:
        values = values.clip(model.floor)
    if model.trace:
        values *= model.trace / values.sum()
    residual = y - design.apply((vectors * values) @ vectors.T)
    peer_objective = np.mean(residual**2) / 2 + model.alpha * abs(values).sum()
    excess = model.report_.objective / peer_objective - 1
    detail = f"{1e3 * own:.1f} ms against {peer:.2f} s; objective {excess:+.0e}"
    # A faster fit to a worse objective does not count.
    speedup = peer / own * (excess <= 1e-6)
    return Measurement(f"{label}: faster than SCS", speedup, "×", target, detail=detail)


@benchmark
def psd_variants():
    # The middle of the paper's range of n, with its recommended penalty and budget.
    size, n, rng = 50, 1000, np.random.default_rng(1)
    alpha, budget = 0.1 * np.sqrt(size / n), n * 0.1 * np.sqrt(2 / np.pi)
    Z, y, truth = make_wishart_problem(size, 5, n)
    design, X = sx.designs.RankOne(Z), Z[:, :, None] * Z[:, None]
    solve_with_cvxpy(X[:30, :4, :4], y[:30])
    yield compare_with_scs("equation (11)", 100, design, X, y, alpha=alpha)
    yield compare_with_scs("fixed trace", 100, design, X, y, trace=np.trace(truth))
    yield compare_with_scs("floor", 100, design, X, y + design.apply(np.eye(size)), floor=1.0)
    yield compare_with_scs("equation (10)", 20, design, X, y, alpha=alpha, psd=False)

    own, model = time_warm_call(partial(sx.MinimumTraceRegressor(budget=budget).fit, Z, y), 3)
    peer, (matrix, trace) = time_call(partial(solve_with_cvxpy, X, y, budget=budget))
    overrun = abs(y - design.apply(matrix)).sum() / budget - 1
    excess = model.report_.objective / trace - 1
    detail = f"{1e3 * own:.0f} ms against {peer:.1f} s; trace {excess:+.0e}"
    detail += f", with SCS's residuals {overrun:+.0e} off the budget"
    yield Measurement("equation (16): faster than SCS", peer / own, "×", 20, detail=detail)

    groups, noise = rng.standard_normal((n, 5, size)), 0.1 * rng.standard_normal(n)
    design, X = sx.designs.LowRank(groups), groups.swapaxes(1, 2) @ groups / 5
    yield compare_with_scs("LowRank, q = 5", 100, design, X, design.apply(truth) + noise)
    X = rng.standard_normal((n, size, size))
    X = (X + X.swapaxes(1, 2)) / 2
    design = sx.designs.Dense(X)
    yield compare_with_scs("dense Gaussian design", 20, design, X, design.apply(truth) + noise)
    rows, columns, y = make_completion_problem(200, 5, 0.2)
    design = sx.designs.Entries(rows, columns, 200)
    yield compare_with_scs("m = 200, 20% of the entries", 50, design, (rows, columns), y)


@benchmark
def psd_size_1000():
    fit(*make_wishart_problem(4, 1, 30)[:2])
    Z, y, _ = make_wishart_problem(1000, 5, 30_000)
    V, W = np.ones((1000, 100)), np.ones((30_000, 100))
    pair, _ = time_warm_call(lambda: (Z @ V, Z.T @ W), 3)
    seconds, model = time_call(partial(fit, Z, y))
    report = model.report_
    detail = f"{seconds:.1f} s, {report.n_iter} iterations, rank {report.rank}"
    label = "wishart(1000, 5, 30000)"
    yield Measurement(f"{label}: pairs of products", seconds / pair, at_most=600, detail=detail)
    yield Measurement(f"{label}: certified", report.converged and report.proven, at_least=1)
    before, peak = measure_peak_memory(
        "from benchmarks.bench_psd import *; fit(*make_wishart_problem(4, 1, 30)[:2])\n"
        "Z, y, _ = make_wishart_problem(1000, 5, 30_000)",
        "fit(Z, y)",
    )
    yield Measurement(f"{label}: memory beyond Z, over Z's", (peak - before) / Z.nbytes, at_most=2)


@benchmark
def psd_completion_5000():
    seconds, (_, peak) = time_call(
        lambda: measure_peak_memory(
            "from benchmarks.bench_psd import *\n"
            "rows, columns, y = make_completion_problem(5000, 10, 0.02)",
            "assert fit(sx.designs.Entries(rows, columns, 5000), y).report_.converged",
        )
    )
    label, detail = "m = 5,000, 2% of the entries: peak memory", f"converged in {seconds:.0f} s"
    yield Measurement(label, peak / 1e9, " GB", at_most=1, detail=detail)


def make_scaled_problem(kind, row_multiple):
    """A design with a multiple of its base number of rows, and its measurements."""
    rng, size = np.random.default_rng(0), {"Entries": 200, "Pauli": 256}.get(kind, 32)
    n = row_multiple * {"Dense": 2000, "Entries": 50_000, "Pauli": 6000}.get(kind, 10_000)
    if kind == "Entries":
        arguments = (*np.hstack([[range(size)] * 2, rng.integers(size, size=(2, n))]), size)
    elif kind == "Pauli":
        strings = list(map("".join, itertools.product("IXYZ", repeat=8)))
        arguments = (strings[:1] + list(rng.permutation(strings[1:])[:n]),)
    else:
        middle = {"LowRank": (3,), "Dense": (size,)}.get(kind, ())
        rows = rng.standard_normal((n, *middle, size))
        arguments = (aslinearoperator(rows) if kind == "Operator" else rows,)
    design, factor = getattr(sx.designs, kind)(*arguments), rng.standard_normal((size, 3))
    return design, design.apply(factor @ factor.T) + 0.1 * rng.standard_normal(len(design))


@benchmark
def psd_ten_times_the_rows():
    for kind in ("RankOne", "LowRank", "Dense", "Entries", "Pauli", "Operator"):
        seconds, peaks = [], []
        for row_multiple in (1, 10):
            function = partial(fit, *make_scaled_problem(kind, row_multiple))
            if row_multiple == 1:
                function()
            tracemalloc.start()
            function()
            peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
            seconds.append(time_call(function)[0])
        detail = f"{seconds[0]:.2f} s to {seconds[1]:.2f} s"
        label = f"{kind}, ten times the rows"
        yield Measurement(f"{label}: time", seconds[1] / seconds[0], "×", at_most=12, detail=detail)
        detail = f"{peaks[0] / 1e6:.0f} MB to {peaks[1] / 1e6:.0f} MB"
        yield Measurement(f"{label}: memory", peaks[1] / peaks[0], "×", at_most=12, detail=detail)


@benchmark
def psd_cluster():
    import dask.array as da
    from distributed import Client, LocalCluster

    Z, y, _ = make_wishart_problem(500, 5, 100_000)
    fit(*make_wishart_problem(4, 1, 30)[:2])
    local, expected = time_call(lambda: sx.TraceRegressor(n_jobs=2).fit(Z, y))
    settings = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=2, **settings) as cluster, Client(cluster) as client:
        small, targets, _ = make_wishart_problem(4, 1, 60)
        fit(da.from_array(small, (10, 4)), targets)
        halves = client.scatter(np.split(Z, 2), hash=False)
        lazy = da.concatenate([da.from_delayed(half, (50_000, 500), float) for half in halves])
        seconds, model = time_call(partial(fit, lazy, y))
    excess = model.report_.objective / expected.report_.objective - 1
    detail = f"{seconds:.1f} s against {local:.1f} s on two threads; objective {excess:+.0e}"
    label = "wishart(500, 5, 100000), two workers: time over in-memory"
    yield Measurement(label, seconds / local, "×", at_most=2, detail=detail)
