import itertools

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy.stats import unitary_group

from benchmarks.baselines.tomography import (
    add_white_noise,
    compute_probabilities,
    compute_trace_distance,
    draw_unit_vector,
)
from spectraplex.tomography import GoodnessOfFitWarning, fit_state

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
PHOTONS = {"H": 1830, "V": 110, "D": 520, "A": 498, "R": 700, "L": 312}
SECONDS = {"H": 2, "V": 1, "D": 1, "A": 1, "R": 1, "L": 1}
KETS = np.array([[1, 0], [0, 1], [1, 1], [1, -1], [1, -1j], [1, 1j]]) / np.sqrt(
    [[1]] * 2 + [[2]] * 4
)


def build_effects(kets):
    return kets[..., :, None] * kets[..., None, :].conj()


@pytest.mark.parametrize("use_effects", [False, True])
def test_poisson_fit_of_a_qutrit_matches_cvxpy(use_effects):
    rng = np.random.default_rng(0)
    kets = rng.standard_normal((20, 6)).view(complex)
    effects = build_effects(kets)
    exposure, background = rng.uniform(0.5, 2, (2, 20))
    truth = add_white_noise(draw_unit_vector(rng, 3), 0.02)
    counts = rng.poisson(5 * exposure * np.einsum("nij,ji->n", effects, truth).real + background)
    matrix = cp.Variable((3, 3), hermitian=True)
    probabilities = cp.hstack([cp.real(cp.trace(effect @ matrix)) for effect in effects])
    means = cp.multiply(exposure, probabilities) + background
    objective = cp.Minimize(cp.sum(means) - counts @ cp.log(means))
    cp.Problem(objective, [matrix >> 0]).solve("CLARABEL")
    operators = effects if use_effects else kets
    fit = fit_state(counts, operators=operators, exposure=exposure, background=background, tol=1e-8)
    np.testing.assert_allclose(fit.rate * fit.matrix, matrix.value, atol=2e-3)
    assert fit.labels == ("0", "1", "2")


@pytest.mark.parametrize("background", [None, 7.5])
def test_complete_settings_may_have_unequal_shots(background):
    rng = np.random.default_rng(0)
    kets = unitary_group.rvs(3, size=6, random_state=rng)
    truth = add_white_noise(draw_unit_vector(rng, 3), 0.1)
    probabilities = np.einsum("soij,ji->so", build_effects(kets), truth).real
    counts = probabilities * [[100], [5000], [30], [900], [1], [250]] + (background or 0)
    fit = fit_state(counts, operators=kets, background=background)
    assert compute_trace_distance(fit.matrix, truth) < 1e-5
    assert fit.rate is None


def test_every_form_of_exposure_and_operators_agrees():
    frame = pd.DataFrame({"projector": list(PHOTONS), "count": list(PHOTONS.values())})
    seconds = list(SECONDS.values())
    expected = fit_state(PHOTONS, exposure=SECONDS)
    assert expected.labels == ("H", "V")
    assert expected.matrix[0, 0] == pytest.approx(915 / 1025, abs=0.005)
    for fit in (
        fit_state(PHOTONS, exposure=seconds),
        fit_state(PHOTONS, exposure=pd.Series(SECONDS)[::-1]),
        fit_state(frame.assign(exposure=seconds)),
        fit_state(frame.assign(time=seconds), exposure="time"),
        fit_state(frame, exposure=seconds, operators=KETS),
        fit_state(frame["count"], exposure=seconds, operators=KETS),
        fit_state(PHOTONS, exposure=SECONDS, operators=dict(zip(PHOTONS, KETS, strict=True))),
    ):
        np.testing.assert_allclose(fit.matrix, expected.matrix, atol=1e-12)
    with pytest.warns(GoodnessOfFitWarning):
        fit_state(PHOTONS)
    with pytest.raises(ValueError, match="different orders"):
        fit_state(frame, exposure=pd.Series(seconds)[::-1])


def test_circular_convention_conjugates_the_state():
    default = fit_state(PHOTONS, exposure=SECONDS).matrix
    swapped = fit_state(PHOTONS, exposure=SECONDS, right_circular="H+iV").matrix
    assert default[0, 1].imag == pytest.approx(0.19, abs=0.01)
    np.testing.assert_allclose(swapped, default.conj(), atol=2e-3)


def test_letters_of_calibrated_operators_combine_by_tensor_product():
    rng = np.random.default_rng(0)
    kets = KETS[[0, 1, 2, 4]] + 0.1 * rng.standard_normal((4, 4)).view(complex)
    effects = dict(zip("abcd", build_effects(kets), strict=True))
    truth = add_white_noise(draw_unit_vector(rng, 4), 0.2)
    counts = {
        first + second: np.vdot(np.kron(effects[first], effects[second]), truth).real
        for first, second in itertools.product(effects, repeat=2)
    }
    assert compute_trace_distance(fit_state(counts, operators=effects).matrix, truth) < 1e-4


@pytest.mark.parametrize("has_exposure", [False, True])
def test_bases_take_a_background_and_efficiencies(has_exposure):
    rng = np.random.default_rng(0)
    truth = add_white_noise(draw_unit_vector(rng, 4), 0.1)
    labels = itertools.product(map("".join, itertools.product("XYZ", repeat=2)), [0, 1, 10, 11])
    frame = pd.DataFrame(labels, columns=["basis", "outcome"]).assign(background=rng.random(36))
    exposure = rng.uniform(5, 9, 36) if has_exposure else rng.uniform(5, 9, 9).repeat(4)
    frame["count"] = exposure * compute_probabilities(truth).ravel() + frame.background
    fit = fit_state(frame, exposure=exposure if has_exposure else None)
    assert compute_trace_distance(fit.matrix, truth) < 1e-5
    with pytest.raises(ValueError, match="omitted"):
        fit_state(frame[1:])


@pytest.mark.parametrize(
    ("counts", "options", "message"),
    [
        ([1, 2, 3], {"operators": KETS}, r"kets of shape \(3, d\)"),
        ([1, -2], {"operators": KETS[:2]}, "counts is -2 in row 1"),
        (np.ma.array([1, 2], mask=[0, 1]), {"operators": KETS[:2]}, "missing"),
        ([1], {"operators": [np.diag([1, -1])]}, "not an observable"),
        ([1, 1], {"operators": [[1, 0], [0, 0]]}, "is zero at index"),
        ([1, 2], {"operators": KETS[:2], "exposure": [1, 2, 3]}, "exposure has shape"),
        ([1, 2], {"operators": KETS[:2], "readout": [np.eye(2)]}, "readout cannot be used"),
        (PHOTONS, {"operators": KETS}, "both as arrays"),
        (PHOTONS, {"operators": {"H": [1, 0]}}, 'is "V"; use a key of operators'),
        (PHOTONS, {"exposure": 0}, "exposure is 0"),
        (PHOTONS, {"exposure": {"H": 1}}, 'exposure of "V" is missing'),
        (PHOTONS, {"background": [1, 2]}, "6 numbers"),
        (PHOTONS, {"right_circular": "left"}, "H-iV"),
        ({"X": 0.5}, {"exposure": 2}, "with expectation values"),
        ({"H": 0.5}, {"max_rank": "auto"}, "not integers"),
    ],
)
def test_invalid_arguments(counts, options, message):
    with pytest.raises(ValueError, match=message):
        fit_state(counts, **options)


@pytest.mark.parametrize("weighted", [True, False])
def test_background_that_explains_all_counts_is_refused(weighted):
    with pytest.raises(ValueError, match="background explains all the counts"):
        fit_state({"H": 5, "V": 3, "D": 4, "R": 6}, weighted, background=10)


def test_interval_is_wide_when_the_background_dominates():
    fit = fit_state({"H": 12, "V": 11, "D": 9, "R": 10}, background=10)
    lower, upper = fit.compute_interval(lambda matrix: matrix[0, 0].real)
    assert lower < 0.2
    assert upper > 0.8
