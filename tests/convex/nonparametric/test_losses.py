"""Each loss, with and without an intercept, against the program with all its constraints."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import spectraplex as sx

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")

SHAPES = [
    ({"curvature": "concave", "monotone": "increasing"}, 0, None),
    ({"curvature": "convex"}, None, None),
    ({"curvature": "convex", "lipschitz": 0.4}, -0.4, 0.4),
]


def make_firms(row_count, feature_count, curvature):
    """Inputs with a repeated row and a repeated ray, outputs, and weights."""
    rng = np.random.default_rng(feature_count)
    X = rng.uniform(1, 10, (row_count, feature_count))
    X[:2] = X[2] * [[1], [0.5]]
    y = np.linalg.norm(X, 0.5 if curvature == "concave" else 3, axis=1)
    y = y ** (0.8 if curvature == "concave" else 1.2) * rng.lognormal(0, 0.2, row_count)
    return X, y, rng.uniform(0.5, 2, row_count)


def compute_loss(loss, quantile, residuals, weights):
    """The mean loss of y − f, as a CVXPY expression."""
    above, below = cp.pos(residuals), cp.neg(residuals)
    terms = {
        "squared": cp.square(residuals),
        "quantile": quantile * above + (1 - quantile) * below,
        "expectile": 2 * (quantile * cp.square(above) + (1 - quantile) * cp.square(below)),
    }
    return weights @ terms[loss] / weights.sum()


@pytest.mark.parametrize("feature_count", [1, 3])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(("shape", "lower", "upper"), SHAPES)
@pytest.mark.parametrize(
    ("loss", "quantile"), [("squared", 0.5), ("quantile", 0.9), ("expectile", 0.2)]
)
def test_convex_losses_match_cvxpy(
    loss, quantile, shape, lower, upper, fit_intercept, feature_count
):
    X, y, weights = make_firms(24, feature_count, shape["curvature"])
    slopes = cp.Variable(X.shape, bounds=[lower, upper])
    intercepts = fit_intercept * cp.Variable(len(y))
    fitted = cp.sum(cp.multiply(slopes, X), axis=1) + intercepts
    margins = fitted[None, :] - slopes @ X.T - intercepts[:, None]
    constraint = margins >= 0 if shape["curvature"] == "convex" else margins <= 0
    objective = cp.Minimize(compute_loss(loss, quantile, y - fitted, weights))
    expected = cp.Problem(objective, [constraint]).solve("CLARABEL", canon_backend="SCIPY")

    model = sx.ConvexLeastSquares(
        **shape, loss=loss, quantile=quantile, fit_intercept=fit_intercept
    )
    model.fit(X, y, weights)
    actual = compute_loss(loss, quantile, y - model.predict(X), weights).value
    assert_allclose([actual, model.report_.objective, model.report_.history[-1]], expected, 2e-6)
    if not fit_intercept:
        assert not model.function_.blocks[0, -1].any()


@pytest.mark.parametrize("feature_count", [1, 2])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(("shape", "lower", "upper"), SHAPES)
def test_multiplicative_loss_matches_scipy(shape, lower, upper, fit_intercept, feature_count):
    X, y, weights = make_firms(14, feature_count, shape["curvature"])
    lifted = np.c_[X, np.ones(len(y))] if fit_intercept else X
    # planes[i, j] maps the coefficients to plane i at row j.
    planes = np.kron(np.eye(len(y)), lifted).reshape(len(y), len(y), -1)
    own = planes.diagonal().T
    margins = (own - planes)[~np.eye(len(y), dtype=bool)]

    def compute_objective(coefficients):
        fitted = np.maximum(own @ coefficients, 1e-6)
        residuals = np.log(fitted / y)
        return weights @ residuals**2, 2 * (weights * residuals / fitted) @ own

    bounds = [(lower, upper)] * feature_count + [(None, None)] * fit_intercept
    limits = (0, np.inf) if shape["curvature"] == "convex" else (-np.inf, 0)
    result = optimize.minimize(
        compute_objective,
        np.full(lifted.size, 0.3),
        method="SLSQP",
        jac=True,
        bounds=bounds * len(y),
        constraints=optimize.LinearConstraint(margins, *limits),
        options={"ftol": 1e-12, "maxiter": 2000},
    )
    model = sx.ConvexLeastSquares(**shape, loss="multiplicative", fit_intercept=fit_intercept)
    actual = weights @ np.log(model.fit(X, y, weights).predict(X) / y) ** 2
    assert_allclose([actual, model.report_.objective * weights.sum()], result.fun, 1e-5)


def test_support_function_with_rows_in_every_direction_and_at_the_origin():
    X = np.random.default_rng(0).standard_normal((60, 3))
    X[0] = 0
    y = np.abs(X).sum(axis=1)
    model = sx.ConvexLeastSquares(fit_intercept=False).fit(X, np.r_[6, y[1:]])
    assert_allclose(model.predict(5 * X), 5 * y, atol=1e-5)
    assert_allclose([model.report_.objective, model.report_.history[-1]], 36 / 60)


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        ("quantile", 8),
        ("expectile", stats.expectile([1, 2, 4, 8, 16], 0.7)),
        ("multiplicative", 4),
    ],
)
def test_constant_features_give_the_location_estimate(loss, expected):
    model = sx.ConvexLeastSquares(loss=loss, quantile=0.7).fit(np.ones((5, 2)), [1, 2, 4, 8, 16])
    assert model.predict([[3, 3]]) == pytest.approx([expected])


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        ([[1], [2]], [1, 0], "y is 0 in row 1"),
        ([[0, 0], [1, 2]], [1, 1], "positive at every row"),
        ([[-1], [1]], [1, 1], "positive at every row"),
    ],
)
def test_infeasible_multiplicative_fits_are_refused(X, y, message):
    model = sx.ConvexLeastSquares(curvature="concave", loss="multiplicative", fit_intercept=False)
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)


@pytest.mark.parametrize("loss", ["quantile", "expectile", "multiplicative"])
def test_large_univariate_fits_meet_the_optimality_conditions(loss):
    """No perturbation that keeps the fit convex decreases the loss."""
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 5, 3000)
    y = (1 + x**2) * rng.lognormal(0, 0.2, len(x))
    fitted = sx.ConvexLeastSquares(loss=loss, quantile=0.9).fit(x[:, None], y).predict(x[:, None])

    def compute_losses(values):
        asymmetry = np.abs(0.9 - (y < values))
        terms = {
            "quantile": asymmetry * np.abs(y - values),
            "expectile": asymmetry * (y - values) ** 2,
            "multiplicative": np.log(y / values) ** 2,
        }
        return terms[loss].mean(axis=-1)

    kinks = x - np.linspace(-1, 5, 100)[:, None]
    directions = np.vstack([kinks.clip(min=0), (-kinks).clip(min=0), x, -x, fitted, -fitted])
    assert compute_losses(fitted + 1e-3 * directions).min() >= compute_losses(fitted) * (1 - 1e-8)
