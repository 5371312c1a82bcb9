import numpy as np
import pytest
from scipy.linalg import toeplitz
from scipy.optimize import least_squares
from scipy.sparse import csr_array

import spectraplex as sx

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("seed", range(3))
def test_diagonal_floor_is_minimum_residual_factor_analysis(seed):
    rng = np.random.default_rng(seed)
    loadings = rng.standard_normal((9, 2))
    samples = rng.standard_normal((500, 2)) @ loadings.T + rng.standard_normal((500, 9))
    correlation = np.corrcoef(samples.T)
    upper = np.triu_indices(9, 1)

    def compute_residuals(values):
        return (values.reshape(9, 2) @ values.reshape(9, 2).T - correlation)[upper]

    start = (loadings / samples.std(axis=0)[:, None]).ravel()
    expected = least_squares(compute_residuals, start, xtol=1e-14, ftol=1e-14).x.reshape(9, 2)
    indices = np.triu_indices(9)
    model = sx.TraceRegressor(floor="diagonal", max_rank=2, tol=1e-4)
    model.fit(sx.designs.Entries(*indices, 9), correlation[indices])
    np.testing.assert_allclose(model.factor_ @ model.factor_.T, expected @ expected.T, atol=1e-4)
    np.testing.assert_allclose(model.floor_, 1 - (expected**2).sum(axis=1), atol=1e-4)


@pytest.mark.parametrize("seed", range(2))
def test_toeplitz_equalities_match_regression_on_the_lags(seed):
    rng = np.random.default_rng(seed)
    size = 8
    Z = rng.standard_normal((3 * size, size))
    lag_design = np.column_stack([np.vecdot(Z @ toeplitz(lag), Z) for lag in np.eye(size)])
    y = lag_design @ 0.6 ** np.arange(size) + 0.1 * rng.standard_normal(len(Z))
    expected = toeplitz(np.linalg.lstsq(lag_design, y)[0])
    assert np.linalg.eigvalsh(expected)[0] > 0
    i, j = np.triu_indices(size - 1)
    unit = csr_array(np.eye(size**2))
    design = sx.designs.Dense(unit[i * size + j] - unit[(i + 1) * size + j + 1])
    model = sx.TraceRegressor(tol=1e-5).fit(Z, y, equalities=(design, np.zeros(len(i))))
    np.testing.assert_allclose(model.matrix_, expected, atol=1e-4)
