"""The Huber, Poisson and gamma losses, equalities and fitted floors, against CVXPY and SciPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import huber

import spectraplex as sx
from benchmarks.psd_peers import solve_with_cvxpy
from spectraplex.psd.losses import PoissonLoss
from spectraplex.psd.measurements import create_measurements
from spectraplex.psd.problem import TraceProblem
from spectraplex.psd.solver import SolverOptions, prepare, solve
from tests.psd.problems import compute_relative_error, create_problem, draw_gaussian

pytestmark = pytest.mark.filterwarnings(
    "ignore::spectraplex.IdentifiabilityWarning",
    "ignore::spectraplex.OutlierWarning",
    "ignore:Solution may be inaccurate",
)

SETTINGS = [
    {},
    {"alpha": 0.05},
    {"trace": 3.0},
    {"floor": 0.1},
    {"floor": "fit", "alpha": 0.05},
    {"floor": "fit", "trace": 3.0, "alpha": 0.05},
    {"floor": "diagonal", "alpha": 0.05},
]


def create_targets(case, loss):
    rng = np.random.default_rng(1)
    means = case.measure(case.truth)
    if loss == "poisson":
        return rng.poisson(means).astype(float)
    if loss == "gamma":
        return means * rng.gamma(4, 1 / 4, len(means))
    return case.y + 20 * (np.arange(len(means)) % 15 == 7)


def check_against_clarabel(case, loss, settings, equalities=None):
    y = create_targets(case, loss)
    weights = np.random.default_rng(0).integers(0, 4, len(y))
    fit = sx.TraceRegressor(loss=loss, tol=1e-6, **settings).fit(
        case.design, y, weights, equalities
    )
    _, expected = solve_with_cvxpy(
        case.matrices,
        y,
        loss=loss,
        threshold=fit.huber_threshold_,
        weights=weights,
        equalities=equalities,
        solver="CLARABEL",
        **settings,
    )
    report = fit.report_
    assert (report.termination_reason, report.proven) == ("tolerance", True)
    assert report.objective == pytest.approx(expected, rel=1e-5)
    assert report.objective - report.gap <= expected * (1 + 1e-6)
    return fit


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
@pytest.mark.parametrize(
    ("loss", "kind", "field"),
    [
        ("squared", "operator", float),
        ("huber", "rank_one", float),
        ("huber", "dense", complex),
        ("poisson", "rank_one", complex),
        ("poisson", "low_rank", float),
    ],
)
def test_objective_matches_clarabel(loss, kind, field, settings):
    check_against_clarabel(create_problem(kind, field, n=60), loss, settings)


@pytest.mark.parametrize("settings", [{}, {"trace": 3.0}, SETTINGS[-1]], ids=str)
@pytest.mark.parametrize(
    ("loss", "kind", "field"),
    [("squared", "entries", float), ("huber", "dense", float), ("poisson", "rank_one", complex)],
)
def test_equalities_hold_at_the_constrained_optimum(loss, kind, field, settings):
    matrices = (
        draw_gaussian(np.random.default_rng(2), (3, 4, 4)) * np.array([1, 1e3, 1e-3])[:, None, None]
    )
    matrices = matrices + matrices.swapaxes(1, 2)
    values = np.tensordot(matrices, (np.eye(4) + 0.5) / 2)
    fit = check_against_clarabel(
        create_problem(kind, field, n=60), loss, settings, (matrices, values)
    )
    assert_allclose(fit.predict(matrices), values, rtol=1e-7)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_poisson_gap_is_a_bound_before_convergence(settings):
    case = create_problem("rank_one", size=5, rank=2, n=40)
    y = create_targets(case, "poisson")
    _, expected = solve_with_cvxpy(case.matrices, y, loss="poisson", solver="CLARABEL", **settings)
    for max_iter in (1, 5, 15, 30):
        model = sx.TraceRegressor(loss="poisson", max_iter=max_iter, **settings)
        report = model.set_params(check_identifiability=False).fit(case.design, y).report_
        assert report.objective - report.gap <= expected * (1 + 1e-6) <= report.objective * 1.001


def test_gamma_fit_matches_scipy_and_claims_no_gap():
    case = create_problem("low_rank", rank=2, n=200)
    y = create_targets(case, "gamma")

    def compute_loss(vector):
        ratios = y / case.measure(vector.reshape(4, 4) @ vector.reshape(4, 4).T)
        return np.mean(ratios - 1 - np.log(ratios))

    report = sx.TraceRegressor(loss="gamma").fit(case.design, y).report_
    assert report.objective == pytest.approx(
        minimize(compute_loss, np.eye(4).ravel()).fun, rel=1e-5
    )
    assert (report.termination_reason, report.gap) == ("stationary_point", np.inf)


@pytest.mark.parametrize("loss", ["huber", "poisson", "gamma"])
def test_noise_free_data_is_recovered_exactly(loss):
    case = create_problem("rank_one", size=8, rank=2, n=120, noise=0)
    fit = sx.TraceRegressor(loss=loss).fit(case.design, case.y)
    assert fit.report_.converged
    assert compute_relative_error(fit.matrix_, case.truth) < 1e-6


def test_offsets_and_a_shared_setup():
    case = create_problem("rank_one", n=60)
    y = create_targets(case, "poisson") + 1
    offsets = 0.2 * case.measure(np.eye(4))
    data = create_measurements(case.design, np.ones(60), offsets=offsets)
    setup = prepare(TraceProblem(data, PoissonLoss()))
    refit = TraceProblem(data.with_targets(y), PoissonLoss())
    report = solve(refit, None, SolverOptions(tol=0, atol=1e-7), setup=setup).report
    _, expected = solve_with_cvxpy(case.matrices, y, loss="poisson", floor=0.2, solver="CLARABEL")
    assert report.gap <= 1e-7
    assert report.objective == pytest.approx(expected, abs=1e-6)


def test_callback_stops_the_solver():
    case = create_problem("rank_one", size=8, rank=2, n=80)
    states = []
    trace_problem = TraceProblem(create_measurements(case.design, case.y))
    report = solve(trace_problem, callback=lambda s: states.append(s) or s.rank > 0).report
    assert (report.termination_reason, report.converged) == ("callback", True)
    assert len(report.history) == report.n_iter == states[-1].iteration_count > 0


@pytest.mark.parametrize(
    ("loss", "X", "y", "message"),
    [
        ("poisson", np.eye(2), [1, -1], r'y is -1 in row 1, but loss="poisson" requires y >= 0'),
        ("gamma", np.eye(2), [0, 1], r'y is 0 in row 0, but loss="gamma" requires y > 0'),
        ("poisson", [[1, 0], [0, 0]], [1, 1], "nonzero in every row"),
    ],
)
def test_data_outside_a_likelihood_is_refused(loss, X, y, message):
    with pytest.raises(sx.InputError, match=message):
        sx.TraceRegressor(loss=loss).fit(X, y)


@pytest.mark.parametrize(
    ("equalities", "message"),
    [
        ((sx.designs.Entries([0], [0], 4), [-1]), "no matrix of the requested form satisfies"),
        ((sx.designs.Entries([0, 0], [1, 1], 4), [0, 1]), "no matrix of the requested form"),
        ((sx.designs.Entries([0], [0], 3), [1]), "use the same size"),
        ((sx.designs.Entries([0], [1], 4), [1j]), "are complex"),
        ((sx.designs.Entries([0], [0], 4), [1, 2]), "equalities has shape"),
        (np.eye(4), "must be a pair"),
    ],
)
def test_invalid_equalities_are_refused(equalities, message):
    case = create_problem("rank_one")
    with pytest.raises((ValueError, TypeError), match=message):
        sx.TraceRegressor().fit(case.design, case.y, equalities=equalities)


@pytest.mark.parametrize("seed", range(3))
def test_gamma_fit_of_a_rank_one_matrix_is_as_good_as_the_truth(seed):
    case = create_problem("rank_one", size=4, n=128, seed=seed)
    means = case.measure(case.truth)
    ratios = np.random.default_rng(seed).chisquare(1, 128)
    report = sx.TraceRegressor(loss="gamma").fit(case.design, means * ratios).report_
    assert report.converged
    assert report.objective <= np.mean(ratios - 1 - np.log(ratios))


@pytest.mark.parametrize("loss", ["poisson", "gamma"])
def test_equalities_do_not_depend_on_the_units(loss):
    case = create_problem("low_rank", rank=2, n=60)
    y = create_targets(case, "gamma")
    design = sx.designs.Entries([0], [0], 4)
    model = sx.TraceRegressor(loss=loss, tol=1e-5)
    expected = model.fit(case.design, y, equalities=(design, [1])).matrix_
    for unit in (1e-9, 1e9):
        actual = model.fit(case.design, unit * y, equalities=(design, [unit])).matrix_ / unit
        assert compute_relative_error(actual, expected) < 1e-4


@pytest.mark.parametrize("settings", [{}, {"max_rank": "auto"}, {"trace": 9.0}], ids=str)
@pytest.mark.parametrize("sign", [1, -1])
def test_huber_fit_does_not_depend_on_the_size_of_the_outliers(sign, settings):
    case = create_problem("rank_one", size=8, rank=2, n=200, noise=0.1)
    truth = case.truth * 9 / case.truth.trace()
    y = case.y + case.measure(truth - case.truth)
    for outlier in (1e3, 1e6, 1e12):
        y[:3] = sign * outlier
        fit = sx.TraceRegressor(loss="huber", **settings).fit(case.design, y)
        assert compute_relative_error(fit.matrix_, truth) < 0.02
        expected = huber(fit.huber_threshold_, fit.residuals_).mean()
        assert fit.report_.objective == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize(
    "design",
    [
        sx.designs.Entries([0, 0, 1], [0, 1, 1], 2),
        sx.designs.Pauli(["I", "I", "X"]),
        sx.designs.Dense([np.eye(2), np.eye(2), np.diag([1, -0.5])]),
    ],
    ids=repr,
)
@pytest.mark.parametrize("loss", ["poisson", "gamma"])
def test_likelihood_refuses_indefinite_measurement_matrices(design, loss):
    with pytest.raises(sx.InputError, match="those of 1 row are not"):
        sx.TraceRegressor(loss=loss).fit(design, [5, 4, 5])


def test_likelihood_accepts_explicit_psd_matrices():
    case = create_problem("low_rank", complex, n=60, noise=0)
    fit = sx.TraceRegressor(loss="poisson").fit(case.matrices, case.y)
    assert compute_relative_error(fit.matrix_, case.truth) < 1e-6
