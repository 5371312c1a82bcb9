import cvxpy as cp
import numpy as np
import pytest
from scipy.linalg import null_space

import spectraplex as sx
from benchmarks.baselines.trace import make_wishart_problem
from benchmarks.psd_peers import measure_variable
from spectraplex.psd.diagnostics.diagnosis import compute_estimation_bound, compute_prediction_bound
from spectraplex.psd.diagnostics.tangent import TangentConstants
from tests.psd.problems import DESIGNS, compute_quadratic_forms, create_problem, draw_gaussian

pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")


def create_unit_trace_variable(size, field):
    """A variable of trace one, and its constraints."""
    matrix = cp.Variable((size, size), **{"hermitian" if field is complex else "symmetric": True})
    return matrix, [matrix >> 0, cp.trace(matrix) == 1]


def minimize_mean_square(vector, constraints):
    problem = cp.Problem(cp.Minimize(cp.norm(vector)), constraints)
    return problem.solve(solver="CLARABEL") ** 2 / vector.size


@pytest.mark.parametrize(("kind", "field"), DESIGNS)
def test_distances_match_clarabel(kind, field):
    case = create_problem(kind, field, n=40)
    X, diagnosis = case.matrices, sx.diagnose(case.design, case.truth)
    (A, on_A), (B, on_B) = (
        create_unit_trace_variable(4, field),
        create_unit_trace_variable(4, field),
    )
    tolerance = {"rel": 1e-5, "abs": 1e-9}
    assert diagnosis.tau0_squared == pytest.approx(
        minimize_mean_square(measure_variable(X, A), on_A), **tolerance
    )
    separation = minimize_mean_square(measure_variable(X, 3 * A - B), on_A + on_B)
    assert diagnosis.tau_squared(3) == pytest.approx(separation, **tolerance)
    assert diagnosis.tau_squared(diagnosis.r_star) >= diagnosis.tau_star_squared * (1 - 1e-6)

    complement, range_basis = np.hsplit(np.linalg.eigh(case.truth)[1], [3])
    free, (C, on_C) = (
        cp.Variable((1, 4), complex=field is complex),
        create_unit_trace_variable(3, field),
    )
    difference = range_basis @ free + (range_basis @ free).H - complement @ C @ complement.conj().T
    separability = minimize_mean_square(measure_variable(X, difference), on_C)
    assert diagnosis.separability == pytest.approx(separability, **tolerance)


@pytest.mark.parametrize("field", [float, complex])
def test_tangent_constants_bracket_random_search(field):
    case, rng = create_problem("rank_one", field, size=3, n=40), np.random.default_rng(0)
    diagnosis = sx.diagnose(case.design, case.truth)
    range_basis = np.linalg.eigh(case.truth)[1][:, -1:]
    changes = range_basis @ draw_gaussian(rng, (3000, 1, 3), field)
    changes = changes + changes.conj().swapaxes(1, 2)
    changes /= abs(np.linalg.eigvalsh(changes)).sum(axis=1)[:, None, None]
    added = draw_gaussian(rng, (300, 2), field) @ null_space(range_basis.conj().T).T
    added /= np.linalg.norm(added, axis=1, keepdims=True)
    measured_changes = np.einsum("nij,sji->sn", case.matrices, changes).real
    measured_added = np.einsum("si,nij,sj->sn", added.conj(), case.matrices, added).real
    restricted, correlation = (
        np.mean(measured_changes**2, axis=1).min(),
        (measured_changes @ measured_added.T).max() / 40,
    )
    assert restricted / 2.5 <= diagnosis.restricted_eigenvalue <= restricted
    assert correlation <= diagnosis.correlation <= 1.2 * correlation


def test_corollary_1_and_noise_level_match_closed_form():
    Z, y, truth = make_wishart_problem(6, 1, 100)
    lowest, highest = np.linalg.eigvalsh(Z.T @ Z / 100)[[0, -1]]
    diagnosis, errors = sx.diagnose(Z, noise=0.1), y - compute_quadratic_forms(Z, truth)
    assert diagnosis.r_star == pytest.approx(2 * highest / lowest)
    assert diagnosis.tau_star_squared == pytest.approx(highest**2)
    variance = np.linalg.norm((Z.T * (Z**2).sum(axis=1)) @ Z / 100, 2)
    assert diagnosis.lambda0 == pytest.approx(0.1 * np.sqrt(4 * np.log(12) * variance / 100))
    exact = np.linalg.norm((Z.T * errors) @ Z / 100, 2)
    assert sx.diagnose(Z, noise=errors).lambda0 == pytest.approx(exact)
    assert diagnosis.prediction_bound is diagnosis.separability is None


@pytest.mark.parametrize("seed", range(5))
def test_both_theorems_hold_on_simulated_data(seed):
    Z, y, truth = make_wishart_problem(8, 2, 120, seed)
    error = sx.TraceRegressor().fit(Z, y).matrix_ - truth
    exact, probabilistic = (
        sx.diagnose(Z, truth, noise) for noise in (y - compute_quadratic_forms(Z, truth), 0.1)
    )
    assert exact.lambda0 <= probabilistic.lambda0
    assert np.mean(compute_quadratic_forms(Z, error) ** 2) <= exact.prediction_bound < np.inf
    assert np.linalg.norm(error, "nuc") <= exact.estimation_bound < np.inf


@pytest.mark.parametrize(
    ("constants", "expected"),
    [
        ((0.5, 4.0, 2.0), 8 * 2 + 4 * 2.25),  # the first term: 8μ/(τ²φ²) = 8, 3/2 + μ/φ² = 2
        ((8.0, 0.5, 0.25), 16 * 1.5),  # the second term: 8/φ² = 16, 1 + μ/φ² = 1.5
        ((0.25, 2.0, 0.0), 32),  # the third term: 8/τ²
    ],
)
def test_each_term_of_theorem_2_matches_worked_example(constants, expected):
    actual = compute_estimation_bound(0.1, TangentConstants(*constants))
    assert actual == pytest.approx(0.1 * expected)


@pytest.mark.parametrize(("tau_star_squared", "expected"), [(9.0, 2 * 4 * 0.5 * 5), (0.5, 5 + 36)])
def test_each_term_of_theorem_1_matches_worked_example(tau_star_squared, expected):
    actual = compute_prediction_bound(0.5, trace=5, r_star=3, tau_star_squared=tau_star_squared)
    assert actual == pytest.approx(expected)


def test_scalar_design_matches_closed_form():
    # X₁ = X₂ = [2] and Σ* = [3]: φ²(T) = τ*² = 4, R* = 2, λ₀ = |2 · 0.3 + 2 · 0.1|/2 = 0.4.
    diagnosis = sx.diagnose(np.full((2, 1, 1), 2.0), [[3.0]], [0.3, 0.1])
    assert diagnosis.prediction_bound == pytest.approx(2 * 3 * 0.4 * 3)
    assert diagnosis.estimation_bound == pytest.approx(8 * 0.4 / 4)


def test_psd_null_space_is_reported():
    case = create_problem("dense", size=10, n=20)
    diagnosis = sx.diagnose(case.design, case.truth, 0.1)
    assert diagnosis.tau0_squared == diagnosis.separability == 0
    assert diagnosis.r_star == diagnosis.prediction_bound == diagnosis.estimation_bound == np.inf
    assert "does not regularize" in str(diagnosis)
    estimated = [name for name, proven in diagnosis.proven.items() if not proven]
    assert estimated == ["correlation", "estimation_bound"]
    assert str(diagnosis).count("estimated") == 2


@pytest.mark.parametrize("matrix", [np.zeros((4, 4)), np.eye(4)])
def test_zero_and_full_rank_have_finite_bounds(matrix):
    assert 0 < sx.diagnose(create_problem("rank_one").design, matrix, 0.1).estimation_bound < np.inf


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"matrix": np.eye(3)}, "4 × 4"),
        ({"matrix": np.diag([1, 0, 0, -1])}, "eigenvalue -1"),
        ({"noise": -1}, "noise=-1"),
        ({"noise": np.ones(3)}, "one value per row"),
    ],
)
def test_invalid_arguments_raise(arguments, message):
    with pytest.raises(ValueError, match=message):
        sx.diagnose(create_problem("rank_one").design, **arguments)
