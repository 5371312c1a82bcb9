"""The nearest matrix, against Clarabel, closed forms, limits and published distances."""

import cvxpy as cp
import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

import spectraplex as sx
from benchmarks.baselines.correlation import repair_by_newton
from tests.psd.completion.matrices import (
    create_block_mask,
    draw_low_rank,
    draw_symmetric,
    remove_entries,
)

pytestmark = pytest.mark.filterwarnings("error", "ignore::spectraplex.IdentifiabilityWarning")
STRESSED = np.array(
    [[1, 0.9, 0.7, 0.2], [0.9, 1, -0.4, 0.1], [0.7, -0.4, 1, 0.3], [0.2, 0.1, 0.3, 1]]
)


def draw_indefinite(seed, size):
    return np.eye(size) + draw_symmetric(np.random.default_rng(seed), size)


@pytest.mark.parametrize("seed", range(32))
def test_objective_matches_clarabel(seed):
    rng = np.random.default_rng(seed)
    is_weighted = seed & 1
    keep_diagonal = not seed & 2
    min_eigenvalue = 0.05 * bool(seed & 4)
    roots = 10 ** rng.uniform(0, 1, 10) if seed & 8 else np.ones(10)
    scales = np.outer(roots, roots)
    matrix = remove_entries(rng, np.eye(10) + draw_symmetric(rng, 10), 0.1 * (seed % 3)) * scales
    weights = (10 ** draw_symmetric(rng, 10) if is_weighted else 1) * ~np.isnan(matrix)
    X = cp.Variable((10, 10), symmetric=True)
    loss = cp.sum_squares(cp.multiply(weights**0.5, X - np.nan_to_num(matrix))) / weights.sum() / 2
    constraints = [
        X >> min_eigenvalue * np.eye(10),
        *[cp.diag(X) == matrix.diagonal()] * keep_diagonal,
    ]
    parameters = {}
    if seed & 16:
        fixed = abs(matrix / scales) < 0.15
        parameters = {
            "fixed": fixed,
            "lower": -0.3 * scales,
            "upper": 0.5 * scales + 9 * np.diag(roots**2),
        }
        constraints += [
            X[fixed] == matrix[fixed],
            parameters["lower"] <= X,
            parameters["upper"] >= X,
        ]
    expected = cp.Problem(cp.Minimize(loss), constraints).solve("CLARABEL")
    result = sx.complete_psd(
        matrix, weights if is_weighted else None, keep_diagonal, min_eigenvalue, **parameters
    )
    X.value = result.matrix
    assert result.report.objective == pytest.approx(loss.value, rel=1e-9)
    assert loss.value == pytest.approx(expected, rel=1e-5, abs=1e-8)
    assert np.linalg.eigvalsh(result.matrix)[0] > min_eigenvalue - 1e-12
    assert (result.matrix.diagonal() == matrix.diagonal()).all() == keep_diagonal
    assert (result.matrix == result.matrix.T).all()
    assert not any(np.any(constraint.violation()) for constraint in constraints[1:])


@pytest.mark.parametrize("is_weighted", [False, True])
def test_complex_repair_is_a_rotation_of_the_real_one(is_weighted):
    rng = np.random.default_rng(0)
    matrix = draw_indefinite(0, 12)
    phases = np.exp(1j * rng.uniform(0, 6, 12))
    rotation = np.outer(phases, phases.conj())
    weights = (
        np.where(abs(matrix) < 0.1, np.inf, 3 ** draw_symmetric(rng, 12)) if is_weighted else None
    )
    expected = sx.complete_psd(matrix, weights, tol=1e-12).matrix * rotation
    actual = sx.complete_psd(matrix * rotation, weights, tol=1e-12).matrix
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("noise", [1, 1e-2, 1e-5, 1e-9])
def test_distance_matches_newton_in_double_precision(noise):
    rng = np.random.default_rng(0)
    matrix = np.corrcoef(rng.standard_normal((60, 20))) + noise * draw_symmetric(rng, 60)
    expected = np.linalg.norm(repair_by_newton(matrix, tol=1e-13) - matrix)
    result = sx.complete_psd(matrix)
    assert result.distance == pytest.approx(expected, rel=1e-7, abs=1e-12)
    assert np.linalg.eigvalsh(result.matrix)[0] > -1e-13


def test_published_distances(data_file):
    matrices = np.load(data_file("invalid_correlations.npz"))
    distances = {
        "high02": 0.52779046,
        "tec03": 0.037416673,
        "bhwi01": 0.15055422,
        "mmb13": 30.332357,
        "fing97": 0.049078081,
        "tyda99r1": 1.4045507,
        "tyda99r2": 0.77465215,
        "tyda99r3": 0.67226004,
        "beyu11": 0.0095911185,
        "usgs13": 0.055051059,
    }
    for key, expected in distances.items():
        assert sx.complete_psd(matrices[key]).distance == pytest.approx(expected, rel=5e-8)
    for key, expected in {"fing97": 0.04951578, "usgs13": 0.06369803}.items():
        result = sx.complete_psd(matrices[key], fixed=matrices[f"{key}_fixed"])
        assert result.distance == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize(("max_iter", "weights"), [(2, None), (4, 3 ** draw_indefinite(1, 30))])
def test_gap_of_an_unfinished_fit_is_a_bound(max_iter, weights):
    matrix = draw_indefinite(0, 30)
    optimum = sx.complete_psd(matrix, weights).report.objective
    with pytest.warns(ConvergenceWarning):
        result = sx.complete_psd(matrix, weights, max_iter=max_iter)
    assert 0 < result.report.objective - optimum <= result.report.gap
    assert len(result.report.history) == result.report.n_iter == max_iter
    assert result.report.termination_reason == "max_iter"
    assert (result.matrix.diagonal() == 1).all()


def test_min_eigenvalue_gives_a_cholesky_factor():
    root = np.linalg.cholesky(sx.complete_psd(draw_indefinite(0, 40), min_eigenvalue=1e-8).matrix)
    np.testing.assert_allclose(np.linalg.norm(root, axis=1), 1)


def test_valid_matrix_is_unchanged():
    matrix = draw_low_rank(np.random.default_rng(0), 12, 3)
    result = sx.complete_psd(matrix)
    np.testing.assert_array_equal(result.matrix, matrix)
    assert (result.distance, result.report.rank) == (0, 3)


@pytest.mark.parametrize(
    ("high_weight", "low_weight"), [(1e6, 1), (1e12, 1), (1, 1e-12), (np.inf, 1e-12)]
)
def test_large_weights_approach_fixed_entries(high_weight, low_weight):
    matrix = draw_indefinite(0, 15)
    mask = create_block_mask(15, slice(0, 4), slice(4, 9))
    matrix[mask & (matrix != 1)] *= 0.3
    expected = sx.complete_psd(matrix, fixed=mask).matrix
    actual = sx.complete_psd(matrix, np.where(mask, high_weight, low_weight)).matrix
    np.testing.assert_allclose(actual, expected, atol=1e-3)


@pytest.mark.parametrize("weight", [1e6, 1e9, 1e12])
def test_conflicting_large_weights_leave_the_other_entries_nearest(weight):
    matrix = draw_indefinite(0, 15)
    mask = create_block_mask(15, slice(0, 6))
    limit = matrix.copy()
    limit[:6, :6] = repair_by_newton(matrix[:6, :6], tol=1e-12)
    expected = sx.complete_psd(limit, fixed=mask).matrix
    actual = sx.complete_psd(matrix, np.where(mask, weight, 1)).matrix
    np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_tiny_weight_moves_an_entry_only_to_the_boundary():
    matrix = np.array([[1, 0.8, -0.5], [0.8, 1, 0.8], [-0.5, 0.8, 1]])
    result = sx.complete_psd(matrix, np.where(matrix < 0, 1e-12, 1))
    assert result.matrix[0, 2] == pytest.approx(2 * 0.8**2 - 1, abs=1e-6)


@pytest.mark.parametrize("variance", [1e8, 1e16])
def test_large_variance_fixes_its_row(variance):
    roots = np.sqrt([1, 1, 1, variance])
    scales = np.outer(roots, roots)
    expected = sx.complete_psd(STRESSED, fixed=scales > 1).matrix
    np.testing.assert_allclose(
        sx.complete_psd(STRESSED * scales).matrix / scales, expected, atol=1e-4
    )


@pytest.mark.parametrize("seed", range(3))
def test_graded_variances_reach_the_limit_of_a_moderate_ratio(seed):
    matrix = draw_indefinite(seed, 12)
    results = []
    for root in (1e3, 1e8):
        roots = np.where(np.arange(12) % 3, 1, root)
        scales = np.outer(roots, roots)
        results.append(sx.complete_psd(matrix * scales).matrix / scales)
    np.testing.assert_allclose(*results, atol=5e-3)


def test_inverse_variance_weights_repair_the_correlations():
    matrix = draw_indefinite(0, 20)
    roots = np.geomspace(1e-4, 1e4, 20)
    scales = np.outer(roots, roots)
    actual = sx.complete_psd(matrix * scales, scales**-2).matrix / scales
    np.testing.assert_allclose(actual, repair_by_newton(matrix), atol=1e-4)


def test_fixed_correlation_of_one_merges_two_rows():
    matrix = draw_indefinite(0, 10)
    matrix[0, 1] = matrix[1, 0] = 1
    actual = sx.complete_psd(matrix, fixed=matrix == 1).matrix
    merged = matrix[1:, 1:].copy()
    merged[0] = merged[:, 0] = matrix[:2, 1:].mean(axis=0)
    counts = np.r_[2, np.ones(8)]
    np.testing.assert_allclose(actual[0], actual[1], atol=1e-7)
    expected = sx.complete_psd(merged, np.outer(counts, counts)).matrix
    np.testing.assert_allclose(actual[1:, 1:], expected, atol=1e-4)


def test_number_bounds_only_the_entries_off_the_diagonal():
    matrix = sx.complete_psd(STRESSED, lower=0, upper=0.75).matrix
    assert (matrix.diagonal() == 1).all()
    assert (matrix.min(), np.triu(matrix, 1).max()) == (0, 0.75)


CYCLE = np.array([[1, 0.9, 0, -0.9], [0.9, 1, 0.9, 0], [0, 0.9, 1, 0.9], [-0.9, 0, 0.9, 1]])


@pytest.mark.parametrize(
    ("matrix", "parameters", "message"),
    [
        (STRESSED, {"fixed": create_block_mask(4, slice(0, 3))}, '"0", "1", "2"'),
        (CYCLE, {"fixed": CYCLE != 0}, "no positive semidefinite matrix"),
        (STRESSED, {"upper": -0.34}, "no positive semidefinite matrix"),
        (STRESSED, {"lower": 0.8, "min_eigenvalue": 0.3}, "no positive semidefinite matrix"),
        ([[0, 1], [1, 1]], {"lower": 0.5}, r"entry \[0, 1\] must be 0"),
    ],
)
def test_infeasible_constraints_raise(matrix, parameters, message):
    with pytest.raises(ValueError, match=message):
        sx.complete_psd(matrix, **parameters, max_iter=200)


@pytest.mark.parametrize("is_coherent", [False, True])
def test_few_negative_eigenvalues_match_newton(is_coherent, capsys):
    rng = np.random.default_rng(0)
    matrix = np.corrcoef(rng.standard_normal((100, 1000)))
    if is_coherent:
        matrix[:4, :4] = STRESSED
    else:
        matrix -= 0.02 * (1 - np.eye(100))
    result = sx.complete_psd(matrix, verbose=True)
    assert "subspace iteration" in capsys.readouterr().err
    assert result.distance == pytest.approx(
        np.linalg.norm(repair_by_newton(matrix) - matrix), rel=1e-8
    )
    assert np.linalg.eigvalsh(result.matrix)[0] > -1e-13


@pytest.mark.parametrize("name", ["fixed", "lower"])
def test_constraints_hold_for_variances_far_apart(name):
    matrix = 0.5 * (draw_indefinite(0, 10) + np.eye(10))
    roots = np.geomspace(1, 1e8, 10)
    scales = np.outer(roots, roots)
    constraint = create_block_mask(10, slice(0, 3)) if name == "fixed" else -0.3 * scales
    matrix[-3:, -3:] = STRESSED[:3, :3]
    result = sx.complete_psd(matrix * scales, **{name: constraint})
    assert result.report.gap <= 1e-4 * result.report.objective
    assert np.linalg.eigvalsh(result.matrix / scales)[0] > -1e-12
    assert (result.change[:3, :3] == 0 if name == "fixed" else result.matrix >= constraint).all()
