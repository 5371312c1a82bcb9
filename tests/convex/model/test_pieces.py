import math

import numpy as np
import pytest
from hypothesis import given, settings
from numpy.testing import assert_allclose

import spectraplex as sx
from spectraplex.convex.model.domain import Domain
from tests.convex.random_functions import (
    EXTENSIONS,
    HOSTILE_NAMES,
    draw_functions,
    make_function,
)


def make_max_affine(terms, rows, **arguments):
    blocks = np.array(terms, dtype=float).mT[..., None, None]
    return sx.SpectrahedralFunction(
        blocks, domain=Domain.from_rows(np.array(rows, float)), **arguments
    )


def test_pieces_of_one_feature_have_intervals_and_omit_inactive_ones():
    # A duplicate, a piece that only touches, and one that is active outside the domain.
    pieces = [[2, -1], [-1, 0], [1, 0], [1, 0], [0, 0], [9, -100]]
    f = make_max_affine([pieces], [[-2], [3]], feature_names=["load"])
    assert list(f.get_pieces()) == ["slope_load", "intercept", "lower", "upper"]
    assert_allclose(f.get_pieces(), [[-1, 0, -2, 0], [1, 0, 0, 1], [2, -1, 1, 3]])
    concave = f.replace(blocks=-f.blocks, curvature="concave")
    assert_allclose(concave.get_pieces(), f.get_pieces() * [-1, -1, 1, 1])


def test_sum_of_terms_has_the_combinations_that_occur():
    absolute_values = [[[1, 0, 0], [-1, 0, 0]], [[0, 1, 0], [0, -1, 0]], [[1, 1, 0], [-1, -1, 0]]]
    f = make_max_affine(absolute_values, [[-1, -1], [1, 1], [1, -1], [-1, 1]])
    expected = [[-2, -2], [-2, 0], [0, -2], [0, 2], [2, 0], [2, 2]]
    assert_allclose(f.get_pieces().iloc[:, :2], expected)


def test_pieces_that_coincide_on_a_degenerate_domain_leave_one():
    f = make_max_affine([[[1, 0, 0], [1, 1, -5], [-1, 0, 0]]], [[-1, 5], [1, 5]])
    assert f.get_pieces()["slope_x0"].tolist() == [-1, 1]


@settings(max_examples=6)
@given(draw_functions(["max-affine", "soft and hard"], logs=[False], extensions=["linear"]))
def test_pieces_reproduce_the_function_in_its_domain(case):
    f, X = case
    f = f.replace(temperatures=0)
    points = np.vstack([X, np.random.default_rng(0).dirichlet(np.full(12, 0.1), 300) @ X])
    pieces = f.get_pieces().iloc[:, : f.n_features + 1].to_numpy()
    values = f.sign * (np.c_[points, np.ones(len(points))] @ pieces.T)
    assert_allclose(f.sign * values.max(axis=1), f(points), atol=1e-8)


def test_pieces_have_a_column_for_each_level():
    f, _ = make_function("max-affine", 1, extensions=["categorical"], feature_names=["x", "site"])
    offsets = f.get_pieces()[["slope_site=10", "slope_site=20", "slope_site=30"]]
    assert (offsets == [0.2, -0.4, 0.5]).all(axis=None)


@given(draw_functions(extensions=[name for name in EXTENSIONS if name != "parameters"]))
def test_printed_formula_evaluates_to_the_function(case):
    f, X = case
    if f.blocks.size > 80:
        assert str(f) == repr(f)
    elif f.blocks.size <= 60:
        namespace = {f"x{index}": value for index, value in enumerate(X[0])}
        namespace |= {f"x{index}": str(int(X[0, index])) for index in f.categorical}
        namespace |= {"exp": math.exp, "log": math.log, "hypot": math.hypot}
        exec(str(f), namespace := namespace | {"eigvalsh": np.linalg.eigvalsh})
        assert namespace["f"] == pytest.approx(f(X[0]), rel=1e-4, abs=1e-4)


def test_printed_formula_uses_names_and_escapes_control_characters():
    f = make_max_affine(
        [[[2, -1], [-0.5, 0]]], [[0], [1]], feature_names=["load"], target_name="cost"
    )
    assert str(f) == "cost = max(\n    2*load - 1,\n    -0.5*load,\n)"
    assert str(make_function("affine", feature_names=HOSTILE_NAMES)[0]).isprintable()
