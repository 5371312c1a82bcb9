import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.utils.estimator_checks import check_estimator

import spectraplex as sx


def directions(n, d, seed=0):
    return np.random.default_rng(seed).standard_normal((n, d))


@pytest.mark.parametrize("d", [1, 2, 3, 4])
def test_a_ball_away_from_the_origin_from_directions_of_any_length(d):
    U, centre = directions(400, d), np.arange(1.0, d + 1) * 5
    body = sx.SpectratopeRegressor().fit(U, U @ centre + 2 * np.linalg.norm(U, axis=1)).body_
    V = directions(100, d, seed=1)
    V /= np.linalg.norm(V, axis=1, keepdims=True)
    assert_allclose(body.support(V), V @ centre + 2, atol=0.02)
    assert body.contains([centre, 0 * centre]).tolist() == [True, False]


def test_blocks_of_one_give_the_vertices_of_a_polytope():
    corners, U = np.array([[0, 0], [4, 0], [0, 3]]), directions(100, 2)
    fit = sx.SpectratopeRegressor(size=3, block_size=1).fit(U, (U @ corners.T).max(axis=1))
    assert_allclose(sorted(fit.body_.outline().round(4).tolist()), sorted(corners.tolist()))
    assert fit.body_.volume() == pytest.approx(6, rel=1e-5)
    assert clone(fit).get_params()["block_size"] == 1


def test_noise_does_not_make_the_search_overfit():
    U, V = directions(150, 2), directions(500, 2, seed=1)
    U, V = (W / np.linalg.norm(W, axis=1, keepdims=True) for W in (U, V))
    support = np.linalg.norm(U * [2, 1], axis=1) + 0.1 * directions(150, 1, seed=2)[:, 0]
    errors = sx.SpectratopeRegressor().fit(U, support).predict(V) - np.hypot(2 * V[:, 0], V[:, 1])
    # Five parameters from 150 rows leave about 0.1·√(5/150) = 0.018.
    assert np.sqrt(np.mean(errors**2)) < 0.035


def test_an_intricate_body_is_fitted_as_well_as_by_the_plain_search_or_better():
    U = directions(1300, 3)
    support = (U @ directions(3, 30, seed=1)).max(axis=1)
    body = sx.SpectratopeRegressor().fit(U[:300], support[:300])
    plain = sx.SpectrahedralRegressor(n_terms=1, fit_intercept=False).fit(U[:300], support[:300])
    assert body.score(U[300:], support[300:]) >= plain.score(U[300:], support[300:])
    assert [trial.shape for trial in body.report_.search if trial.chosen] == [body.report_.shape]
    errors = body.predict(U[:300]) - support[:300]
    assert body.report_.rms_error == pytest.approx(np.sqrt(np.mean(errors**2)))


def test_dask_arrays_give_the_same_body():
    U = directions(80, 2)
    support = np.abs(U).sum(axis=1) + 0.05 * directions(80, 1, seed=1)[:, 0]
    lazy = sx.SpectratopeRegressor().fit(da.from_array(U, (30, 2)), da.from_array(support, 30))
    assert_allclose(
        lazy.predict(U), sx.SpectratopeRegressor().fit(U, support).predict(U), atol=1e-6
    )


def test_an_upper_bound_reaches_every_measurement():
    U = directions(200, 2)
    support = np.abs(U).sum(axis=1)
    fit = sx.SpectratopeRegressor(size=3, bound="upper").fit(U, support)
    assert (fit.predict(U) >= support).all()


def test_the_lung(data_file):
    rows = pd.read_csv(data_file("lung_support.csv"))
    fit = sx.SpectratopeRegressor().fit(rows[:300].drop(columns="support"), rows.support[:300])
    assert np.sqrt(np.mean((fit.predict(rows[300:]) - rows.support[300:]) ** 2)) <= 2.0


@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_checks():
    results = check_estimator(sx.SpectratopeRegressor(size=3), on_fail=None)
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []
