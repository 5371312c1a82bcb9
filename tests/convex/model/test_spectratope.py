import math
from xml.etree import ElementTree

import cvxpy as cp
import meshio
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.spatial import ConvexHull

import spectraplex as sx


def make_body(matrices, block_size=None):
    return sx.Spectratope(sx.SpectrahedralFunction.from_matrices(matrices, block_size=block_size))


def make_ellipsoid(axes, center):
    """The eigenvalues of an arrow matrix with v in its first row are ±|v| and zeros."""
    d = len(center)
    matrices = np.zeros((d, d + 1, d + 1))
    matrices[:, 0, 1:] = matrices[:, 1:, 0] = axes
    return make_body(matrices + np.multiply.outer(center, np.eye(d + 1)))


def make_polytope(vertices):
    return make_body([np.diag(column) for column in np.transpose(vertices)], block_size=1)


def make_random_body(d, count, k):
    blocks = np.random.default_rng(0).standard_normal((1, d + 1, count, k, k))
    blocks[:, -1] = 0
    return sx.Spectratope(sx.SpectrahedralFunction(blocks + blocks.swapaxes(3, 4)))


def draw_directions(n, d):
    U = np.random.default_rng(1).standard_normal((n, d))
    return U / np.linalg.norm(U, axis=1, keepdims=True)


@pytest.mark.parametrize(("d", "error"), [(1, 1e-12), (2, 1e-6), (3, 1e-3), (5, 1e-2)])
def test_ellipsoid_matches_its_closed_form_in_any_units(d, error):
    units = 10.0 ** np.linspace(-4, 4, d)
    axes = np.random.default_rng(0).standard_normal((d, d)) * units[:, None]
    center = 50 * units
    body = make_ellipsoid(axes, center)
    U = draw_directions(50, d)
    assert_allclose(body.support(3 * U), 3 * (U @ center + np.linalg.norm(U @ axes, axis=1)))
    ball = math.pi ** (d / 2) / math.gamma(d / 2 + 1)
    assert body.volume() == pytest.approx(ball * abs(np.linalg.det(axes)), rel=error)
    assert body.contains(center + 0.9999 * U @ axes.T).all()
    assert not body.contains(center + 1.0001 * U @ axes.T).any()
    assert body.contains(center) is True


@pytest.mark.parametrize("d", [2, 3, 4])
def test_a_polytope_agrees_with_qhull(d):
    rng = np.random.default_rng(d)
    vertices = rng.standard_normal((14, d))
    points = rng.standard_normal((500, d))
    body = make_polytope(vertices)
    hull = ConvexHull(vertices)
    assert body.volume() == pytest.approx(hull.volume, rel=1e-9)
    inside = (np.c_[points, np.ones(500)] @ hull.equations.T <= 0).all(axis=1)
    assert (body.contains(points) == inside).all()
    assert body.contains(vertices).all()


def test_simplex_volume_is_exact_in_ten_dimensions():
    simplex = make_polytope(np.r_[np.eye(10), np.zeros((1, 10))])
    assert simplex.volume() == pytest.approx(1 / math.factorial(10), rel=1e-9)


@pytest.mark.parametrize(("count", "k"), [(6, 1), (3, 2), (1, 4), (2, 3)])
def test_extreme_points_and_constraints_agree_with_the_support(count, k):
    body = make_random_body(3, count, k)
    U = draw_directions(4, 3)
    vertices = body.extreme_points(U)
    assert_allclose((vertices * U).sum(axis=1), body.support(U))
    assert body.contains(vertices).all()
    assert not body.contains(vertices + 1e-3 * U).any()
    x = cp.Variable(3)
    rows = cp.Variable((4, 3))
    best = cp.Problem(cp.Maximize(U[0] @ x), body.to_cvxpy(x)).solve("CLARABEL")
    assert best == pytest.approx(body.support(U[0]), abs=1e-6)
    cp.Problem(cp.Maximize(cp.vdot(U, rows)), body.to_cvxpy(rows)).solve("CLARABEL")
    assert_allclose((rows.value * U).sum(axis=1), body.support(U), atol=1e-6)


def test_degenerate_bodies_have_no_volume_and_exact_membership():
    disk = make_ellipsoid(np.diag([1.0, 2, 0]), [0, 0, 5])
    assert disk.volume() == 0
    assert disk.contains([[0, 1.9, 5], [0, 2.1, 5], [0, 0, 5.01]]).tolist() == [True, False, False]
    assert_allclose(disk.mesh()[0][:, 2], 5)
    segment = make_polytope([[0, 0], [1, 1]])
    point = make_polytope([[1.0, 2.0]])
    assert_allclose(np.sort(segment.outline(), axis=0), [[0, 0], [1, 1]], atol=1e-12)
    assert point.contains([[1, 2], [1, 2.1]]).tolist() == [True, False]
    with pytest.raises(ValueError, match="spans 1 of 2"):
        segment.mesh()


@pytest.mark.filterwarnings("ignore:overflow:RuntimeWarning:meshio")  # how it spots a text STL
@pytest.mark.parametrize("suffix", [".stl", ".obj", ".PLY"])
def test_meshes_are_closed_and_face_outward(tmp_path, suffix):
    body = make_random_body(3, 1, 4)
    body.export(tmp_path / f"body{suffix}")
    mesh = meshio.read(tmp_path / f"body{suffix}")
    faces = mesh.cells_dict["triangle"]
    edges = {(a, b) for face in faces.tolist() for a, b in zip(face, np.roll(face, 1), strict=True)}
    assert len(edges) == faces.size
    assert edges == {(b, a) for a, b in edges}
    assert np.linalg.det(mesh.points[faces]).sum() / 6 == pytest.approx(body.volume(), rel=5e-3)


def test_outlines_run_anticlockwise(tmp_path):
    body = make_ellipsoid([[0, 2], [1, 0]], [3, 4])
    body.export(tmp_path / "body.csv")
    x, y = np.loadtxt(tmp_path / "body.csv", delimiter=",", skiprows=1).T
    assert_allclose(((x - 3) / 2) ** 2 + (y - 4) ** 2, 1)
    assert (x @ np.roll(y, -1) - y @ np.roll(x, -1)) / 2 == pytest.approx(2 * np.pi, rel=1e-4)
    body.export(tmp_path / "body.svg")
    assert len(ElementTree.parse(tmp_path / "body.svg").getroot()[0].get("points").split()) == len(
        x
    )


def test_a_body_is_saved_as_a_body(tmp_path):
    body = make_random_body(5, 2, 2)
    U = draw_directions(5, 5)
    body.save(tmp_path / "body.json")
    assert (sx.load(tmp_path / "body.json").support(U) == body.support(U)).all()
    with pytest.raises(ValueError, match=r'5 dimensions.*"\.json"'):
        body.export(tmp_path / "body.stl")


def test_only_a_support_function_makes_a_body():
    with pytest.raises(ValueError, match="B = 0"):
        sx.Spectratope(sx.SpectrahedralFunction(np.ones((1, 2, 1, 1, 1))))
    with pytest.raises(ValueError, match=r"pass shape \(n, 3\)"):
        make_random_body(3, 1, 2).contains([1, 2])


@pytest.mark.parametrize("solver", [None, "CLARABEL"])
@pytest.mark.parametrize(("count", "k"), [(6, 1), (3, 2), (1, 4)])
def test_constraints_are_accurate_for_a_tiny_body(count, k, solver):
    body = make_random_body(3, count, k)
    tiny = sx.Spectratope(body.function.replace(blocks=1e-9 * body.function.blocks))
    x = cp.Variable(3)
    value = cp.Problem(cp.Maximize(cp.sum(x)), tiny.to_cvxpy(1e-9 * x)).solve(solver)
    assert value == pytest.approx(body.support([1, 1, 1]), abs=1e-3)


def test_points_are_matched_by_label():
    function = make_ellipsoid([[1, 0], [0, 9]], [0, 0]).function.replace(feature_names=["1", "2"])
    body = sx.Spectratope(function)
    frame = pd.DataFrame({2: [5.0, 0.0], 1: [0.0, 5.0]})
    assert body.contains(frame).tolist() == [True, False]
    assert body.contains(frame.iloc[0]) is True


def test_outline_does_not_replace_a_data_table(tmp_path):
    (tmp_path / "data.csv").write_text("u,v,support\n1,0,2\n")
    with pytest.raises(ValueError, match="holds another table"):
        make_random_body(2, 3, 1).export(tmp_path / "data.csv")
    assert (tmp_path / "data.csv").read_text() == "u,v,support\n1,0,2\n"


@pytest.mark.filterwarnings("ignore:.*SCIPY backend")
def test_many_rows_share_one_semidefinite_constraint():
    body = make_random_body(2, 2, 3)
    U = draw_directions(70, 2)
    rows = cp.Variable((70, 2))
    constraints = body.to_cvxpy(rows)
    assert len(constraints) == 3
    cp.Problem(cp.Maximize(cp.vdot(U, rows)), constraints).solve("CLARABEL")
    assert_allclose(np.vecdot(rows.value, U), body.support(U), atol=1e-5)
