"""Correlation repair and completion."""

import warnings
from functools import partial

import numpy as np

import spectraplex as sx
from benchmarks.baselines.correlation import make_invalid_correlation, repair_by_newton
from benchmarks.harness import Measurement, benchmark, get_data_path, time_call, time_interleaved

KINDS = ("uniform", "pairwise", "banks")


def compare_with_newton(size, repeats):
    for kind in KINDS:
        matrix = make_invalid_correlation(kind, size)
        results = {}
        seconds, baseline_seconds = time_interleaved(
            lambda: results.update(actual=sx.complete_psd(matrix)),
            lambda: results.update(expected=repair_by_newton(matrix)),
            repeats=repeats,
        )
        excess = results["actual"].distance / np.linalg.norm(results["expected"] - matrix) - 1
        label = f"{kind}, m = {size:,}"
        detail = f"{seconds:.3g} s, {baseline_seconds:.3g} s"
        yield Measurement(
            f"{label}: speed over Newton", baseline_seconds / seconds, "×", 2, detail=detail
        )
        yield Measurement(f"{label}: relative excess distance", excess, at_most=1e-6)


@benchmark
def completion_newton():
    yield from compare_with_newton(200, 7)
    yield from compare_with_newton(600, 3)


@benchmark
def completion_newton_large():
    yield from compare_with_newton(2000, 1)


def draw_symmetric(rng, size):
    upper = np.triu(rng.uniform(-1, 1, (size, size)), 1)
    return upper + upper.T


def shrink_to_definite(matrix, mask):
    """Shrink the blocks in `mask` towards the identity, if an eigenvalue is below 0.1."""
    blocks = np.where(mask, matrix, np.eye(len(matrix)))
    ratio = min(1, 0.9 / (1 - np.linalg.eigvalsh(blocks)[0]))
    return ratio * blocks + (1 - ratio) * np.eye(len(matrix))


def make_variants(matrix, rng):
    """Yield a label, a matrix and parameters. A stress replaces two blocks with unrelated ones."""
    size = len(matrix)
    yield "weights 0.1 to 10", matrix, {"weights": 10 ** draw_symmetric(rng, size)}
    blocks = np.arange(size) // (size // 10)
    fixed = (blocks[:, None] == blocks) & (blocks < 2)
    valid = np.corrcoef(rng.standard_normal((size, size // 3)))
    yield (
        "fixed blocks",
        np.where(fixed, shrink_to_definite(matrix, fixed), matrix),
        {"fixed": fixed},
    )
    yield "fixed stress", np.where(fixed, valid, matrix), {"fixed": fixed}
    yield "5% missing", np.where(draw_symmetric(rng, size) > 0.9, np.nan, matrix), {}


@benchmark
def completion_variants():
    for size, repeats in [(200, 3), (600, 1)]:
        for kind in KINDS:
            matrix = make_invalid_correlation(kind, size)
            plain_seconds, _ = time_call(partial(sx.complete_psd, matrix), 5)
            for name, given, parameters in make_variants(matrix, np.random.default_rng(0)):
                with warnings.catch_warnings(action="ignore", category=sx.IdentifiabilityWarning):
                    seconds, result = time_call(
                        partial(sx.complete_psd, given, **parameters), repeats
                    )
                label = f"{kind}, m = {size}, {name}: time over plain"
                detail = f"{seconds:.3g} s, {result.report.n_iter} iterations"
                yield Measurement(label, seconds / plain_seconds, "×", at_most=10, detail=detail)


@benchmark
def completion_banks():
    matrix = np.load(get_data_path("invalid_correlation_banks.npz"))["bccd16"]
    seconds, result = time_call(partial(sx.complete_psd, matrix))
    error = abs(result.distance / 29.056313 - 1)
    detail = f"{seconds:.1f} s, {result.report.n_iter} iterations"
    yield Measurement(
        "3,250 banks: relative error of the distance", error, at_most=1e-7, detail=detail
    )


@benchmark
def completion_sizes():
    """Heavy-tailed data with a common factor, timed in eigendecompositions of the same size."""
    for size in (20, 200, 640):
        rng = np.random.default_rng(size)
        rows = rng.standard_t(4, (2 * size, size)) + rng.standard_normal((2 * size, 1))
        matrix = np.corrcoef(rows.T)
        altered = draw_symmetric(rng, size) > 0.4
        indefinite = np.where(altered, -0.2, matrix)
        low_rank = np.where(draw_symmetric(rng, size) > 0.01, np.nan, rows[:3].T @ rows[:3])
        cases = {
            "indefinite": (indefinite, {}),
            "bounds": (indefinite, {"lower": 0.0, "upper": 0.4}),
            "five factors": (indefinite, {"max_rank": 5, "floor": "diagonal"}),
            "30% missing": (np.where(altered, np.nan, matrix), {}),
            "rank 3, half missing": (low_rank, {}),
        }
        unit_seconds, _ = time_call(partial(np.linalg.eigh, matrix), 3)
        for name, (given, parameters) in cases.items():
            with warnings.catch_warnings(action="ignore", category=sx.IdentifiabilityWarning):
                seconds, result = time_call(
                    partial(sx.complete_psd, given, **parameters), 3 if size < 100 else 1
                )
            detail = f"{result.report.n_iter} iterations, {seconds / unit_seconds:.3g} × eigh"
            yield Measurement(f"{name}, m = {size}", seconds, " s", detail=detail)
