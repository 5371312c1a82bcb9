"""The default method: its accuracy, its error estimate, and its revision of the scales."""

import numpy as np
import pytest

import spectraplex as sx
from benchmarks.baselines.trace import sketch_by_nystrom

pytestmark = pytest.mark.filterwarnings("error", "ignore::spectraplex.IdentifiabilityWarning")


def draw_rows(seed, noise, rank=3, row_count=2000, size=60):
    rng = np.random.default_rng(seed)
    rows = rng.standard_normal((row_count, rank)) @ rng.standard_normal((rank, size))
    return rows + noise * rng.standard_normal(rows.shape)


def compute_error(matrix, rows):
    std = rows.std(axis=0, ddof=1)
    expected = np.corrcoef(rows.T)
    return np.linalg.norm(matrix / np.outer(std, std) - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize(("rank", "probe_count"), [(3, 3), (3, 10), (60, 60), (60, 100)])
def test_recovery_is_exact_up_to_the_probe_count(rank, probe_count):
    rows = draw_rows(0, 0, rank)
    result = sx.CovarianceSketch(60 * probe_count).fit(rows).recover()
    assert compute_error(result.matrix, rows) < 1e-9
    assert result.factor.shape == (60, rank)
    assert result.report.identified


@pytest.mark.parametrize("noise", [0.05, 0.5, 2])
def test_error_is_below_plain_nystrom_and_near_its_estimate(noise):
    errors = []
    for seed in range(5):
        rows = draw_rows(seed, noise)
        result = sx.CovarianceSketch(600, random_state=seed).fit(rows).recover()
        plain = sketch_by_nystrom(np.cov(rows.T), 600, seed)
        errors.append(
            [compute_error(result.matrix, rows), compute_error(plain, rows), result.estimated_error]
        )
    actual, plain, estimated = np.mean(errors, axis=0)
    assert actual < 0.8 * plain
    assert 0.8 * actual < estimated < 1.6 * actual


@pytest.mark.parametrize("max_rank", [None, 2])
@pytest.mark.parametrize("n_measurements", [1, 600])
def test_factor_reproduces_the_matrix_with_exact_variances(n_measurements, max_rank):
    rows = draw_rows(0, 1)
    result = sx.CovarianceSketch(n_measurements).fit(rows).recover(max_rank=max_rank)
    np.testing.assert_allclose(result.factor @ result.factor.T, result.matrix, atol=1e-12)
    np.testing.assert_allclose(result.matrix.diagonal(), rows.var(axis=0, ddof=1), rtol=1e-12)
    assert max_rank is None or result.factor.shape[1] <= max_rank


@pytest.mark.parametrize("ratio", [1e-2, 1e-6, 1e-20, 1e3])
@pytest.mark.parametrize("column_count", [1, 20, 50])
def test_atypical_first_batch_costs_no_accuracy(column_count, ratio):
    rows = draw_rows(0, 0.2)
    rows[:, :20] = np.random.default_rng(1).standard_normal((2000, 20))
    rows[:100, :column_count] *= ratio
    reference = sx.CovarianceSketch(900).fit(rows)
    sketch = sx.CovarianceSketch(900)
    for batch in np.split(rows, 20):
        sketch.partial_fit(batch)
    assert compute_error(sketch.recover().matrix, rows) < 1.3 * compute_error(
        reference.recover().matrix, rows
    )


def test_revised_sketch_merges_with_one_at_its_first_scales():
    rows = draw_rows(0, 0)
    rows[:100, 0] *= 1e-6
    first = sx.CovarianceSketch(600).fit(rows[:100])
    second = sx.CovarianceSketch(600, first.scale_).fit(rows[1500:])
    first.partial_fit(rows[100:1500])
    assert first.scale_[0] > 1e5 * second.scale_[0]
    assert compute_error(first.merge(second).recover().matrix, rows) < 1e-6


def test_dominant_columns_do_not_hide_the_error():
    rows = np.hstack([1e4 * draw_rows(0, 1, size=12), draw_rows(1, 0, size=48)])
    result = sx.CovarianceSketch(600, scale=1).fit(rows).recover()
    assert result.estimated_error > compute_error(result.matrix, rows) > 0.5


def test_first_rows_that_inflate_half_the_columns():
    rows = draw_rows(0, 0.3)
    rows[:20, ::2] *= 100
    reference = sx.CovarianceSketch(600).fit(rows)
    sketch = sx.CovarianceSketch(600).partial_fit(rows[:20]).partial_fit(rows[20:])
    assert np.ptp(np.log2(sketch.scale_ / reference.scale_)) < 2
    assert compute_error(sketch.recover().matrix, rows) < 2 * compute_error(
        reference.recover().matrix, rows
    )
