"""The minimax loss and `max_error`, against closed forms, linear programmes and enumeration."""

import itertools

import numpy as np
import pytest
from scipy.optimize import linprog

import spectraplex as sx
from spectraplex import SpectrahedralRegressor as Regressor
from spectraplex.convex.minimax import exchange

pytestmark = pytest.mark.filterwarnings("ignore::spectraplex.ShapeWarning")

GRID = np.linspace(-1, 1, 2521)[:, None]
POINTS = np.random.default_rng(0).uniform(-1, 1, (400, 2))
BOWL = (POINTS**2).sum(axis=1) + np.exp(POINTS[:, 0])


def compute_residuals(model, X, y):
    return model.predict(X) - y


def solve_by_enumeration(x, y, count, max_slope):
    """Return the least largest error over all assignments of consecutive rows to pieces."""
    errors = []
    lifted = np.c_[x, np.ones(len(x))]
    for cuts in itertools.combinations(range(1, len(x)), count - 1):
        piece = np.searchsorted(cuts, np.arange(len(x)), "right")
        below = np.kron(np.eye(count), lifted)
        reaching = (np.eye(count)[piece][:, :, None] * lifted[:, None]).reshape(len(x), -1)
        A = np.c_[np.vstack([below, -reaching]), -np.ones((count + 1) * len(x))]
        bounds = [(-max_slope, max_slope), (None, None)] * count + [(0, None)]
        errors.append(
            linprog(np.eye(A.shape[1])[-1], A, np.r_[np.tile(y, count), -y], bounds=bounds).fun
        )
    return min(errors)


@pytest.mark.parametrize("bound", [None, "upper", "lower"])
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("count", [1, 3, 7])
def test_parabola_reaches_the_closed_form(bound, sign, count):
    y = sign * GRID[:, 0] ** 2
    curvature = "convex" if sign > 0 else "concave"
    model = Regressor(size=count, cone="lp", loss="minimax", bound=bound, curvature=curvature)
    residuals = compute_residuals(model.fit(GRID, y), GRID, y)
    expected = (1 if bound else 0.5) / count**2
    assert abs(residuals).max() == pytest.approx(expected, rel=5e-3)
    assert model.report_.objective == pytest.approx(abs(residuals).max())
    assert {None: True, "upper": residuals.min() >= 0, "lower": residuals.max() <= 0}[bound]


@pytest.mark.parametrize("max_slope", [100, 1.5])
@pytest.mark.parametrize("seed", range(6))
def test_noisy_curve_reaches_the_enumerated_optimum(seed, max_slope):
    rng = np.random.default_rng(seed)
    x = np.sort(rng.uniform(-1, 1, 9))
    y = np.exp(2 * x) + 0.05 * rng.standard_normal(9)
    model = Regressor(size=3, cone="lp", loss="minimax", lipschitz=max_slope).fit(x[:, None], y)
    expected = solve_by_enumeration(x, y, 3, max_slope)
    assert model.report_.max_error == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("bound", [None, "upper"])
@pytest.mark.parametrize("count", [2, 5, 12])
def test_max_error_finds_the_least_count(bound, count):
    y = GRID[:, 0] ** 2
    tolerance = 1.01 * (1 if bound else 0.5) / count**2
    model = Regressor(cone="lp", max_error=tolerance, bound=bound).fit(GRID, y)
    assert model.function_.size == count
    assert abs(compute_residuals(model, GRID, y)).max() <= tolerance


@pytest.mark.parametrize(
    ("settings", "ratio"),
    [
        ({"size": 12, "block_size": 1}, 0.8),
        ({"size": 12, "block_size": 1, "bound": "upper"}, 0.9),
        ({"size": 2}, 0.8),
        ({"size": 3, "smooth": True, "monotone": [1, 0]}, 1),
        ({"size": 3, "fit_intercept": False, "bound": "lower"}, 1),
        ({}, 1),
    ],
    ids=str,
)
def test_largest_error_is_below_that_of_least_squares(settings, ratio):
    minimax, squared = (
        compute_residuals(Regressor(loss=loss, **settings).fit(POINTS, BOWL), POINTS, BOWL)
        for loss in ("minimax", "squared")
    )
    assert abs(minimax).max() <= ratio * abs(squared).max() + 1e-9
    assert settings.get("bound") != "upper" or minimax.min() >= 0
    assert settings.get("bound") != "lower" or minimax.max() <= 0


@pytest.mark.parametrize(
    "settings", [{}, {"cone": "lp"}, {"n_terms": 2, "cone": "socp"}, {"smooth": True}], ids=str
)
def test_max_error_is_met_in_several_features(settings):
    model = Regressor(max_error=0.06, **settings).fit(POINTS, BOWL)
    assert abs(compute_residuals(model, POINTS, BOWL)).max() <= 0.06
    assert model.function_.size <= 16
    assert model.function_.n_terms == settings.get("n_terms", model.function_.n_terms)


@pytest.mark.parametrize("bound", [None, "upper", "lower"])
def test_max_error_is_relative_under_logarithms(bound):
    x = np.geomspace(0.1, 100, 300)[:, None]
    y = x[:, 0] + 1 / x[:, 0]
    model = Regressor(max_error=0.02, log=True, cone="lp", bound=bound).fit(x, y)
    ratios = model.predict(x) / y - 1
    assert 0.01 < abs(ratios).max() <= 0.02
    assert {None: True, "upper": ratios.min() >= 0, "lower": ratios.max() <= 0}[bound]


@pytest.mark.parametrize(("feature_count", "cone"), [(1, "lp"), (1, None), (2, None)])
def test_unreachable_max_error_reports_the_least(feature_count, cone):
    # The center lies 1 above the corners, so every convex function has an error of at least 0.5.
    X = np.array([*itertools.product([-1, 0, 1], repeat=feature_count)])
    y = 1.0 * ~X.any(axis=1)
    with pytest.raises(sx.InputError, match=r"max_error=0.1 cannot .* can be met is 0.5005"):
        Regressor(max_error=0.1, cone=cone).fit(X, y)
    assert Regressor(max_error=0.5005, cone=cone).fit(X, y).report_.max_error <= 0.5005


def test_max_error_holds_on_rows_outside_the_working_set(backend, monkeypatch):
    monkeypatch.setattr(exchange, "CURVE_WORKING_ROWS", 8)
    X = GRID[::40]
    y = np.exp(3 * X[:, 0])
    model = Regressor(max_error=0.1, cone="lp", device=backend.device)
    function = model.fit(backend.convert(X), backend.convert(y)).function_
    assert abs(function(X) - y).max() <= 0.1
    monkeypatch.setattr(exchange, "CURVE_WORKING_ROWS", 100)
    assert function.size == Regressor(max_error=0.1, cone="lp").fit(X, y).function_.size


def test_max_error_finds_a_quadratic():
    model = Regressor(max_error=1e-6, cone="qp").fit(GRID, 3 * GRID[:, 0] ** 2)
    assert model.function_.quadratic.item() == pytest.approx(6, rel=1e-4)


def test_max_error_holds_beyond_the_working_set_in_several_features(monkeypatch):
    monkeypatch.setattr(exchange, "WORKING_ROWS", 40)
    model = Regressor(max_error=0.2, cone="lp", n_terms=1).fit(POINTS, BOWL)
    assert 0.1 < abs(compute_residuals(model, POINTS, BOWL)).max() <= 0.2


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"size": 3}, "chooses the size"), ({"loss": "huber"}, "minimizes the largest error")],
)
def test_max_error_refuses_conflicting_settings(settings, message):
    with pytest.raises(sx.InputError, match=message):
        Regressor(max_error=0.1, **settings).fit(POINTS, BOWL)
