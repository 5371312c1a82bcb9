"""Many small matrices on one design, against least squares with clipped eigenvalues."""

import numpy as np

import spectraplex as sx
from benchmarks.harness import Measurement, benchmark, time_interleaved


def fit_clipped_least_squares(Z, Y):
    """Return eigenvalues and eigenvectors from one `lstsq` and one batched `eigh`."""
    rows, columns = np.triu_indices(Z.shape[1])
    design = Z[:, rows] * Z[:, columns] * np.where(rows == columns, 1, 2)
    matrices = np.empty((Y.shape[1], Z.shape[1], Z.shape[1]))
    matrices[:, rows, columns] = np.linalg.lstsq(design, Y)[0].T
    values, vectors = np.linalg.eigh(matrices, UPLO="U")
    return values.clip(0), vectors


@benchmark
def batch_tensors():
    """At rank 1, noise makes the PSD constraint active in most fits."""
    rng = np.random.default_rng(0)
    Z = rng.standard_normal((30, 3))
    Z /= np.linalg.norm(Z, axis=1, keepdims=True)
    for rank in (3, 1):
        Y = ((Z @ rng.standard_normal((100_000, 3, rank))) ** 2).sum(axis=2).T.copy()
        Y += 0.1 * rng.standard_normal(Y.shape)
        model = sx.TraceRegressor(n_jobs=1).fit(Z, Y)
        seconds, baseline_seconds = time_interleaved(
            lambda: model.fit(Z, Y).matrix_, lambda: fit_clipped_least_squares(Z, Y), repeats=3
        )
        label = f"100,000 × 3 × 3 of rank {rank}: time over lstsq and eigh"
        detail = f"{seconds:.2f} s, {baseline_seconds:.2f} s; {model.n_iter_} iterations"
        yield Measurement(label, seconds / baseline_seconds, "×", at_most=5, detail=detail)
