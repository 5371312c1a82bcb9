import tracemalloc
import warnings

import numpy as np
import pytest
from scipy.optimize import least_squares, minimize
from scipy.sparse import csr_array
from scipy.sparse.linalg import aslinearoperator

import spectraplex as sx
from benchmarks.baselines.phase_retrieval import compute_phase_error, make_coded_diffraction
from benchmarks.baselines.tomography import draw_unit_vector

pytestmark = pytest.mark.filterwarnings("error")


def make_problem(size, n, field=complex, seed=0):
    rng = np.random.default_rng(seed)
    parts = 2 if field is complex else 1
    A = rng.standard_normal((n, parts * size)).view(field)
    x = rng.standard_normal(parts * size).view(field)
    return A, abs(A @ x) ** 2, x


@pytest.mark.parametrize("convert", [np.asarray, aslinearoperator, csr_array])
@pytest.mark.parametrize("field", [float, complex])
def test_exact_intensities_recover_signal(field, convert):
    A, y, x = make_problem(20, 120, field)
    result = sx.retrieve_phase(convert(A), y)
    assert compute_phase_error(result.signal, x) < 1e-6
    assert result.signal.dtype == field
    assert result.signal[abs(x).argmax()] == pytest.approx(abs(x).max())


def test_six_intensities_per_unknown_suffice_at_size_256():
    A, y, x = make_problem(256, 6 * 256)
    assert compute_phase_error(sx.retrieve_phase(A, y).signal, x) < 1e-6


@pytest.mark.parametrize("convert", [np.asarray, aslinearoperator])
def test_real_signal_needs_fewer_complex_measurements(convert):
    A, _, x = make_problem(20, 70)
    signal = sx.retrieve_phase(convert(A), abs(A @ x.real) ** 2, real=True).signal
    assert signal.dtype == float
    assert compute_phase_error(signal, x.real) < 1e-6


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_result_is_invariant_to_units_and_column_scales(unit):
    A, y, x = make_problem(16, 100)
    scales = np.geomspace(1, 100, 16)
    signal = sx.retrieve_phase(A * scales, unit * y).signal
    assert compute_phase_error(signal * scales, unit**0.5 * x) < 1e-6


@pytest.mark.parametrize("weighted", [False, True])
def test_noisy_intensities_give_the_least_squares_signal(weighted):
    A, y, x = make_problem(12, 100, float)
    y = y + np.random.default_rng(1).normal(0, 0.5, 100)
    weights = 1 / (1 + abs(y)) if weighted else np.ones(100)
    expected = least_squares(lambda v: weights**0.5 * ((A @ v) ** 2 - y), x, xtol=1e-14, ftol=1e-14)
    result = sx.retrieve_phase(A, y, weights if weighted else None)
    assert compute_phase_error(result.signal, expected.x) < 1e-5
    assert result.report.objective == pytest.approx(expected.cost / weights.sum())


def test_counts_give_the_maximum_likelihood_signal():
    A, y, x = make_problem(8, 120)
    counts = np.random.default_rng(1).poisson(y / 4)

    def compute_loss(parts):
        means = abs(A @ parts.view(complex)) ** 2
        return np.mean(means - counts * np.log(means))

    expected = minimize(compute_loss, x.view(float) / 2, tol=1e-9).x.view(complex)
    result = sx.retrieve_phase(A, counts)
    assert result.loss == "poisson"
    assert compute_phase_error(result.signal, expected) < 1e-4
    assert result.fitted == pytest.approx(abs(A @ result.signal) ** 2)
    assert result.residuals == pytest.approx(counts - result.fitted)
    squared = sx.retrieve_phase(A, counts, loss="squared").signal
    assert compute_phase_error(squared, expected) > 1e-2


def test_automatic_loss_depends_on_values_and_weights():
    A, y, x = make_problem(6, 80)
    counts = np.random.default_rng(1).poisson(20 * y).astype(float)
    is_valid = np.arange(80) > 0
    assert sx.retrieve_phase(A, y).loss == "squared"
    assert sx.retrieve_phase(A, counts, 1 / np.maximum(counts, 1)).loss == "squared"
    assert sx.retrieve_phase(A, np.where(is_valid, counts, -0.5), is_valid).loss == "poisson"
    # Dark counts where the operator is zero must not make the likelihood infinite.
    signal = sx.retrieve_phase(A * is_valid[:, None], np.where(is_valid, counts, 2)).signal
    assert compute_phase_error(signal, 20**0.5 * x) < 0.03


def make_partially_coherent_problem(powers, field=complex, seed=0):
    """Return A, the intensities, and orthogonal modes with these powers as rows."""
    A, _, _ = make_problem(12, 240, field, seed)
    directions = make_problem(len(powers), 12, field, seed + 100)[0]
    modes = (np.linalg.qr(directions)[0] * np.sqrt(powers)).T
    return A, (abs(A @ modes.T) ** 2).sum(axis=1), modes


@pytest.mark.parametrize("convert", [np.asarray, aslinearoperator])
@pytest.mark.parametrize("field", [float, complex])
def test_modes_are_recovered_by_descending_power(field, convert):
    A, y, modes = make_partially_coherent_problem([3, 1], field)
    signal = sx.retrieve_phase(convert(A), y, n_modes=2, shape=(3, 4)).signal
    assert signal.shape == (2, 3, 4)
    for actual, expected in zip(signal, modes, strict=True):
        assert compute_phase_error(actual.ravel(), expected) < 1e-6


def test_surplus_modes_have_no_power():
    A, y, modes = make_partially_coherent_problem([1])
    signal = sx.retrieve_phase(A, y, n_modes=2).signal
    assert compute_phase_error(signal[0], modes[0]) < 1e-4
    assert np.linalg.norm(signal[1]) < 1e-2


@pytest.mark.parametrize(("powers", "n_modes"), [([1, 1], 1), ([9, 1], 1), ([3, 2, 1], 2)])
def test_missing_mode_warns(powers, n_modes):
    A, y, _ = make_partially_coherent_problem(powers)
    counts = np.random.default_rng(0).poisson(200 * y / y.mean())
    with pytest.warns(sx.IdentifiabilityWarning, match=f"n_modes={n_modes} does not fit"):
        result = sx.retrieve_phase(A, counts, n_modes=n_modes)
    assert result.report.identified is False
    assert result.loss == "squared"
    assert sx.retrieve_phase(A, counts, n_modes=n_modes + 1).report.identified


@pytest.mark.parametrize("seed", range(3))
def test_noise_is_not_mistaken_for_a_mode(seed):
    A, y, _ = make_partially_coherent_problem([1], seed=seed)
    rng = np.random.default_rng(seed)
    for noisy in (rng.poisson(y), rng.normal(y, 0.2 * y.mean()), rng.normal(y, 0.3 * y)):
        assert sx.retrieve_phase(A, noisy).report.identified


def test_zero_weights_exclude_dead_pixels():
    A, y, x = make_problem(12, 100)
    is_valid = np.arange(100) >= 10
    assert (
        compute_phase_error(sx.retrieve_phase(A, np.where(is_valid, y, 1e6), is_valid).signal, x)
        < 1e-6
    )


def test_operator_forms_no_square_matrix():
    rng = np.random.default_rng(0)
    A, x = make_coded_diffraction(rng, 48, 8), draw_unit_vector(rng, 48**2)
    patterns = abs(A @ x).reshape(8, 48, 48) ** 2
    sx.retrieve_phase(A, patterns)  # compiles
    tracemalloc.start()
    signal = sx.retrieve_phase(A, patterns, shape=(48, 48)).signal
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert compute_phase_error(signal, x.reshape(48, 48)) < 1e-6
    assert peak < 16 * len(x) ** 2 / 10


@pytest.mark.parametrize("n", [24, 40, 48])
def test_wrong_signal_is_not_identified(n):
    for seed in range(4):
        A, y, x = make_problem(16, n, seed=seed)
        with warnings.catch_warnings(action="ignore"):
            result = sx.retrieve_phase(A, y)
        assert compute_phase_error(result.signal, x) < 1e-4 or result.report.identified is False


def test_fourier_magnitudes_alone_are_ambiguous():
    A, x = np.fft.fft(np.eye(48))[:, :8], draw_unit_vector(np.random.default_rng(0), 8)
    with pytest.warns(sx.IdentifiabilityWarning, match="another mask"):
        sx.retrieve_phase(A, abs(A @ x) ** 2)


def test_zero_intensities_return_zero_signal():
    assert not sx.retrieve_phase(make_problem(4, 30)[0], np.zeros(30)).signal.any()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"intensities": np.ones(29)}, "30 rows"),
        ({"intensities": -np.ones(30)}, "decibels"),
        ({"intensities": np.full(30, 1j)}, "must be real"),
        ({"intensities": np.full(30, np.nan)}, "NaN"),
        ({"A": np.ones(30)}, "shape"),
        ({"shape": (3, 3)}, "4 columns"),
        ({"tol": -1}, "tol"),
        ({"loss": "huber"}, "loss"),
        ({"n_modes": 0}, "n_modes"),
        ({"n_modes": 5}, "from 1 to 4"),
        ({"intensities": np.arange(30) - 1, "loss": "poisson"}, "-1 in row 0"),
    ],
)
def test_invalid_input_raises(arguments, message):
    A, y, _ = make_problem(4, 30)
    with pytest.raises(ValueError, match=message):
        sx.retrieve_phase(**{"A": A, "intensities": y} | arguments)
