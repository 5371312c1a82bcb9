import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import spectraplex as sx

# f(x) = 2x + 10.
LINE = sx.SpectrahedralFunction.from_matrices([[[2.0]]], [[10.0]])
PRODUCTION = {"curvature": "concave", "monotone": "increasing"}


def simulate_line(row_count, frontier, residuals, sigma_u, sigma_v):
    """Rows around LINE as the frontier, with their inefficiencies."""
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 20, (row_count, 1))
    u = np.abs(rng.normal(0, sigma_u, row_count))
    errors = rng.normal(0, sigma_v, row_count) + (u if frontier == "cost" else -u)
    return X, LINE(X) + errors if residuals == "additive" else LINE(X) * np.exp(errors), u


def simulate_firms(sigma_v):
    rng = np.random.default_rng(1)
    X = pd.DataFrame(rng.uniform(1, 10, (300, 2)), range(900, 600, -1), ["labour", "capital"])
    efficiency = np.exp(-np.abs(rng.normal(0, 0.25, len(X))))
    return (
        X,
        X.labour**0.5 * X.capital**0.3 * efficiency * rng.lognormal(0, sigma_v, len(X)),
        efficiency,
    )


@pytest.mark.parametrize("residuals", ["additive", "multiplicative"])
@pytest.mark.parametrize("frontier", ["production", "cost"])
def test_stochastic_method_recovers_the_simulated_model(frontier, residuals):
    X, y, u = simulate_line(40_000, frontier, residuals, 0.3, 0.15)
    result = sx.estimate_efficiency(LINE, X, y, frontier, method="stochastic")
    sigma_u, sigma_v = result.attrs["sigma_u"], result.attrs["sigma_v"]
    assert result.attrs["residuals"] == residuals
    assert_allclose([sigma_u, sigma_v], [0.3, 0.15], rtol=0.03)
    assert_allclose(result.frontier, LINE(X), rtol=0.01)
    assert_allclose(result.gradient_x0, np.polyfit(X[:, 0], result.frontier, 1)[0])
    transform = np.log if residuals == "multiplicative" else np.asarray
    sign = 1 if frontier == "cost" else -1
    errors = sign * (transform(y) - transform(result.frontier.values))
    grid = np.linspace(0, 3, 3001)
    for row in (errors.argmin(), 0, errors.argmax()):
        density = stats.norm.pdf(grid, 0, sigma_u) * stats.norm.pdf(errors[row] - grid, 0, sigma_v)
        expected = integrate.simpson(grid * density) / integrate.simpson(density)
        assert result.inefficiency[row] == pytest.approx(expected)
    true_scores = np.exp(-u) if residuals == "multiplicative" else (1 + sign * u / LINE(X)) ** -sign
    assert np.mean(1 - result.score) == pytest.approx(np.mean(1 - true_scores), rel=0.08)


@pytest.mark.parametrize(
    ("frontier", "method", "residuals", "expected"),
    [
        ("production", "deterministic", "additive", [1.2, 1, 0.5]),
        ("production", "deterministic", "multiplicative", [1.2, 1, 0.5]),
        ("cost", "deterministic", "additive", [1 / 1.2, 1, 2]),
        ("production", "corrected", "additive", [1, 20 / 22, 15 / 32]),
        ("production", "corrected", "multiplicative", [1, 1 / 1.2, 0.5 / 1.2]),
        ("cost", "corrected", "additive", [np.nan, 5 / 20, 1]),
        ("cost", "corrected", "multiplicative", [0.5 / 1.2, 0.5, 1]),
    ],
)
def test_noise_free_scores_match_hand_computation(frontier, method, residuals, expected):
    options = {"method": method, "residuals": residuals}
    result = sx.estimate_efficiency(LINE, [[0], [5], [10]], [12, 20, 15], frontier, **options)
    assert_allclose(result.score, expected)


@pytest.mark.parametrize(
    ("model", "sigma_v", "method", "max_error"),
    [
        (sx.SpectrahedralRegressor(size=3, bound="upper", **PRODUCTION), 0, "deterministic", 0.03),
        (sx.ConvexLeastSquares(loss="multiplicative", **PRODUCTION), 0.05, "stochastic", 0.05),
    ],
)
def test_fitted_frontiers_recover_the_true_scores(model, sigma_v, method, max_error):
    X, y, efficiency = simulate_firms(sigma_v)
    result = sx.estimate_efficiency(model.fit(X, y), X[["capital", "labour"]], y)
    assert result.attrs["method"] == method
    assert result.index.equals(X.index)
    assert result.score.max() <= 1
    assert np.abs(result.score - efficiency).mean() < max_error
    elasticities = result.gradient_labour * X.labour / result.frontier
    assert elasticities.median() == pytest.approx(0.5, abs=0.06)


def test_contextual_variables_shift_the_frontier_and_not_the_scores():
    X, y, efficiency = simulate_firms(0.05)
    rng = np.random.default_rng(2)
    X = X.assign(region=rng.choice(["north", "south"], len(X)), rain=rng.uniform(0, 1, len(X)))
    y = y * np.exp(0.5 * (X.region == "south") + 0.4 * X.rain)
    options = {"size": 3, "loss": "multiplicative", "linear_features": ["region", "rain"]}
    model = sx.SpectrahedralRegressor(**options, **PRODUCTION).fit(X, y)
    result = sx.estimate_efficiency(model, X, y)
    assert np.abs(result.score - efficiency).mean() < 0.05
    assert "gradient_region" not in result
    assert_allclose(result.gradient_rain / result.frontier, model.linear_coef_["rain"])


def test_wrong_skewness_gives_scores_of_one_with_a_warning():
    X, y, _ = simulate_line(500, "cost", "additive", 1, 0.1)
    with pytest.warns(UserWarning, match="not skewed towards inefficiency"):
        result = sx.estimate_efficiency(LINE, X, y, "production", method="stochastic")
    assert (result.score == 1).all()


def test_extreme_skewness_leaves_no_noise():
    X = np.zeros((50, 1))
    y = np.r_[5, np.full(49, 10)]
    result = sx.estimate_efficiency(LINE, X, y, method="stochastic", residuals="additive")
    assert result.attrs["sigma_v"] == pytest.approx(0, abs=1e-7)
    assert_allclose(result.score, y / result.frontier)


def test_ambiguous_or_contradictory_arguments_are_refused():
    X, y = pd.DataFrame([[0], [5], [10]]), pd.Series([12, 20, 15])
    assert sx.estimate_efficiency(LINE, X, y / 2).attrs["method"] == "deterministic"
    with pytest.raises(ValueError, match='set method="stochastic"'):
        sx.estimate_efficiency(LINE, X, y)
    with pytest.raises(ValueError, match="same index labels"):
        sx.estimate_efficiency(LINE, X, y[::-1])
    with pytest.raises(ValueError, match="y is 0 in row 0"):
        sx.estimate_efficiency(LINE, X, y - 12, residuals="multiplicative")
    model = sx.ConvexLeastSquares(loss="quantile", quantile=0.1)
    with pytest.raises(TypeError, match="no fitted function"):
        sx.estimate_efficiency(model, X, y)
    with pytest.raises(ValueError, match=r'above the rows.*quantile=0\.1.*frontier="cost"'):
        sx.estimate_efficiency(model.fit(X, y), X, y)
