import numpy as np
import pytest
from hypothesis import given, settings
from numpy.testing import assert_allclose

import spectraplex as sx
from spectraplex.convex.model.domain import Domain
from tests.convex.random_functions import draw_functions, make_function


def make_distance(transform, offset, y_scale=1.0, y_offset=0.0):
    """Return ‖u − (0.3, 0)‖ as a function of x = u @ transform + offset, for u in a square."""
    u = np.random.default_rng(0).uniform(-1, 1, (200, 2))
    A = np.array([[[1.0, 0], [0, -1]], [[0, 1], [1, 0]]])
    slopes = np.tensordot(np.linalg.inv(transform), A, 1)
    B = -0.3 * A[0] - np.tensordot(offset, slopes, 1) + y_offset * np.eye(2)
    domain = Domain.from_rows(u @ transform + offset)
    return sx.SpectrahedralFunction.from_matrices(y_scale * slopes, y_scale * B, domain=domain)


@settings(max_examples=40)
@given(draw_functions())
def test_no_feasible_point_is_better_than_the_optimum(case):
    f, X = case
    X[:, f.parameter_indices] = X[0, f.parameter_indices]
    optimum = f.find_optimum({index: X[0, index] for index in f.parameter_indices})
    assert optimum.value == pytest.approx(f(optimum.x), abs=1e-12)
    g = f.in_logs()
    rows = f.encode(X)
    point = f.encode(optimum.x)
    for array in (rows, point):
        array[:, f.variable_indices] = f.compute_coordinates(array)
    normals, limits = f.inequalities()
    assert (normals @ point[0] <= limits + 1e-7).all()
    nearby = point + 1e-3 * (rows - point)
    nearby[:, list(f.categorical)] = point[:, list(f.categorical)]
    excess = g.evaluate_encoded(np.vstack([rows, nearby])) - g.evaluate_encoded(point)
    assert (f.sign * excess).min() >= -1e-7


@pytest.mark.parametrize(
    ("transform", "offset", "y_scale", "y_offset"),
    [
        (np.diag([1e9, 1]), [1.7e12, 0], 1, 0),
        (np.diag([1e-12, 1e12]), [0, 0], 1e-9, 0),
        (np.eye(2), [0, 0], 1e15, 1e6),
        ([[3e7, 3e7], [0, 300]], [1.7e9, 1.7e9], 1, 0),
    ],
    ids=["timestamps", "small target", "large target", "nearly collinear"],
)
def test_optimum_is_independent_of_units(transform, offset, y_scale, y_offset):
    x = make_distance(np.array(transform), offset, y_scale, y_offset).find_optimum().x
    assert_allclose((x - offset) @ np.linalg.inv(transform), [0.3, 0], atol=1e-6)


def test_optimum_respects_fixed_constant_and_collinear_features():
    f = make_distance(np.eye(2), [0, 0]).replace(feature_names=["a", "b"])
    assert_allclose(f.find_optimum({"b": 0.5}).x, [0.3, 0.5], atol=1e-4)
    assert f.find_optimum({"b": 0.4, "a": 0.0}).value == pytest.approx(0.5)
    line = np.linspace(-1, 1, 9)
    for rows, expected in [
        (np.c_[line, line], [0.15, 0.15]),
        (np.c_[line, 0 * line + 2], [0.3, 2]),
    ]:
        assert_allclose(
            f.replace(domain=Domain.from_rows(rows)).find_optimum().x, expected, atol=1e-4
        )


def test_missing_optimum_is_explained():
    f, X = make_function("cones", extensions=["parameters"], feature_names=list("pqabc"))
    parameters = {"p": X[0, 0], "q": X[0, 1]}
    with pytest.raises(ValueError, match=r'"q" is a parameter'):
        f.find_optimum({"p": X[0, 0]})
    with pytest.raises(ValueError, match=r'"b" is fixed at 9, outside the domain'):
        f.find_optimum(parameters | {"b": 9})
    with pytest.raises(ValueError, match=r'"a" is fixed .* and feature "b" .* outside the domain'):
        f.find_optimum(parameters | {"a": X[:, 2].min(), "b": X[:, 3].max()})
    with pytest.raises(ValueError, match="unbounded"):
        sx.SpectrahedralFunction.from_matrices([[[1]]]).find_optimum()
