"""Convex fits with parameter features, linear features and a worst-case error."""

import numpy as np
import pandas as pd

import spectraplex as sx
from benchmarks.baselines.parametric import LPCF_RESULTS, make_parametric_problem
from benchmarks.harness import Measurement, benchmark, time_call


@benchmark
def convex_parameters():
    """lpcf needs Python 3.12, so its errors and times are recorded ones from another machine."""
    sx.SpectrahedralRegressor(n_jobs=1).fit(np.linspace(-1, 1, 50)[:, None], np.arange(50) ** 2)
    for name, (peer_error, peer_seconds) in LPCF_RESULTS.items():
        problem, parameters = make_parametric_problem(name)
        model = sx.SpectrahedralRegressor(parameter_features=parameters, n_jobs=1)
        seconds, _ = time_call(lambda: model.fit(problem.X, problem.y))
        error = problem.compute_rmse(model.predict)
        yield Measurement(f"{name}: error over lpcf's", error / peer_error, at_most=0.5)
        detail = f"{seconds:.3g} s"
        yield Measurement("  time over lpcf's", seconds / peer_seconds, at_most=0.1, detail=detail)


def make_panel(level_count, period_count, seed):
    """Return a panel whose effects and control are correlated with x, and the true coefficients."""
    rng = np.random.default_rng(seed)
    firm = np.repeat(np.arange(level_count), period_count)
    effects = np.append(0, 0.5 * rng.standard_normal(level_count - 1))
    x = rng.uniform(-1, 1, (len(firm), 2)) + 0.4 * effects[firm, None]
    control = x[:, 0] ** 2 + 0.5 * rng.standard_normal(len(firm))
    y = np.exp(x[:, 0]) + np.hypot(*x.T) + 0.3 * control + effects[firm]
    table = pd.DataFrame(x, columns=["a", "b"]).assign(control=control, firm=pd.Categorical(firm))
    labels = ["control", *(f"firm[{index}]" for index in range(level_count))]
    return table, y + 0.2 * rng.standard_normal(len(y)), pd.Series([0.3, *effects], labels)


@benchmark
def convex_linear_features():
    model = sx.SpectrahedralRegressor(linear_features=["control", "firm"], n_jobs=1)
    covered = []
    for seed in range(40):
        table, y, truth = make_panel(20, 8, seed)
        model.fit(table, y)
        covered.append(abs(model.linear_coef_ - truth) <= 1.96 * model.linear_coef_std_)
    coverage = 100 * pd.DataFrame(covered).drop(columns="firm[0]").mean()
    yield Measurement("95% intervals cover the control", coverage["control"], "%", at_least=90)
    yield Measurement("  and the fixed effects", coverage.drop("control").mean(), "%", at_least=90)
    small, large = (time_call(lambda: model.fit(*make_panel(n, 8, 0)[:2]))[0] for n in (100, 1000))
    yield Measurement(
        "time for 1,000 levels over 100", large / small, at_most=10, detail=f"{large:.3g} s"
    )


@benchmark
def convex_minimax():
    x = np.linspace(-1, 1, 100_001)[:, None]
    model = sx.SpectrahedralRegressor(size=12, cone="lp", loss="minimax", n_jobs=1)
    error = model.fit(x, x[:, 0] ** 2).report_.max_error
    yield Measurement(
        "parabola, 12 pieces: error over the optimum", error * 2 * 12**2, at_most=1.01
    )
    search = sx.SpectrahedralRegressor(cone="lp", max_error=0.505 / 40**2, n_jobs=1)
    seconds, _ = time_call(lambda: search.fit(x, x[:, 0] ** 2))
    detail = f"{seconds:.3g} s"
    yield Measurement("  pieces where 40 suffice", search.function_.size, at_most=40, detail=detail)
    for feature_count in (2, 3, 5):
        X = np.random.default_rng(5).uniform(-1, 1, (3000, feature_count))
        y = (X**2) @ np.linspace(1, 2, feature_count)
        minimax, squared = (
            model.set_params(loss=loss).fit(X, y).report_.max_error
            for loss in ("minimax", "squared")
        )
        label = f"bowl in {feature_count} features, 12 pieces: over least squares"
        yield Measurement(label, minimax / squared, at_most=0.8)
