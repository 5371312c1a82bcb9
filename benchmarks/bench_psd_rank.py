"""Trace regression: the accuracy of the automatic rank, the gamma loss and Huber's loss."""

import warnings

import numpy as np

import spectraplex as sx
from benchmarks.baselines.trace import make_single_sample_problem, make_wishart_problem
from benchmarks.harness import Measurement, benchmark, get_data_path


def compute_fit_error(Z, y, truth, **settings):
    """Return the relative Frobenius error and the rank."""
    with warnings.catch_warnings(action="ignore", category=sx.OutlierWarning):
        model = sx.TraceRegressor(check_identifiability=False, n_jobs=1, **settings).fit(Z, y)
    return np.linalg.norm(model.matrix_ - truth) / np.linalg.norm(truth), model.rank_


def compare_with_default(label, problem, target, **settings):
    error, rank = compute_fit_error(*problem, **settings)
    default_error, default_rank = compute_fit_error(*problem)
    detail = f"{error:.3g} at rank {rank}, {default_error:.3g} at rank {default_rank}"
    return Measurement(label, error / default_error, "×", at_most=target, detail=detail)


def compare_automatic_rank(name, truth):
    """Yield the error ratios for 10m and 40m rank-one rows, with noise of 1% and 10% of std(y)."""
    rng = np.random.default_rng(0)
    for multiple, noise in [(10, 0.01), (40, 0.01), (40, 0.1)]:
        Z = rng.standard_normal((multiple * len(truth), len(truth)))
        y = np.vecdot(Z @ truth, Z)
        y += noise * y.std() * rng.standard_normal(len(y))
        label = f"{name}, n = {multiple}m, {noise:.0%} noise: auto over uncapped"
        yield compare_with_default(label, (Z, y, truth), 1.02, max_rank="auto")


@benchmark
def psd_rank_power_law():
    rotation = np.linalg.qr(np.random.default_rng(1).standard_normal((50, 50)))[0]
    for exponent in (1, 1.5, 2):
        truth = (rotation / np.arange(1, 51) ** exponent) @ rotation.T
        yield from compare_automatic_rank(f"eigenvalues k^-{exponent}", truth)


@benchmark
def psd_rank_real_data():
    """The covariance of the faces at half resolution, and the correlations of 100 stock prices."""
    images = np.load(get_data_path("cbcl_faces.npz"))["images"].reshape(-1, 19, 19)[:, ::2, ::2]
    yield from compare_automatic_rank("faces", np.cov(images.reshape(len(images), -1).T))
    prices = np.load(get_data_path("stock_prices.npz"))["prices"][:, :100]
    yield from compare_automatic_rank("stock prices", np.corrcoef(prices.T))


@benchmark
def psd_loss_gamma():
    for spectrum, target in [("low_rank", 0.33), ("spiked", 0.45), ("power_law", 0.7)]:
        label = f"single samples, {spectrum}: error over least squares"
        problem = make_single_sample_problem(spectrum)
        yield compare_with_default(
            label, problem, target, loss="gamma", max_rank="auto", floor="fit"
        )


@benchmark
def psd_loss_huber():
    Z, y, truth = make_wishart_problem(50, 5, 1400)
    y[::50] *= 10
    label = "2% of y multiplied by 10: error over least squares"
    yield compare_with_default(label, (Z, y, truth), None, loss="huber")


@benchmark
def psd_coherent_identifiability():
    """40% of the entries of a 40 × 40 matrix of rank 3, whose last factor is confined to 4 rows."""
    rng = np.random.default_rng(0)
    outcomes = []
    for noise in (0, 0.01) * 25:
        factor = rng.standard_normal((40, 3))
        factor[:, 2] *= 3 * (np.arange(40) < 4)
        truth = factor @ factor.T
        indices = np.nonzero(np.tril(rng.random((40, 40)) < 0.4) | np.eye(40, dtype=bool))
        y = rng.normal(truth[indices], noise)
        with warnings.catch_warnings(action="ignore"):
            model = sx.TraceRegressor(n_jobs=1).fit(sx.designs.Entries(*indices, 40), y)
        error = np.linalg.norm(model.matrix_ - truth) / np.linalg.norm(truth)
        outcomes.append((error, not model.report_.identified))
    errors, flags = np.transpose(outcomes)
    for label, mask in [("over 5%", errors > 0.05), ("under 2%", errors < 0.02)]:
        detail = f"{flags[mask].sum():.0f} of {mask.sum()}"
        label = f"coherent fits with error {label} that are flagged"
        yield Measurement(label, 100 * flags[mask].mean(), "%", detail=detail)
