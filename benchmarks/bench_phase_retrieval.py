"""Phase retrieval: speed and error against specialist methods."""

import warnings
from functools import partial

import numpy as np

import spectraplex as sx
from benchmarks.baselines.phase_retrieval import (
    compute_phase_error,
    fit_hanser,
    fit_phaselift,
    fit_wirtinger_flow,
    load_pupil_problem,
    make_coded_diffraction,
    make_gaussian_problem,
)
from benchmarks.baselines.tomography import draw_unit_vector
from benchmarks.harness import (
    Measurement,
    benchmark,
    measure_peak_memory,
    time_call,
    time_interleaved,
)


@benchmark
def phase_gaussian():
    A, y, x = make_gaussian_problem(256)
    sx.retrieve_phase(A, y, n_jobs=1)
    seconds, result = time_call(lambda: sx.retrieve_phase(A, y, n_jobs=1))
    error = compute_phase_error(result.signal, x)
    label = "m = 256, 6m intensities: error"
    yield Measurement(label, error, at_most=1e-6, detail=f"{seconds:.2f} s")

    fit_phaselift(*make_gaussian_problem(4)[:2])
    A, y, x = make_gaussian_problem(64)
    seconds, result = time_call(lambda: sx.retrieve_phase(A, y, n_jobs=1), 5)
    baseline_seconds, baseline = time_call(lambda: fit_phaselift(A, y))
    errors = ", ".join(f"{compute_phase_error(z, x):.0e}" for z in (result.signal, baseline))
    detail = f"{1e3 * seconds:.0f} ms, {baseline_seconds:.1f} s; errors {errors}"
    label = "m = 64: speedup over PhaseLift in SCS"
    yield Measurement(label, baseline_seconds / seconds, "×", at_least=100, detail=detail)


def make_image_problem():
    rng = np.random.default_rng(0)
    A = make_coded_diffraction(rng, 128, 8)
    x = draw_unit_vector(rng, 128**2)
    return A, abs(A @ x) ** 2, x


@benchmark
def phase_image():
    """Wirtinger flow gets the best of five step sizes, and stops when it reaches the same error."""
    A, y, x = make_image_problem()
    sx.retrieve_phase(A, y)
    seconds, result = time_call(lambda: sx.retrieve_phase(A, y), 3)
    error = compute_phase_error(result.signal, x)
    fit_baseline = partial(fit_wirtinger_flow, A, y)
    tunings = []
    for step_size in (0.25, 0.3, 0.35, 0.4, 0.45):
        signal, n_iter = fit_baseline(step_size, lambda z, _: compute_phase_error(z, x) <= error)
        if compute_phase_error(signal, x) <= error:
            tunings.append((n_iter, step_size))
    n_iter, step_size = min(tunings)
    baseline_seconds, _ = time_call(lambda: fit_baseline(step_size, lambda _, i: i == n_iter), 3)
    detail = f"{seconds:.2f} s, {baseline_seconds:.2f} s ({n_iter} steps); error {error:.0e}"
    label = "128 × 128 image, 8 masks: time over Wirtinger flow's"
    yield Measurement(label, seconds / baseline_seconds, "×", at_most=2, detail=detail)
    setup = "from benchmarks.bench_phase_retrieval import *; A, y, _ = make_image_problem()"
    _, peak = measure_peak_memory(setup, "sx.retrieve_phase(A, y)")
    yield Measurement("128 × 128 image: peak memory of the process", peak / 1e9, " GB", at_most=1)


@benchmark
def phase_pupil():
    """Both methods use the same operator. A scalar pupil is only an approximation to these data."""
    A, y = load_pupil_problem()
    with warnings.catch_warnings(action="ignore", category=sx.IdentifiabilityWarning):
        pupils = sx.retrieve_phase(A, y).signal, fit_hanser(A, y)
        seconds, baseline_seconds = time_interleaved(
            lambda: sx.retrieve_phase(A, y), lambda: fit_hanser(A, y), repeats=3
        )
    detail = f"{seconds:.2f} s, {baseline_seconds:.2f} s"
    label = "microscope pupil: time over Hanser's algorithm"
    yield Measurement(label, seconds / baseline_seconds, "×", at_most=1, detail=detail)
    error, baseline_error = (np.sqrt(np.mean((abs(A @ x) ** 2 - y) ** 2)) for x in pupils)
    detail = f"{error:.1f}, {baseline_error:.1f}"
    label = "microscope pupil: RMS intensity error over Hanser's"
    yield Measurement(label, error / baseline_error, "×", at_most=1, detail=detail)
