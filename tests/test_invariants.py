"""Invariants of every fit, on random problems and parameters."""

import runpy

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import spectraplex as sx

pytestmark = [
    pytest.mark.filterwarnings("ignore::spectraplex.OutlierWarning"),
    pytest.mark.filterwarnings("ignore::spectraplex.ShapeWarning"),
    pytest.mark.filterwarnings("ignore::spectraplex.IdentifiabilityWarning"),
]

SEEDS = st.integers(0, 10**6)
STRUCTURES = st.sampled_from(
    [
        {},
        {"size": 1},
        {"size": 3},
        {"size": 4, "block_size": 1},
        {"size": 4, "block_size": 2, "smooth": True},
        {"size": 2, "n_terms": 3},
    ]
)
CURVATURES = st.sampled_from(["convex", "concave"])
LOSSES = st.sampled_from([{}, {"loss": "huber"}, {"loss": "quantile"}, {"bound": "upper"}])


def make_convex_problem(seed):
    """Correlated rows, and a noisy target that is neither convex nor concave."""
    rng = np.random.default_rng(seed)
    n, d = rng.integers(15, 120), rng.integers(1, 4)
    X = rng.standard_normal((n, d)) @ (np.eye(d) + 0.5 * rng.standard_normal((d, d)))
    ridges = np.abs(X @ rng.standard_normal((d, 3)) + 0.5) @ rng.standard_normal(3)
    return rng, X, ridges + 0.1 * rng.standard_t(3, n)


@given(SEEDS, STRUCTURES, CURVATURES, LOSSES)
def test_curvature_and_slope_limits_hold_far_from_the_data(seed, structure, curvature, loss):
    rng, X, y = make_convex_problem(seed)
    d = X.shape[1]
    signs, bounds = rng.integers(-1, 2, d), rng.uniform(0.2, 3, d)
    limits = {"curvature": curvature, "monotone": signs, "lipschitz": bounds}
    f = sx.SpectrahedralRegressor(**structure, **loss, **limits).fit(X, y).function_
    a, b = rng.standard_normal((2, 300, d)) * 10 ** rng.uniform(-1, 2, (300, 1))
    jensen_gap = (f(a) + f(b)) / 2 - f((a + b) / 2)
    assert (jensen_gap if curvature == "convex" else -jensen_gap).min() > -1e-9
    slopes = np.transpose([f(a + step) - f(a) for step in np.eye(d)])
    assert (slopes * signs).min() > -1e-9
    assert (np.abs(slopes) - bounds).max() < 1e-9
    if "bound" in loss:
        assert (f(X) - y).min() > -1e-9


@given(SEEDS, STRUCTURES, CURVATURES)
def test_units_and_row_order_do_not_change_a_convex_fit(seed, structure, curvature):
    rng, X, y = make_convex_problem(seed)
    model = sx.SpectrahedralRegressor(**structure, curvature=curvature)
    expected = model.fit(X, y).predict(X)
    order = rng.permutation(len(y))
    np.testing.assert_allclose(
        model.fit(X[order], y[order]).predict(X), expected, atol=1e-3 * y.std()
    )
    scales = 10 ** rng.uniform(-6, 6, X.shape[1])
    converted = (X + 100 * rng.standard_normal(X.shape[1])) * scales
    predicted = model.fit(converted, 1e4 * y - 3e5).predict(converted)
    np.testing.assert_allclose((predicted + 3e5) / 1e4, expected, atol=1e-3 * y.std())


@given(SEEDS, STRUCTURES, CURVATURES, st.booleans())
def test_files_and_exports_equal_predict(tmp_path_factory, seed, structure, curvature, log):
    rng, X, y = make_convex_problem(seed)
    transform = np.exp if log else np.asarray
    model = sx.SpectrahedralRegressor(**structure, curvature=curvature, log=log).fit(
        transform(X), transform(y)
    )
    points, directory = rng.standard_normal((4, X.shape[1])), tmp_path_factory.mktemp("exports")
    expected = model.predict(transform(points))
    model.function_.save(directory / "model.json")
    np.testing.assert_array_equal(sx.load(directory / "model.json")(transform(points)), expected)
    model.function_.export(directory / "model.py")
    module = runpy.run_path(str(directory / "model.py"))
    np.testing.assert_allclose(module["predict"](transform(points)), expected, 1e-9, 1e-9)
    expression = model.function_.in_logs().to_cvxpy(cp.Constant(points))
    np.testing.assert_allclose(transform(expression.value), expected, 1e-9, 1e-9)


def make_trace_problem(seed):
    """Rank-one rows, possibly underdetermined, of a matrix that need not be PSD."""
    rng = np.random.default_rng(seed)
    size = rng.integers(2, 6)
    Z = rng.standard_normal((rng.integers(size, 4 * size**2), size)) * 10 ** rng.uniform(
        -1, 1, size
    )
    y = (Z @ rng.standard_normal((size, 3))) ** 2 @ [1, 1, -0.3]
    return rng, Z, y / y.std() + 0.1 * rng.standard_normal(len(Z))


@given(SEEDS, st.sampled_from([{}, {"alpha": 0.1}, {"trace": 1.0}]), st.sampled_from([0.3, 1e-3]))
def test_a_matrix_is_psd_and_its_gap_reaches_the_optimum(seed, settings, tol):
    _, Z, y = make_trace_problem(seed)
    fit = sx.TraceRegressor(**settings, tol=tol).fit(Z, y)
    assert np.linalg.eigvalsh(fit.matrix_)[0] > -1e-12 * np.trace(fit.matrix_) - 1e-300

    matrix = cp.Variable(fit.matrix_.shape, PSD=True)
    residual = cp.sum(cp.multiply(Z @ matrix, Z), axis=1) - y
    objective = cp.sum_squares(residual) / (2 * len(y)) + settings.get("alpha", 0) * cp.trace(
        matrix
    )
    constraints = [cp.trace(matrix) == 1] if "trace" in settings else []
    optimum = cp.Problem(cp.Minimize(objective), constraints).solve("CLARABEL")
    assert fit.report_.objective - fit.report_.gap <= optimum * (1 + 1e-6) + 1e-8
    matrix.value = fit.matrix_
    assert fit.report_.objective == pytest.approx(objective.value, rel=1e-9, abs=1e-12)


@given(SEEDS)
def test_units_and_row_order_do_not_change_a_trace_regression(seed):
    rng, Z, y = make_trace_problem(seed)
    order, scales = rng.permutation(len(y)), 10 ** rng.uniform(-3, 3, Z.shape[1])
    model = sx.TraceRegressor(tol=1e-8)
    expected = model.fit(Z, y).predict(Z)
    model.fit(Z[order] * scales, 1e6 * y[order])
    np.testing.assert_allclose(model.predict(Z * scales) / 1e6, expected, atol=1e-3)
