"""The convex fit with default settings."""

import functools
import itertools

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits

import spectraplex as sx
from benchmarks.baselines import small_samples
from benchmarks.baselines.convex import (
    HELD_OUT_KINDS,
    evaluate_mixed_function,
    make_held_out_problem,
    make_regression_problem,
    make_synthetic_problem,
)
from benchmarks.bench_convex import fit_paper_baseline, fit_problem
from benchmarks.harness import Measurement, benchmark, measure_peak_memory, time_call

# A smaller error, relative to the target's deviation, is rounding.
EXACT = 1e-6
TARGETS = {
    "norm": 0.018,
    "exp": 0.040,
    "circuit": 2.0e-5,
    "separable": 0.014,
    "mixed": 0.010,
    "wages": 131,
    "airfoil": 0.0425,
    "airfoil_family": 0.0525,
    "fuselage": 0.045,
    "power_plant": 4.17,
}


def fit_boosted_trees(problem):
    model = HistGradientBoostingRegressor(max_iter=500, early_stopping=False)
    return model.fit(problem.X, problem.y)


@benchmark
def search_accuracy():
    fit_problem(make_regression_problem("norm"))
    for name, target in TARGETS.items():
        problems = [make_regression_problem(name, seed) for seed in range(5)]
        runs = [time_call(lambda: fit_problem(problem)) for problem in problems]
        errors = [
            p.compute_rmse(model.predict) for p, (_, model) in zip(problems, runs, strict=True)
        ]
        detail = f"{np.median([seconds for seconds, _ in runs]):.2g} s"
        yield Measurement(f"{name}, median test RMSE", np.median(errors), "", None, target, detail)


def fit_default(X, y, curvature="convex"):
    return sx.SpectrahedralRegressor(curvature=curvature, n_jobs=1).fit(X, y).predict


@benchmark
def search_few_samples():
    """Test RMSE over a Gaussian process's, and the accuracy of the fit's own error estimates."""
    models = []

    def fit_and_record(X, y):
        models.append(sx.SpectrahedralRegressor(n_jobs=1).fit(X, y))
        return models[-1].predict

    families = small_samples.FEW_SAMPLE_FAMILIES
    ratios = small_samples.compare_with_gaussian_process(fit_and_record, families, range(3))
    yield Measurement("median error ratio", np.median(list(ratios.values())), at_most=0.65)
    yield Measurement("worst error ratio", max(ratios.values()), at_most=1.3)
    error_ratios = []
    coverages = []
    cases = itertools.product(families, small_samples.FEW_SAMPLE_SIZES, range(3))
    for model, (family, (feature_count, row_count, noise), seed) in zip(models, cases, strict=True):
        rng = np.random.default_rng(seed)
        function = small_samples.make_convex_function(family, feature_count, rng)
        problem = small_samples.sample_function(function, feature_count, row_count, noise, rng)
        y = problem.y_test + noise * rng.standard_normal(len(problem.y_test))
        error = np.sqrt(np.mean((model.predict(problem.X_test) - y) ** 2))
        error_ratios.append(max(model.report_.estimated_error, EXACT) / max(error, EXACT))
        if row_count >= 40 and error > EXACT:
            lower, upper = model.predict_interval(problem.X_test).T
            coverages.append(np.mean((lower <= y) & (y <= upper)))
    fraction = np.mean(abs(np.log2(error_ratios)) < 1)
    yield Measurement("estimated errors within a factor of 2", fraction, at_least=0.9)
    detail = f"from {min(coverages):.2f} to {max(coverages):.2f}"
    yield Measurement("mean coverage at 0.9", np.mean(coverages), at_least=0.85, detail=detail)


@benchmark
def search_real_tables():
    """Cross-validated RMSE over a Gaussian process's and an affine function's."""
    errors = []
    for table in small_samples.REAL_TABLES.values():
        X, y, curvature = small_samples.load_real_table(*table)
        ours = functools.partial(fit_default, curvature=curvature)
        methods = ours, small_samples.fit_gaussian_process, small_samples.fit_affine
        errors.append([small_samples.cross_validate(method, X, y) for method in methods])
    ours, gaussian_process, affine = np.transpose(errors)
    ratio = np.exp(np.log(ours / gaussian_process).mean())
    yield Measurement("geometric mean over the Gaussian process", ratio, at_most=0.92)
    yield Measurement("worst over the affine fit", (ours / affine).max(), at_most=1.02)


@benchmark
def search_quadratics():
    for feature_count in (15, 30, 50):
        rng = np.random.default_rng(0)
        function = small_samples.make_convex_function("quadratic", feature_count, rng)
        problem = small_samples.sample_function(
            function, feature_count, 100 * feature_count, 0, rng
        )
        seconds, model = time_call(lambda: fit_problem(problem))
        label = f"{feature_count} features, test RMSE over the target's deviation"
        yield Measurement(
            label, problem.compute_rmse(model.predict), at_most=1e-4, detail=f"{seconds:.2g} s"
        )


@benchmark
def search_speed():
    for name in ("norm", "exp", "circuit"):
        problem = make_regression_problem(name)
        theirs, _ = time_call(lambda: fit_paper_baseline(problem, 3))
        ours, _ = time_call(lambda: fit_problem(problem), 5)
        detail = f"{ours:.3g} s against {theirs:.3g} s"
        label = f"{name}, against the paper's procedure at size 3"
        yield Measurement(label, theirs / ours, "×", at_least=10, detail=detail)


@benchmark
def search_million():
    problem = make_regression_problem("million")
    fit_problem(make_regression_problem("mixed"), n_jobs=2)
    with threadpool_limits(2, "openmp"):
        baseline_seconds, trees = time_call(lambda: fit_boosted_trees(problem))
    seconds, model = time_call(lambda: fit_problem(problem, n_jobs=2))
    detail = f"{seconds:.3g} s against {baseline_seconds:.3g} s"
    label = "two threads, time over boosted trees'"
    yield Measurement(label, seconds / baseline_seconds, "×", at_most=0.33, detail=detail)
    detail = f"trees' {problem.compute_rmse(trees.predict):.2g}"
    yield Measurement(
        "test RMSE", problem.compute_rmse(model.predict), at_most=0.0098, detail=detail
    )


@benchmark
def search_wide():
    rng = np.random.default_rng(0)
    problem = make_synthetic_problem(
        evaluate_mixed_function, lambda n: rng.uniform(-1, 1, (n, 50)), 100_000, rng, n_test=5000
    )
    fit_problem(make_regression_problem("norm"))
    (theirs, trees), (ours, model) = (
        time_call(lambda: fit_boosted_trees(problem)),
        time_call(lambda: fit_problem(problem)),
    )
    detail = f"{ours:.3g} s against {theirs:.3g} s"
    yield Measurement(
        "100,000 × 50, time over boosted trees'", ours / theirs, "×", None, 10, detail
    )
    errors = problem.compute_rmse(model.predict), problem.compute_rmse(trees.predict)
    detail = f"{errors[0]:.3g} against {errors[1]:.3g}"
    yield Measurement("its share of their test error", errors[0] / errors[1], "", None, 1, detail)


@benchmark
def search_held_out():
    """Small, usual and ten-times sizes, against boosted trees."""
    fit_problem(make_regression_problem("norm"))
    for kind in HELD_OUT_KINDS:
        for n_rows in (500, 10_000, 100_000):
            problem = make_held_out_problem(kind, n_rows)
            theirs, trees = time_call(lambda: fit_boosted_trees(problem))
            ours, model = time_call(lambda: fit_problem(problem))
            errors = problem.compute_rmse(model.predict), problem.compute_rmse(trees.predict)
            detail = f"{ours:.2g} s, error {errors[0]:.2g}; trees' error {errors[1]:.2g}"
            label = f"{kind}, {n_rows:,} rows, time over boosted trees'"
            yield Measurement(label, ours / theirs, "×", at_most=3, detail=detail)
    for kind in ("correlated", "50 features"):
        before, peak = measure_peak_memory(
            "from benchmarks.bench_convex import fit_problem\n"
            "from benchmarks.baselines.convex import make_held_out_problem\n"
            "fit_problem(make_held_out_problem('one feature', 99))\n"
            f"problem = make_held_out_problem({kind!r}, 100_000)",
            "fit_problem(problem)",
        )
        yield Measurement(
            f"{kind}, 100,000 rows, memory beyond the data", (peak - before) / 1e6, " MB"
        )


@benchmark
def convex_large_blocks():
    """A step's arithmetic is JᵀJ and a Cholesky factor, so it is held against NumPy's for those."""
    problem = make_held_out_problem("correlated", 5000)
    fit_problem(problem, size=2)
    for size in (10, 20):
        count, rng = size * (size + 1) // 2 * 7, np.random.default_rng(0)
        jacobian = rng.standard_normal((len(problem.y), count))
        limit, _ = time_call(lambda: np.linalg.cholesky(jacobian.T @ jacobian), 3)
        seconds, model = time_call(lambda: fit_problem(problem, size=size, n_init=1, tol=0.01))
        detail = f"{count} parameters, {seconds:.2g} s for {model.n_iter_} steps"
        ratio = seconds / (model.n_iter_ + 1) / limit
        yield Measurement(
            f"size {size}, a step over JᵀJ and its factor", ratio, "×", None, 3, detail
        )
