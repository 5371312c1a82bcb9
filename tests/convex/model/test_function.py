import copy
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import spectraplex as sx
from spectraplex.convex.definition import CategoricalFeature, LinearFeature
from tests.convex.random_functions import (
    EXTENSIONS,
    draw_functions,
    evaluate_by_definition,
    make_function,
)

NORM = [[[1, 0], [0, -1]], [[0, 1], [1, 0]]]


def differentiate_numerically(f, evaluate, X):
    """Return central differences along the last axis, and zeros for categorical features."""
    steps = 1e-6 * np.eye(f.n_features)
    steps[list(f.categorical)] = 0
    return np.stack([(evaluate(X + step) - evaluate(X - step)) / 2e-6 for step in steps], axis=-1)


def redraw_variables(f, X, rng):
    rows = X.copy()
    rows[:, f.variable_indices] = 3 * rng.standard_normal((len(X), len(f.variable_indices)))
    return rows


@given(draw_functions())
def test_values_follow_the_definition(case):
    f, X = case
    assert_allclose(f(X), evaluate_by_definition(f, X), rtol=1e-12, atol=1e-12)
    assert type(f(X[0])) is float
    assert f(X[0]) == pytest.approx(f(X)[0], rel=1e-13, abs=1e-14)


@given(draw_functions(extensions=()))
def test_value_of_a_row_is_independent_of_the_batch(case):
    f, X = case
    assert f(X[0]) == f(X)[0]
    assert_allclose(f.gradient(X[0]), f.gradient(X)[0], rtol=1e-13, atol=1e-15)


@given(draw_functions())
def test_gradients_match_finite_differences(case):
    f, X = case
    assert_allclose(f.gradient(X), differentiate_numerically(f, f, X), rtol=1e-5, atol=1e-6)


@given(draw_functions())
def test_hessians_match_finite_differences(case):
    f, X = case
    expected = differentiate_numerically(f, f.gradient, X)
    assert_allclose(f.hessian(X), expected, rtol=1e-4, atol=1e-6 * max(1, np.abs(expected).max()))
    assert f.hessian(X[0]).shape == (f.n_features, f.n_features)


def test_hessian_of_the_norm_is_finite_at_its_kink():
    hessians = sx.SpectrahedralFunction.from_matrices(NORM).hessian([[0, 2], [0, 0]])
    assert_allclose(hessians, [[[0.5, 0], [0, 0]], np.zeros((2, 2))], atol=1e-15)


@pytest.mark.parametrize("method", ["evaluate", "gradient", "hessian", "eigengap"])
def test_chunks_and_empty_input_give_consistent_results(method):
    f, X = make_function("soft cones", extensions=EXTENSIONS, log="x")
    compute = getattr(f, method)
    assert_allclose(compute(np.tile(X, (1100, 1)))[-12:], compute(X), rtol=1e-10, atol=1e-12)
    assert compute(X[:0]).shape == compute(X)[:0].shape


@given(draw_functions())
def test_function_has_its_curvature_in_the_variables(case):
    f = case[0].in_logs()
    rng = np.random.default_rng(0)
    first, second = (redraw_variables(f, np.tile(case[1], (16, 1)), rng) for _ in range(2))
    assert (f.sign * ((f(first) + f(second)) / 2 - f((first + second) / 2))).min() >= -1e-12


@given(draw_functions(logs=[False]))
def test_tangents_are_supporting_planes(case):
    f, X = case
    slopes, intercepts = f.tangents(X)
    assert_allclose(np.vecdot(slopes, X) + intercepts, f(X), atol=1e-12)
    rng = np.random.default_rng(0)
    for rows in (redraw_variables(f, X, rng) for _ in range(10)):
        assert (f.sign * (f(rows) - np.vecdot(slopes, rows) - intercepts)).min() >= -1e-12


@given(draw_functions(), st.data())
def test_fix_features_gives_the_function_of_the_remaining_features(case, data):
    f, X = case
    fixed = data.draw(st.sets(st.sampled_from(range(f.n_features)))) - {f.variable_indices[-1]}
    restricted = f.fix_features({index: X[0, index] for index in fixed})
    X[:, list(fixed)] = X[0, list(fixed)]
    free = [index for index in range(f.n_features) if index not in fixed]
    assert_allclose(restricted(X[:, free]), f(X), rtol=1e-11, atol=1e-12)
    assert_allclose(restricted.bounds[0], f.bounds[0][free])
    normals, limits = restricted.inequalities()
    point = X[0, free]
    point[restricted.variable_indices] = restricted.compute_coordinates(X[:1, free])[0]
    assert (normals @ point <= limits + 1e-12).all()


@pytest.mark.parametrize(
    ("fixed", "message"),
    [
        ({"d": 1}, 'no column "d"'),
        ({"a": 1, 0: 2}, "several values"),
        ({"a": np.nan}, "NaN"),
        ({"a": -1}, "positive"),
        ({"a": 1, "b": 1, "c": 1}, "leaves no feature"),
    ],
)
def test_invalid_fixed_values_are_refused(fixed, message):
    f, _ = make_function("cones", log=True, feature_names=["a", "b", "c"])
    with pytest.raises(ValueError, match=message):
        f.fix_features(fixed)


def test_quadratic_matrix_is_kept_in_any_units():
    Q = np.array([[2e-18, 1e-3], [1e-3, 3e12]])
    f = sx.SpectrahedralFunction(np.zeros((1, 3, 1, 1, 1)), quadratic=Q)
    assert_allclose(f.quadratic, Q, rtol=1e-13)
    assert f([1e9, 1e-6]) == pytest.approx(3.5)
    assert f.cone == "qp"
    with pytest.raises(ValueError, match="negative semidefinite"):
        f.replace(quadratic=Q, curvature="concave")


def test_levels_are_matched_as_text_in_every_container():
    region = CategoricalFeature(1, ["north", "2020"], [1.0, 2.0])
    f = sx.SpectrahedralFunction.from_matrices([[[3]]], linear=[region], feature_names=["x", "r"])
    frame = pd.DataFrame({"r": ["2020", "north"], "x": [1, 2]})
    containers = [frame, frame.astype({"r": "category"}), pl.from_pandas(frame), pa.table(frame)]
    for X in [*containers, frame.to_dict("list"), [[1, 2020.0], [2, "north"]]]:
        assert f(X).tolist() == [5, 7]
    assert f(frame.iloc[0]) == f([1, 2020]) == f(np.array([1.0, 2020])) == 5
    with pytest.raises(ValueError, match=r'column "r" is "south" in row 1.*"north"'):
        f(frame.assign(r=["north", "south"]))
    with pytest.raises(ValueError, match=r"NaN.* in row 1"):
        f(frame.assign(x=[1, np.nan]))


def test_columns_with_permuted_row_labels_are_refused():
    f, X = make_function("cones", feature_names=["a", "b", "c"])
    frame = pd.DataFrame(X, columns=f.feature_names)
    assert_array_equal(f(dict(frame)), f(X))
    with pytest.raises(ValueError, match="same row labels in different orders"):
        f(dict(frame) | {"b": frame.b.sort_values()})


@pytest.mark.parametrize("extensions", [["quadratic"], EXTENSIONS])
def test_gpu_gives_the_same_values_and_gradients(cupy, extensions):
    f, X = make_function("one cone", 2, extensions=extensions, log="x")
    assert_allclose(f.evaluate_encoded(cupy.asarray(f.encode(X))).get(), f(X), rtol=1e-10)
    if f.categorical:
        f = f.fix_features({5: 10})
        X = X[:, :5].copy()
    assert_allclose(f.gradient(cupy.asarray(X)).get(), f.gradient(X), rtol=1e-9)


def test_integer_labels_are_matched_by_label():
    f, X = make_function("cones", feature_names=["2020", "2021", "2022"])
    frame = pd.DataFrame(X, columns=[2020, 2021, 2022]).iloc[:, ::-1]
    assert_array_equal(f(frame), f(X))
    assert f(frame.iloc[0]) == f(frame.iloc[0].to_dict()) == f(X[0])
    assert f.replace(feature_names=None)({2: X[0, 2], 0: X[0, 0], 1: X[0, 1]}) == f(X[0])


def test_tangents_of_a_log_fit_are_refused_since_they_may_cross():
    f, X = make_function("soft", log=True)
    with pytest.raises(ValueError, match=r"in_logs\(\)\.tangents"):
        f.tangents(X)


def test_norm_from_matrices():
    f = sx.SpectrahedralFunction.from_matrices(NORM)
    assert f([3, 4]) == 5
    assert_allclose(f.gradient([3, 4]), [0.6, 0.8])
    assert_allclose(f.eigengap([[3, 4], [0, 0]]), [[10], [0]])
    assert (f.size, f.block_size, f.n_terms, f.cone) == (2, 2, 1, "socp")
    assert f.bounds[1].tolist() == [np.inf, np.inf]
    assert f(np.empty((0, 2))).shape == (0,)


def test_block_diagonal_matrices_are_split():
    A = [np.diag([1.0, -1, 0])]
    B = np.diag([0, 0, 0.5])
    f = sx.SpectrahedralFunction.from_matrices(A, B, block_size=1)
    assert f.blocks.shape == (1, 2, 3, 1, 1)
    assert f([[-2], [0.1], [3]]).tolist() == [2, 0.5, 3]
    assert_allclose(f.replace(curvature="concave").eigengap([[2], [0.25]]), [[2.5], [0.5]])
    with pytest.raises(ValueError, match="outside their diagonal blocks"):
        sx.SpectrahedralFunction.from_matrices(NORM, block_size=1)


@pytest.mark.parametrize(
    ("structure", "cone"),
    [("max-affine", "lp"), ("cones", "socp"), ("matrix", "sdp"), ("soft", "gp")],
)
def test_cone_names_the_setting_that_allows_the_structure(structure, cone):
    assert make_function(structure)[0].cone == cone


def test_every_container_gives_the_same_values():
    f, _ = make_function("matrix", feature_names=["a", "b", "c"])
    X = np.arange(18.0).reshape(6, 3)
    frame = pd.DataFrame(X, columns=["a", "B", "c"]).assign(note="text").iloc[:, ::-1]
    read_only = X.copy()
    read_only.flags.writeable = False
    containers = [X.astype("f4"), X.astype(int), X.tolist(), np.asfortranarray(X), read_only, frame]
    containers += [
        np.repeat(X, 2, axis=0)[::2],
        pl.from_pandas(frame),
        pa.table(frame),
        frame.to_dict("list"),
    ]
    for container in containers:
        assert_array_equal(f(container), f(X))
    assert f(frame.iloc[2]) == f({"c": 8, "b": 7, "a": 6}) == f(X[2])


@pytest.mark.parametrize("method", ["evaluate", "gradient", "hessian", "eigengap"])
@pytest.mark.parametrize(
    ("X", "message"),
    [
        ([[1, 2]], r"shape \(1, 2\), but the function has 3 features"),
        (np.array([[1, 1, 1], [1, np.nan, 1]]), "NaN.* in row 1"),
        (np.array([1, np.inf, 1]), "infinite"),
        ([[1, 1, 1], [1, 1, 0]], 'column "c" is 0 in row 1'),
        ([[1, "x", 1]], "not a number"),
    ],
)
def test_invalid_points_are_located(method, X, message):
    f, _ = make_function("max-affine", log=True, feature_names=["a", "b", "c"])
    with pytest.raises(ValueError, match=message):
        getattr(f, method)(X)


@pytest.mark.parametrize(("log", "magnitude"), [(False, 1e308), ("y", 1e3)])
def test_an_overflow_is_an_error(log, magnitude):
    f = sx.SpectrahedralFunction.from_matrices([[[4.0]]], log=log)
    with pytest.raises(ValueError, match="overflows in row 1"):
        f([[1], [magnitude]])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"blocks": np.zeros((2, 2, 2))}, "from_matrices"),
        ({"blocks": np.triu(np.ones((1, 4, 1, 2, 2)))}, "symmetric"),
        ({"blocks": np.zeros((1, 3, 1, 1, 1))}, "the domain has 3 features"),
        ({"curvature": "flat"}, '"convex", "concave"'),
        ({"linear": [LinearFeature(4, 1, 0, 1)]}, "distinct and below 4"),
        ({"quadratic": np.eye(2)}, r"expected \(3, 3\)"),
        ({"temperatures": -1}, "temperatures=-1"),
        ({"temperatures": [1, 2]}, "one for each"),
        ({"log": "z"}, 'log="z" is invalid'),
        ({"feature_names": "abc"}, "list of 3 strings"),
        ({"feature_names": ["a", "b", "a"]}, 'two features are named "a"'),
    ],
)
def test_invalid_arguments_are_named(changes, message):
    with pytest.raises(ValueError, match=message):
        make_function("affine")[0].replace(**changes)


def test_function_is_immutable_and_can_be_copied():
    blocks = np.ones((1, 2, 1, 1, 1))
    f = sx.SpectrahedralFunction(blocks, log="y", target_name="cost")
    blocks[:] = 5
    assert f([0]) == pytest.approx(np.e)
    with pytest.raises(AttributeError, match="immutable"):
        f.curvature = "concave"
    with pytest.raises(ValueError, match="read-only"):
        f.blocks[0] = 0
    for duplicate in (pickle.loads(pickle.dumps(f)), copy.deepcopy(f)):
        assert (duplicate([2]), duplicate.target_name) == (f([2]), "cost")
        assert not duplicate.blocks.flags.writeable
