"""Which completion is returned, and whether it is reported as identified."""

import warnings

import cvxpy as cp
import numpy as np
import pytest

import spectraplex as sx
from tests.psd.completion.matrices import draw_low_rank, draw_symmetric, remove_entries

pytestmark = pytest.mark.filterwarnings("error")
nan = np.nan
CHAIN = np.array([[1, 0.5, nan], [0.5, 1, 0.8], [nan, 0.8, 1]])


def complete_definite(matrix, **parameters):
    with pytest.warns(sx.IdentifiabilityWarning, match="largest determinant"):
        result = sx.complete_psd(matrix, **parameters)
    assert result.report.identified is False
    return result.matrix


@pytest.mark.parametrize("min_eigenvalue", [0, 0.01])
def test_chain_is_completed_by_conditional_independence(min_eigenvalue):
    assert complete_definite(CHAIN, min_eigenvalue=min_eigenvalue)[0, 2] == pytest.approx(0.4)


def test_active_min_eigenvalue_keeps_the_known_entries():
    matrix = complete_definite(CHAIN, min_eigenvalue=0.19)
    assert np.linalg.eigvalsh(matrix)[0] >= 0.19
    np.testing.assert_array_equal(matrix[1], CHAIN[1])


@pytest.mark.parametrize("field", [float, complex])
@pytest.mark.parametrize("fraction", [0.05, 0.5, 0.9])
@pytest.mark.parametrize("max_root", [1, 1e4])
def test_inverse_is_zero_at_the_missing_entries(max_root, fraction, field):
    rng = np.random.default_rng(0)
    roots = np.geomspace(1, max_root, 60)
    scales = np.outer(roots, roots)
    given = remove_entries(rng, draw_low_rank(rng, 60, 4, field) + np.eye(60), fraction) * scales
    matrix = complete_definite(given)
    missing = np.isnan(given)
    np.testing.assert_allclose(matrix[~missing], given[~missing], rtol=1e-14)
    assert abs(np.linalg.inv(matrix / scales)[missing]).max() < 1e-6


def test_bounded_determinant_matches_clarabel():
    rng = np.random.default_rng(0)
    given = remove_entries(rng, np.corrcoef(rng.standard_normal((8, 12))), 0.5)
    known = ~np.isnan(given)
    X = cp.Variable((8, 8), symmetric=True)
    constraints = [X[known] == given[known], X[~known] >= 0, X[~known] <= 0.1]
    cp.Problem(cp.Maximize(cp.log_det(X)), constraints).solve("CLARABEL")
    actual = complete_definite(
        given, lower=np.where(known, nan, 0), upper=np.where(known, nan, 0.1)
    )
    np.testing.assert_allclose(actual, X.value, atol=1e-4)


@pytest.mark.parametrize("field", [float, complex])
@pytest.mark.parametrize("fraction", [0.1, 0.6])
def test_low_rank_is_recovered_and_identified(fraction, field):
    rng = np.random.default_rng(0)
    expected = draw_low_rank(rng, 50, 2, field)
    result = sx.complete_psd(remove_entries(rng, expected, fraction))
    np.testing.assert_allclose(result.matrix, expected, atol=1e-5)
    assert (result.report.identified, result.report.rank) == (True, 2)


def test_missing_diagonal_gives_the_least_trace():
    rng = np.random.default_rng(0)
    expected = draw_low_rank(rng, 50, 2)
    with pytest.warns(sx.IdentifiabilityWarning, match="least trace"):
        matrix = sx.complete_psd(remove_entries(rng, expected, 0.5, diagonal=True)).matrix
    np.testing.assert_allclose(matrix, expected, atol=1e-4)
    with pytest.warns(sx.IdentifiabilityWarning, match="least trace"):
        assert sx.complete_psd([[4, 2], [2, nan]]).matrix[1, 1] == pytest.approx(1, abs=1e-3)


def test_free_entries_beside_an_indefinite_block_are_reported():
    matrix = np.full((4, 4), nan)
    matrix[:3, :3] = [[1, 0.9, 0.9], [0.9, 1, -0.9], [0.9, -0.9, 1]]
    matrix[3, 3] = 1
    with pytest.warns(sx.IdentifiabilityWarning, match="too few to determine"):
        sx.complete_psd(matrix)


def test_missing_entries_of_an_indefinite_matrix_are_identified():
    rng = np.random.default_rng(0)
    given = remove_entries(rng, np.eye(30) + draw_symmetric(rng, 30), 0.1)
    result = sx.complete_psd(given)
    assert result.report.identified
    # Giving the filled values does not move the solution.
    filled = np.where(np.isnan(given), result.matrix, given)
    np.testing.assert_allclose(sx.complete_psd(filled).matrix, result.matrix, atol=1e-3)


def test_one_triangle_and_zero_weights():
    expected = complete_definite(CHAIN)
    np.testing.assert_array_equal(complete_definite(np.where(np.tri(3), CHAIN, nan)), expected)
    actual = complete_definite(np.nan_to_num(CHAIN, nan=-1), weights=~np.isnan(CHAIN))
    np.testing.assert_array_equal(actual, expected)


def test_zero_variance_gives_a_zero_row():
    matrix = sx.complete_psd([[1, nan, 0.5], [nan, 0, 0.1], [0.5, 0.1, 1]]).matrix
    np.testing.assert_array_equal(matrix, [[1, 0, 0.5], [0, 0, 0], [0.5, 0, 1]])
    assert not sx.complete_psd(np.zeros((2, 2))).matrix.any()


@pytest.mark.parametrize("is_determined", [False, True])
def test_coherent_factor_is_identified_only_if_its_entries_are_known(is_determined):
    rng = np.random.default_rng(0)
    factor = rng.standard_normal((20, 2))
    factor[4:, 1] = 0
    expected = factor @ factor.T
    given = remove_entries(rng, expected, 0.4)
    given[:4, :4] = expected[:4, :4]
    if not is_determined:
        # The sign and the angle of the second factor between the two pairs of rows are free.
        given[:2, 2:4] = given[2:4, :2] = nan
    with warnings.catch_warnings(action="ignore", category=sx.IdentifiabilityWarning):
        result = sx.complete_psd(given)
    known = ~np.isnan(given)
    np.testing.assert_allclose(result.matrix[known], given[known], atol=1e-5)
    assert result.report.identified == is_determined
    assert not is_determined or abs(result.matrix - expected).max() < 1e-5


def test_rounded_low_rank_entries_converge_quickly():
    rng = np.random.default_rng(0)
    expected = draw_low_rank(rng, 40, 2)
    result = sx.complete_psd(remove_entries(rng, expected.round(5), 0.5), max_iter=500)
    np.testing.assert_allclose(result.matrix, expected, atol=1e-3)
