import numpy as np
import pytest
from scipy.special import logsumexp

from spectraplex.convex.kernels.evaluation import Evaluator


def draw_symmetric(rng, *shape):
    blocks = rng.standard_normal(shape)
    return blocks + blocks.swapaxes(-1, -2)


def compute_top_eigenpairs(matrices):
    """Runs the kernel on given matrices, by making each entry a feature."""
    size = matrices.shape[-1]
    rows, columns = np.tril_indices(size)
    blocks = np.zeros((1, len(rows) + 1, 1, size, size))
    index = np.arange(len(rows))
    blocks[0, index, 0, rows, columns] = blocks[0, index, 0, columns, rows] = 1
    evaluator = Evaluator(blocks, np.zeros(1), False)
    X = np.ascontiguousarray(matrices[:, rows, columns])
    outer = np.zeros_like(matrices)
    outer[:, rows, columns] = evaluator.gradients(X) / 2
    return evaluator.values(X), outer + outer.swapaxes(1, 2)


def make_degenerate_matrices(rng, size):
    spectra = [rng.standard_normal(size) for _ in range(20)]
    for gap in [0, 1e-15, 1e-13, 1e-11, 1e-8, 1e-5, 1e-2]:
        for repeats in {min(2, size), (size + 1) // 2, max(size - 1, 1), size}:
            spectrum = rng.uniform(-1, 0.9, size)
            spectrum[:repeats] = 1 - gap * rng.random(repeats)
            spectra += [spectrum, spectrum - 1, spectrum + 1e6]
    spectra += [np.zeros(size), np.eye(size)[0], -np.eye(size)[0], 10.0 ** -np.arange(size)]
    diagonal = np.array([np.diag(rng.permutation(spectrum)) for spectrum in spectra])
    rotations = np.linalg.qr(rng.standard_normal(diagonal.shape))[0]
    rotated = rotations @ diagonal @ rotations.swapaxes(1, 2)
    wilkinson = np.diag(np.abs(np.arange(size) - (size - 1) / 2)) + 2 * np.eye(size, k=1)
    noise = draw_symmetric(rng, *diagonal.shape)
    sparse = noise * (rng.random(noise.shape) < 0.2)
    nearly = [diagonal + small * noise for small in (1e-9, 1e-80, 1e-160)]
    matrices = np.concatenate([diagonal, rotated, sparse, *nearly, [wilkinson]])
    return (matrices + matrices.swapaxes(1, 2)) / 2


@pytest.mark.parametrize("size", [1, 2, 3, 4, 5, 6, 10, 17, 30])
@pytest.mark.parametrize("scale", [1.0, 1e-120, 1e200])
def test_eigenpairs_agree_with_lapack(size, scale):
    matrices = make_degenerate_matrices(np.random.default_rng(size), size)
    spectra = np.linalg.eigvalsh(matrices)
    norms = np.abs(spectra).max(axis=1) + 1e-170
    values, outer = compute_top_eigenpairs(scale * matrices)
    assert np.max(np.abs(values / scale - spectra[:, -1]) / norms) < 1e-12
    np.testing.assert_allclose(np.trace(outer, axis1=1, axis2=2), 1, atol=1e-12)
    residual = matrices @ outer - spectra[:, -1, None, None] * outer
    assert np.max(np.abs(residual).max(axis=(1, 2)) / norms) < 1e-10


@pytest.mark.parametrize("block_size", [1, 2, 3])
@pytest.mark.parametrize("concave", [False, True])
def test_sums_of_hard_and_soft_maxima(block_size, concave):
    rng, sign = np.random.default_rng(0), -1 if concave else 1
    blocks, X = draw_symmetric(rng, 3, 3, 4, block_size, block_size), rng.standard_normal((101, 2))
    temperatures = np.array([0, 0.7, 1e-3])
    matrices = np.einsum("nj,tjbkl->tnbkl", np.c_[X, np.ones(len(X))], sign * blocks)
    tops = np.linalg.eigvalsh(matrices)[..., -1]
    soft = [
        t * logsumexp(top / t, axis=1) for t, top in zip(temperatures[1:], tops[1:], strict=True)
    ]
    evaluator = Evaluator(blocks, temperatures, concave)
    np.testing.assert_allclose(sign * evaluator.values(X), tops[0].max(1) + sum(soft), atol=1e-12)
    differences = [evaluator.values(X + h) - evaluator.values(X - h) for h in 1e-6 * np.eye(2)]
    np.testing.assert_allclose(evaluator.gradients(X), np.transpose(differences) / 2e-6, atol=1e-6)


@pytest.mark.parametrize("sign", [1, -1])
def test_many_pieces_in_one_feature_match_their_maximum(sign):
    rng = np.random.default_rng(0)
    slopes = rng.standard_normal(1000).round(2)
    intercepts = -(slopes**2) / 2 - rng.exponential(0.01, 1000)
    blocks = sign * np.stack([slopes, intercepts]).reshape(1, 2, -1, 1, 1)
    evaluator = Evaluator(blocks, np.zeros(1), sign < 0)
    X = np.append(rng.uniform(-5, 5, 500), np.nan)[:, None]
    pieces = X * slopes + intercepts
    np.testing.assert_allclose(evaluator.values(X), sign * pieces.max(axis=1), atol=1e-14)
    expected = sign * slopes[pieces.argmax(axis=1), None] + 0 * X
    np.testing.assert_array_equal(evaluator.gradients(X), expected)


def test_row_is_independent_of_other_rows_and_threads():
    rng = np.random.default_rng(0)
    evaluator = Evaluator(draw_symmetric(rng, 1, 3, 2, 5, 5), np.zeros(1), False)
    X = rng.standard_normal((50_000, 2))
    X[7], X[9, 0] = np.nan, -np.inf
    values = evaluator.values(X, n_jobs=2)
    assert list(np.flatnonzero(np.isnan(values))) == [7, 9]
    np.testing.assert_array_equal(values, evaluator.values(X, n_jobs=1))
    np.testing.assert_array_equal(values[:40], [evaluator.values(x[None])[0] for x in X[:40]])
