import dataclasses
import json
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import check_estimator

import spectraplex as sx
from benchmarks.baselines.trace import make_wishart_problem
from spectraplex import designs
from spectraplex.psd.chunk import Chunk
from spectraplex.psd.measurements import create_measurements
from spectraplex.psd.problem import TraceProblem
from spectraplex.psd.solver import solve
from tests.psd.problems import (
    compute_quadratic_forms,
    compute_relative_error,
    create_problem,
    draw_gaussian,
)

Z, Y, TRUTH = make_wishart_problem(8, 2, 80)


def test_fitted_attributes_agree_with_each_other():
    fit = sx.TraceRegressor(floor=0.01).fit(Z, Y)
    assert_allclose(fit.matrix_, fit.factor_ @ fit.factor_.T + 0.01 * np.eye(8), atol=1e-13)
    assert_allclose(fit.eigenvalues_, np.linalg.eigvalsh(fit.matrix_)[::-1][: fit.rank_])
    assert_allclose(fit.predict(Z), compute_quadratic_forms(Z, fit.matrix_))
    assert_allclose(fit.residuals_, Y - fit.predict(Z))
    assert fit.report_.rms == pytest.approx(np.sqrt(np.mean(fit.residuals_**2)))
    assert fit.report_.history[-1] == pytest.approx(fit.report_.objective)
    assert fit.score(Z, Y) > 0.999
    assert json.loads(json.dumps(dataclasses.asdict(fit.report_)))["identified"] is True


def test_bare_arrays_mean_rank_one_rows_or_dense_matrices():
    X = Z[:, :, None] * Z[:, None]
    expected = sx.TraceRegressor().fit(designs.RankOne(Z), Y).matrix_
    for rows in (Z, Z.tolist(), np.asfortranarray(Z), X, list(X), list(map(sparse.csr_array, X))):
        assert compute_relative_error(sx.TraceRegressor().fit(rows, Y).matrix_, expected) < 1e-5


def test_frames_columns_are_found_by_name():
    frame = pd.DataFrame(Z, columns=list("abcdefgh"))
    fit = sx.TraceRegressor().fit(frame, pd.Series(Y))
    assert list(fit.feature_names_in_) == list("abcdefgh")
    assert_allclose(fit.predict(frame[list("hgfedcba")]), fit.predict(Z))
    assert not hasattr(fit.fit(Z, Y), "feature_names_in_")


def test_weights_count_as_repeats():
    counts = np.random.default_rng(0).integers(0, 4, 80)
    weighted = sx.TraceRegressor(alpha=0.01, tol=1e-8).fit(Z, Y, counts)
    repeated = clone(weighted).fit(Z.repeat(counts, axis=0), Y.repeat(counts))
    assert weighted.report_.objective == pytest.approx(repeated.report_.objective, rel=1e-8)
    assert compute_relative_error(weighted.matrix_, repeated.matrix_) < 1e-6


def test_complex_entries_give_a_hermitian_matrix():
    factor = draw_gaussian(np.random.default_rng(0), (6, 1), complex)
    truth, (rows, columns) = factor @ factor.conj().T, np.triu_indices(6)
    design = designs.Entries(rows, columns, 6)
    fit = sx.TraceRegressor().fit(design, truth[rows, columns])
    assert compute_relative_error(fit.matrix_, truth) < 1e-6
    assert_allclose(fit.predict(designs.Entries([3], [1], 6)), truth[3, 1], atol=1e-6)
    noisy = truth[rows, columns] + 0.1j
    fit.fit(design, noisy)
    assert fit.report_.objective == pytest.approx(
        np.mean(abs(noisy - fit.predict(design)) ** 2) / 2
    )


def test_complex_fit_predicts_on_real_rows():
    case = create_problem("rank_one", complex, size=8, n=150)
    fit = sx.TraceRegressor().fit(case.design, case.y)
    assert_allclose(fit.predict(Z), compute_quadratic_forms(Z, fit.matrix_).real)


def test_without_the_constraint_there_is_no_factor():
    fit = sx.TraceRegressor(psd=False, alpha=1e-3).fit(Z, -Y)
    assert compute_relative_error(fit.matrix_, -TRUTH) < 0.02
    assert_allclose(fit.predict(Z), compute_quadratic_forms(Z, fit.matrix_))
    assert not hasattr(fit, "factor_")


def test_thread_count_changes_nothing_and_the_input_is_not_written():
    rows, y, _ = make_wishart_problem(40, 2, 30_000)
    rows.flags.writeable = y.flags.writeable = False
    assert len(designs.RankOne(rows).split_chunks()) > 2
    one, three = (sx.TraceRegressor(n_jobs=n_jobs).fit(rows, y) for n_jobs in (1, 3))
    assert_array_equal(one.matrix_, three.matrix_)
    assert one.report_.history == three.report_.history


@pytest.mark.parametrize("settings", [{}, {"trace": 15.0}, {"floor": "fit"}], ids=str)
def test_cache_eviction_does_not_change_the_result(settings, monkeypatch):
    expected = sx.TraceRegressor(**settings).fit(Z, Y).report_.objective
    get_state = Chunk.get_state

    def get_state_without_caches(chunk, iterate, line=None):
        if line is None and chunk.state is not None and chunk.state.key != iterate.key:
            chunk.state = chunk.trial_state = chunk.line_key = None
        return get_state(chunk, iterate, line)

    monkeypatch.setattr(Chunk, "get_state", get_state_without_caches)
    assert sx.TraceRegressor(**settings).fit(Z, Y).report_.objective == pytest.approx(expected)


def test_warm_path_over_alpha_takes_fewer_iterations():
    rows, y, _ = make_wishart_problem(20, 3, 250)
    model, warm, cold = sx.TraceRegressor(warm_start=True), 0, 0
    for alpha in np.geomspace(0.3, 0.003, 8):
        warm += model.set_params(alpha=alpha).fit(rows, y).n_iter_
        alone = sx.TraceRegressor(alpha=alpha).fit(rows, y)
        cold += alone.n_iter_
        assert model.report_.objective == pytest.approx(alone.report_.objective, rel=1e-4)
    assert warm < 0.6 * cold
    assert model.fit(rows, y).n_iter_ == 0


def test_warm_start_accepts_any_change_of_problem():
    model = sx.TraceRegressor(warm_start=True).fit(*make_wishart_problem(5, 1, 60)[:2])
    for settings in (
        {"psd": False, "alpha": 0.1},
        {"max_rank": 2},
        {"trace": 9.0},
        {"floor": "fit"},
    ):
        cold = sx.TraceRegressor(**settings).fit(Z, Y)
        model.set_params(**cold.get_params() | {"warm_start": True}).fit(Z, Y)
        assert model.report_.objective == pytest.approx(cold.report_.objective, rel=1e-4)


def test_solver_takes_a_factor_to_start_from():
    values, vectors = np.linalg.eigh(TRUTH)
    start = vectors[:, -2:] * np.sqrt(values[-2:])
    data = create_measurements(designs.RankOne(Z), compute_quadratic_forms(Z, TRUTH))
    report = solve(TraceProblem(data), start).report
    assert (report.termination_reason, report.history) == ("exact_fit", ())


def test_grid_search_and_pickle():
    search = GridSearchCV(sx.TraceRegressor(), {"alpha": [0.0, 30.0]}, cv=4).fit(Z, Y)
    assert search.best_params_ == {"alpha": 0.0}
    assert_array_equal(pickle.loads(pickle.dumps(search)).predict(Z), search.predict(Z))
    with pytest.raises(NotFittedError):
        sx.TraceRegressor().predict(Z)


def test_max_iter_warns_with_a_valid_gap():
    with pytest.warns(ConvergenceWarning, match="raise max_iter"):
        report = sx.TraceRegressor(max_iter=3, check_identifiability=False).fit(Z, Y).report_
    assert (report.converged, report.n_iter) == (False, 3)
    assert report.objective - report.gap <= sx.TraceRegressor().fit(Z, Y).report_.objective


def test_verbose_prints_each_iteration_to_standard_error(capsys):
    fit = sx.TraceRegressor(verbose=True).fit(Z, Y)
    printed = capsys.readouterr()
    assert printed.err.count("fitting: iteration") == fit.n_iter_
    assert not printed.out


def test_interrupted_fit_preserves_the_previous_result(monkeypatch):
    fit = sx.TraceRegressor().fit(Z, Y)
    before = fit.matrix_.copy()

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Chunk, "_advance_image", interrupt)
    with pytest.raises(KeyboardInterrupt):
        fit.fit(Z, 2 * Y)
    assert_array_equal(fit.matrix_, before)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"alpha": -1}, "alpha=-1 is invalid"),
        ({"alpha": np.nan}, "alpha=nan is invalid"),
        ({"tol": -1}, "tol=-1 is invalid"),
        ({"max_iter": 1.5}, "max_iter=1.5 is invalid"),
        ({"max_rank": 0}, "max_rank=0 is invalid"),
        ({"trace": 0}, "trace=0 is invalid"),
        ({"floor": "auto"}, '"fit"'),
        ({"psd": "no"}, 'psd="no" is invalid'),
        ({"n_jobs": 0}, "n_jobs=0 is invalid"),
        ({"random_state": "a"}, 'random_state="a" is invalid'),
        ({"trace": 1, "floor": 1}, "lower the floor"),
        ({"loss": "l1"}, 'loss="l1" is invalid'),
        ({"loss": "poisson", "psd": False}, "requires psd=True"),
        ({"loss": "huber", "psd": False}, "requires a positive alpha"),
        ({"psd": False, "trace": 1}, "trace=1 cannot be combined with psd=False"),
        ({"psd": False, "floor": "fit"}, 'floor="fit" cannot'),
        ({"psd": False, "max_rank": 2}, "max_rank=2 cannot"),
    ],
)
def test_invalid_settings_are_refused_by_name(settings, message):
    with pytest.raises(ValueError, match=message):
        sx.TraceRegressor(**settings).fit(Z, Y)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((Z * 1j, Y), "from_sensing"),
        ((aslinearoperator(Z), Y), "designs.Operator"),
        ((Z, Y[1:]), "one value per row"),
        ((Z, Y * 1j), "must be real"),
        ((Z, Y * 1e200), "change its units"),
        ((Z * 1e200, Y), "change their units"),
        ((Z, np.r_[np.nan, Y[1:]]), "NaN"),
        ((Z, Y, -np.ones(80)), ">= 0"),
        ((Z[0], Y[:8]), "Reshape"),
        ((np.ones((80, 2, 3)), Y), "square"),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_invalid_data_is_refused(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        sx.TraceRegressor().fit(*arguments)


def test_predicting_at_another_size_is_refused():
    with pytest.raises(ValueError, match="expecting 8 features"):
        sx.TraceRegressor().fit(Z, Y).predict(Z[:, :3])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("model", [sx.TraceRegressor(), sx.MinimumTraceRegressor(budget=1e9)])
def test_scikit_learn_estimator_checks(model):
    reason = "its 15 rows do not determine a 30 × 30 matrix; see test_weights_count_as_repeats"
    expected = {"check_sample_weight_equivalence_on_dense_data": reason}
    check_estimator(model, expected_failed_checks=expected)


@pytest.mark.parametrize(
    "create_design",
    [lambda frame: frame, designs.RankOne, lambda frame: designs.Entries(frame.k, frame.k, 2)],
)
def test_permuted_index_is_refused(create_design):
    frame = pd.DataFrame({"k": [0, 1, 1], "x": [1.0, 2.0, 3.0]})
    with pytest.raises(sx.InputError, match="same index labels in different orders"):
        sx.TraceRegressor().fit(create_design(frame), frame.x[::-1])


@pytest.mark.parametrize("settings", [{}, {"max_rank": 2}], ids=str)
def test_outliers_warn_and_the_huber_loss_resists_them(settings):
    rows, y, truth = make_wishart_problem(12, 2, 400)
    with warnings.catch_warnings(action="error"):
        clean_error = compute_relative_error(
            sx.TraceRegressor(**settings).fit(rows, y).matrix_, truth
        )
    y[::50] *= 10
    with pytest.warns(sx.OutlierWarning, match='loss="huber"'):
        assert (
            compute_relative_error(sx.TraceRegressor(**settings).fit(rows, y).matrix_, truth) > 0.1
        )
    fit = sx.TraceRegressor(loss="huber", **settings).fit(rows, y)
    assert compute_relative_error(fit.matrix_, truth) < 1.5 * clean_error
    assert fit.huber_threshold_ == pytest.approx(1.345 * 0.1, rel=0.3)


@pytest.mark.parametrize("wrap_training_rows", [designs.RankOne, pd.DataFrame])
def test_columns_of_a_wrapped_frame_are_matched_by_label(wrap_training_rows):
    frame = pd.DataFrame(Z, columns=list("abcdefgh"))
    reordered = frame[list("hgfedcba")]
    constraint = designs.RankOne(reordered[:1]), Y[:1]
    fit = sx.TraceRegressor().fit(wrap_training_rows(frame), Y, equalities=constraint)
    expected = compute_quadratic_forms(Z, fit.matrix_)
    assert expected[0] == pytest.approx(Y[0])
    for rows in (reordered, designs.RankOne(reordered), designs.RankOne.from_sensing(reordered)):
        assert_allclose(fit.predict(rows), expected)
