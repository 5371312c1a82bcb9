import numpy as np
import pytest
from scipy.spatial.distance import pdist

import spectraplex as sx
from spectraplex.designs import Distances, RankOne


def test_measurements_are_squared_distances():
    points = np.random.default_rng(0).standard_normal((7, 3))
    design = Distances(*np.triu_indices(7, 1), 7)
    expected = pdist(points, "sqeuclidean")
    assert design.apply(points @ points.T) == pytest.approx(expected)
    assert design.measure(design.lift(points)) == pytest.approx(expected)
    assert design[3:9].apply(points @ points.T) == pytest.approx(expected[3:9])


def test_products_match_explicit_rows_with_repeated_and_equal_indices():
    rng = np.random.default_rng(0)
    rows, columns = rng.integers(5, size=(2, 30))
    vector = rng.standard_normal(30)
    factor = rng.standard_normal((5, 2))
    designs = Distances(rows, columns, 5), RankOne(np.eye(5)[rows] - np.eye(5)[columns])
    for compute in [
        lambda design: design.adjoint(vector),
        lambda design: design.pull(vector, design.lift(factor)),
        lambda design: design.apply_diagonal(factor[:, 0]),
        lambda design: design.adjoint_diagonal(vector),
        lambda design: design.sum_squared_matrices(),
    ]:
        np.testing.assert_allclose(*map(compute, designs), atol=1e-12)


@pytest.mark.parametrize(
    ("rows", "columns", "message"),
    [([0, 1], [0, 1], "different points"), ([0], [3], "columns"), ([0, 1], [2], "one of each")],
)
def test_invalid_pairs_raise(rows, columns, message):
    with pytest.raises(ValueError, match=message):
        Distances(rows, columns, 3)


def make_network(size, squared_radius, seed):
    """Return centered points, the design of the pairs in range, and their squared distances."""
    points = np.random.default_rng(seed).random((size, 2))
    squares = pdist(points, "sqeuclidean")
    in_range = squares < squared_radius
    design = Distances(*np.triu_indices(size, 1), size)[in_range]
    return points - points.mean(axis=0), design, squares[in_range]


@pytest.mark.parametrize(("squared_radius", "max_rank"), [(0.3, 2), (2, None)])
def test_exact_distances_give_the_centered_gram_matrix(squared_radius, max_rank):
    points, design, y = make_network(30, squared_radius, 0)
    model = sx.TraceRegressor(max_rank=max_rank).fit(design, y)
    np.testing.assert_allclose(model.matrix_, points @ points.T, atol=1e-6)
    assert model.report_.identified


@pytest.mark.parametrize("settings", [{"alpha": 1e-3}, {"trace": 3.0}, {"loss": "huber"}])
def test_centroid_is_at_the_origin(settings):
    _, design, y = make_network(12, 0.6, 0)
    y = y * np.random.default_rng(0).normal(1, 0.05, len(y))
    model = sx.TraceRegressor(check_identifiability=False, **settings).fit(design, y)
    assert abs(model.factor_.sum(axis=0)).max() < 1e-10


@pytest.mark.parametrize("seed", range(3))
def test_sparse_noisy_network_is_unfolded(seed):
    points, design, y = make_network(120, 0.07, seed)
    y = y * np.random.default_rng(seed).normal(1, 0.02, len(y)) ** 2
    gram = points @ points.T
    model = sx.TraceRegressor(max_rank=2).fit(design, y)
    assert np.linalg.norm(model.matrix_ - gram) < 0.05 * np.linalg.norm(gram)


@pytest.mark.parametrize("shared_count", [0, 1])
def test_disconnected_or_hinged_graph_is_not_identified(shared_count):
    points = np.random.default_rng(0).random((16, 2))
    rows, columns = np.triu_indices(16, 1)
    design = Distances(rows, columns, 16)[(columns < 8 + shared_count) | (rows >= 8)]
    with pytest.warns(sx.IdentifiabilityWarning):
        sx.TraceRegressor(max_rank=2).fit(design, design.apply(points @ points.T))
