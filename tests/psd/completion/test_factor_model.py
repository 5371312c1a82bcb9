"""`max_rank`, against closed forms and SciPy's SLSQP from several starts."""

import numpy as np
import pytest
from scipy.optimize import minimize

import spectraplex as sx
from tests.psd.completion.matrices import draw_low_rank, draw_symmetric, remove_entries

pytestmark = pytest.mark.filterwarnings("error")


def test_free_diagonal_gives_the_truncated_eigendecomposition():
    matrix = draw_low_rank(np.random.default_rng(0), 15, 8, complex)
    values, vectors = np.linalg.eigh(matrix)
    expected = (vectors[:, -3:] * values[-3:]) @ vectors[:, -3:].conj().T
    actual = sx.complete_psd(matrix, keep_diagonal=False, max_rank=3).matrix
    np.testing.assert_allclose(actual, expected, atol=1e-2)


@pytest.mark.parametrize("floor", [0, "diagonal"])
@pytest.mark.parametrize("is_constrained", [False, True])
def test_objective_is_no_worse_than_slsqp(is_constrained, floor):
    rng = np.random.default_rng(0)
    matrix = np.corrcoef(rng.standard_normal((7, 9))).round(3)
    weights = 3 ** draw_symmetric(rng, 7)
    upper = np.triu_indices(7, 1)
    fixed = np.zeros((7, 7), bool)
    fixed[0, 1] = True

    def compute_entries(vector):
        return (vector.reshape(7, 3) @ vector.reshape(7, 3).T)[upper]

    def compute_loss(entries):
        return weights[upper] @ (entries - matrix[upper]) ** 2

    kind = "ineq" if floor else "eq"
    constraints = [{"type": kind, "fun": lambda x: 1 - (x.reshape(7, 3) ** 2).sum(axis=1)}]
    parameters = {}
    if is_constrained:
        parameters = {"fixed": fixed, "upper": 0.6}
        constraints.append({"type": "eq", "fun": lambda x: compute_entries(x)[0] - matrix[0, 1]})
        constraints.append({"type": "ineq", "fun": lambda x: 0.6 - compute_entries(x)})
    fits = [
        minimize(
            lambda x: compute_loss(compute_entries(x)),
            start,
            method="SLSQP",
            constraints=constraints,
            tol=1e-10,
        )
        for start in rng.standard_normal((3, 21))
    ]
    actual = sx.complete_psd(matrix, weights, max_rank=3, floor=floor, **parameters).matrix
    assert compute_loss(actual[upper]) <= min(fit.fun for fit in fits if fit.success) * (1 + 1e-5)
    assert (actual.diagonal() == matrix.diagonal()).all()
    assert np.linalg.eigvalsh(actual)[0] > -1e-12
    assert floor or np.linalg.matrix_rank(actual, tol=1e-10) == 3
    assert not is_constrained or (actual[0, 1] == matrix[0, 1] and actual[upper].max() <= 0.6)


def test_factor_structure_is_recovered_from_some_entries():
    rng = np.random.default_rng(0)
    expected = draw_low_rank(rng, 30, 2) + np.diag(rng.uniform(0.5, 2, 30))
    result = sx.complete_psd(remove_entries(rng, expected, 0.4), max_rank=2, floor="diagonal")
    np.testing.assert_allclose(result.matrix, expected, atol=1e-5)
    assert result.report.identified


def test_rank_is_that_above_min_eigenvalue():
    matrix = np.eye(20) + draw_symmetric(np.random.default_rng(0), 20)
    values = np.linalg.eigvalsh(sx.complete_psd(matrix, min_eigenvalue=0.1, max_rank=3).matrix)
    np.testing.assert_allclose(values[:-3], 0.1)


def test_undetermined_entries_are_reported():
    rng = np.random.default_rng(0)
    with pytest.warns(sx.IdentifiabilityWarning, match="too few"):
        sx.complete_psd(remove_entries(rng, draw_low_rank(rng, 12, 8), 0.7), max_rank=4)


def test_rank_too_low_for_the_fixed_entries_raises():
    with pytest.raises(ValueError, match="max_rank=2 was found"):
        sx.complete_psd(np.eye(3), fixed=np.ones((3, 3)), max_rank=2)


def test_rank_one_chooses_the_signs():
    signs = np.array([1, -1, 1, 1, -1])
    matrix = 0.4 * np.outer(signs, signs) + 0.6 * np.eye(5)
    np.testing.assert_allclose(sx.complete_psd(matrix, max_rank=1).matrix, np.outer(signs, signs))
    np.testing.assert_allclose(sx.complete_psd(matrix, max_rank=1, lower=0).matrix, 1)
