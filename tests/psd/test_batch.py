import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import ConvergenceWarning

import spectraplex as sx
from benchmarks.psd_peers import solve_with_cvxpy
from spectraplex.backends.cuda import to_host
from spectraplex.psd.batch.jacobi import decompose_hermitian

pytestmark = pytest.mark.filterwarnings("error")


def make_batch(count, size=3, n=30, noise=0.3, field=float, seed=0):
    """Return rows, targets and matrices, whose ranks cycle from 0 to `size`."""
    rng = np.random.default_rng(seed)
    parts = 2 if field is complex else 1
    Z = rng.standard_normal((n, parts * size)).view(field)
    factors = rng.standard_normal((count, size, parts * size)).view(field)
    factors *= (np.arange(size) < np.arange(count)[:, None] % (size + 1))[:, None]
    matrices = factors @ factors.conj().mT
    Y = measure_matrices(Z, matrices) + noise * rng.standard_normal((n, count))
    return Z, Y, matrices


def measure_matrices(Z, matrices):
    return np.einsum("ni,bij,nj->nb", Z.conj(), matrices, Z).real


@pytest.mark.parametrize("size", [1, 2, 3, 8, 9])
def test_eigendecomposition_matches_lapack(size):
    matrices = np.random.default_rng(0).standard_normal((70, size, size))
    matrices = matrices + matrices.mT
    matrices[:3] = np.zeros((size, size)), np.eye(size), np.ones((size, size))
    scales = np.geomspace(1e-200, 1e200, 70)[:, None]
    values, vectors = decompose_hermitian(matrices * scales[:, None])
    values = values / scales
    np.testing.assert_allclose(values[:, ::-1], np.linalg.eigvalsh(matrices), atol=1e-12)
    np.testing.assert_allclose((vectors * values[:, None]) @ vectors.mT, matrices, atol=1e-12)


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize("field", [float, complex])
@pytest.mark.parametrize(
    "settings", [{}, {"alpha": 0.3}, {"floor": 0.2}, {"trace": 4.0, "floor": 0.1}, {"psd": False}]
)
def test_gaps_bound_the_excess_over_clarabel(settings, field):
    Z, Y, _ = make_batch(3, field=field)
    weights = np.random.default_rng(1).integers(0, 4, len(Z)).astype(float)
    design = sx.designs.RankOne(Z)
    model = sx.TraceRegressor(**settings).fit(design, Y, weights)
    precise = sx.TraceRegressor(tol=1e-12, **settings).fit(design, Y, weights)
    X = Z[:, :, None] * Z.conj()[:, None]
    for index, y in enumerate(Y.T):
        matrix, optimum = solve_with_cvxpy(X, y, weights=weights, solver="CLARABEL", **settings)
        objective = model.report_.objectives[index]
        gap = model.report_.gaps[index]
        assert -1e-6 <= objective - optimum <= gap + 1e-6
        assert gap <= 1e-3 * objective
        np.testing.assert_allclose(precise.matrix_[index], matrix, atol=1e-3)
    squares = np.average(model.residuals_**2, axis=0, weights=weights)
    penalties = settings.get("alpha", 0) * np.trace(model.matrix_, axis1=1, axis2=2).real
    assert model.report_.objectives == pytest.approx(squares / 2 + penalties)


def test_exact_targets_give_matrices_ranks_and_factors_in_any_units():
    Z, Y, matrices = make_batch(40, noise=0)
    units = np.array([1e-4, 1, 1e3])
    model = sx.TraceRegressor().fit(Z * units, Y)
    np.testing.assert_allclose(model.matrix_ * np.outer(units, units), matrices, atol=1e-8)
    assert model.rank_.tolist() == [0, 1, 2, 3] * 10
    model.fit(Z, Y)
    np.testing.assert_allclose(model.factor_ @ model.factor_.mT, matrices, atol=1e-9)
    np.testing.assert_allclose(model.eigenvalues_[:, ::-1], np.linalg.eigvalsh(matrices), atol=1e-9)
    np.testing.assert_allclose(model.predict(Z[:5] + 1), measure_matrices(Z[:5] + 1, matrices))
    assert model.report_.identified
    assert model.score(Z, Y + 1e-9 * Z[:, :1]) > 0.7  # the zero matrices score 0


@pytest.mark.parametrize(
    ("n", "settings"),
    [
        (30, {"max_rank": 1}),
        (30, {"floor": "fit"}),
        (30, {"floor": "diagonal"}),
        (30, {"loss": "poisson"}),
        (30, {"psd": False, "alpha": 0.2}),
        (5, {}),
    ],
)
def test_other_problems_match_separate_fits(n, settings):
    Z, Y, _ = make_batch(4, n=n)
    Y = abs(Y)
    model = sx.TraceRegressor(check_identifiability=False, **settings)
    expected = [model.fit(Z, y).matrix_ for y in Y.T]
    np.testing.assert_allclose(model.fit(Z, Y).matrix_, expected, atol=1e-9)
    np.testing.assert_allclose(model.fitted_, measure_matrices(Z, np.array(expected)), atol=1e-9)


def test_chunks_and_threads_do_not_change_the_result():
    Z, Y, _ = make_batch(9000)
    serial, parallel = (sx.TraceRegressor(n_jobs=n_jobs).fit(Z, Y) for n_jobs in (1, 2))
    assert np.array_equal(serial.matrix_, parallel.matrix_)
    np.testing.assert_allclose(
        sx.TraceRegressor().fit(Z, Y[:, -9:]).matrix_, serial.matrix_[-9:], atol=1e-9
    )
    assert serial.report_.history[-1] == pytest.approx(serial.report_.objective)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("backend", ["stream", "dask", "cuda simulator"], indirect=True)
def test_every_backend_matches_memory(backend):
    Z, Y, _ = make_batch(2, seed=1)
    expected = sx.TraceRegressor(tol=1e-8).fit(Z, Y)
    model = sx.TraceRegressor(tol=1e-8, device=backend.device).fit(
        backend.convert(Z), backend.convert(Y)
    )
    np.testing.assert_allclose(model.matrix_, expected.matrix_, atol=1e-4)
    predictions = np.asarray(to_host(model.predict(backend.convert(Z))))
    np.testing.assert_allclose(predictions, expected.fitted_, atol=1e-3)


def test_iteration_limit_warns():
    with pytest.warns(ConvergenceWarning):
        model = sx.TraceRegressor(max_iter=1, tol=1e-12).fit(*make_batch(8)[:2])
    assert model.report_.termination_reason == "max_iter"


def test_deficient_and_ill_conditioned_designs_warn():
    Z, Y, matrices = make_batch(8)
    with pytest.warns(sx.IdentifiabilityWarning, match="8 of 8"):
        sx.TraceRegressor().fit(Z * [1, 1, 0], Y)
    Z[:, 2] = Z[:, 1] + 1e-3 * Z[:, 2]
    noise = np.random.default_rng(1).normal(0, 0.1, Y.shape)
    with pytest.warns(sx.IdentifiabilityWarning):
        sx.TraceRegressor().fit(Z, measure_matrices(Z, matrices) + noise)


def test_invalid_targets_raise():
    Z, Y, _ = make_batch(4)
    with pytest.raises(ValueError, match=r"30 rows; .* one column per matrix"):
        sx.TraceRegressor().fit(Z, Y.T)
    for scale in (1e-170, 1e170):
        with pytest.raises(ValueError, match="column 3 of y are out of"):
            sx.TraceRegressor().fit(Z, Y * [1, 1, 1, scale])
    with pytest.raises(ValueError, match="index"):
        sx.TraceRegressor().fit(pd.DataFrame(Z), pd.DataFrame(Y)[::-1])
    Y[7, 2] = np.nan
    for max_rank in (None, 1):
        with pytest.raises(ValueError, match=r"column 2 .* row 7"):
            sx.TraceRegressor(max_rank=max_rank).fit(Z, Y)
