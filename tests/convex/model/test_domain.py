import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import spectraplex as sx
from spectraplex.convex.model.domain import Domain
from tests.convex.random_functions import draw_functions


def get_inequalities(domain):
    blocks = np.zeros((1, len(domain.lower) + 1, 1, 1, 1))
    return sx.SpectrahedralFunction(blocks, domain=domain).inequalities()


def contains_rows(domain, X):
    projections = X @ domain.normals.T
    in_box = ((domain.lower <= X) & (domain.upper >= X)).all(axis=1)
    return in_box & ((domain.slab_lower <= projections) & (projections <= domain.slab_upper)).all(1)


def draw_correlated_rows(seed, n, d):
    rng = np.random.default_rng(seed)
    return rng.standard_t(3, (n, d)) @ rng.standard_normal((d, d))


@given(st.integers(0, 1000), st.sampled_from([1, 2, 5, 9000]), st.sampled_from([1, 2, 3, 7, 40]))
def test_domain_contains_every_row_and_every_facet_is_tight(seed, n, d):
    X = draw_correlated_rows(seed, n, d) * 10.0 ** np.linspace(-8, 8, d) + np.arange(d) % 2 * 1e3
    domain = Domain.from_rows(X)
    assert contains_rows(domain, X).all()
    normals, limits = get_inequalities(domain)
    slack = (limits - X @ normals.T).min(axis=0)
    assert (slack <= 1e-13 * np.abs(normals) @ np.abs(X).max(axis=0)).all()


@given(draw_functions(extensions=()))
def test_bounds_are_the_box_of_the_raw_rows(case):
    f, X = case
    lower, upper = f.bounds
    assert ((lower <= X) & (upper >= X)).all()
    assert_allclose([lower, upper], [X.min(axis=0), X.max(axis=0)], rtol=1e-13)


def test_domain_does_not_depend_on_units_or_threads():
    X = draw_correlated_rows(0, 20_000, 3)
    probes = 10 * draw_correlated_rows(1, 2000, 3)
    scale = np.array([1e-6, 1, 1e9])
    offset = np.array([5e-6, -300, 0])
    inside = contains_rows(Domain.from_rows(X), probes)
    assert 0 < inside.sum() < len(inside)
    transformed = Domain.from_rows(X * scale + offset, n_jobs=2)
    assert (contains_rows(transformed, probes * scale + offset) == inside).all()


def test_constant_and_collinear_columns_give_a_degenerate_domain():
    line = np.linspace(0, 1, 20)
    domain = Domain.from_rows(np.c_[line, 2 * line, np.ones(20)])
    probes = np.array([[0.5, 1, 1], [0.5, 1.001, 1], [0.5, 1, 1.001]])
    assert contains_rows(domain, probes).tolist() == [True, False, False]


def test_slabs_remove_most_of_the_power_plant_box(data_file):
    X = pd.read_csv(data_file("power_plant.csv")).drop(columns="power").to_numpy()
    domain = Domain.from_rows(X)
    box = np.random.default_rng(0).uniform(domain.lower, domain.upper, (20_000, 4))
    # The convex hull of the rows holds 17% of the box.
    assert 0.17 < contains_rows(domain, box).mean() < 0.5
