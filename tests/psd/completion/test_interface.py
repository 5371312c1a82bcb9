"""Labels, the result's description of the changes, and invalid input."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import spectraplex as sx
from tests.psd.completion.matrices import draw_symmetric

pytestmark = pytest.mark.filterwarnings("error", "ignore::spectraplex.IdentifiabilityWarning")
nan = np.nan
CHAIN = np.array([[1, 0.5, nan], [0.5, 1, 0.8], [nan, 0.8, 1]])


def test_frames_keep_their_type_and_labels():
    frame = pd.DataFrame(CHAIN, index=list("abc"), columns=list("abc")).loc[list("cab")]
    original = frame.copy()
    pd.testing.assert_frame_equal(sx.complete_psd(frame).matrix, frame.fillna(0.4))
    pd.testing.assert_frame_equal(frame, original)
    polars_frame = pl.DataFrame(CHAIN, schema=list("abc")).fill_nan(None)
    assert sx.complete_psd(polars_frame).matrix["c"].to_list() == pytest.approx([0.4, 0.8, 1])
    table = pa.table(dict(zip("abc", CHAIN, strict=True)))
    assert sx.complete_psd(table).matrix["c"].to_pylist() == pytest.approx([0.4, 0.8, 1])


@pytest.mark.parametrize("labels", [list("abcdef"), [5, 3, 9, 1, 7, 2], list(range(6))])
@pytest.mark.parametrize("name", ["weights", "fixed", "lower", "upper"])
def test_arguments_are_matched_by_label(name, labels):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(np.eye(6) + draw_symmetric(rng, 6), labels, labels)
    noise = draw_symmetric(rng, 6)
    values = {
        "weights": np.where(noise > 0.8, np.inf, 10**noise),
        "fixed": noise > 0.7,
        "lower": np.where(noise > 0.5, 0.3, nan),
        "upper": np.where(noise > 0.5, -0.3, np.inf),
    }[name]
    expected = sx.complete_psd(frame, **{name: values}).matrix
    assert abs(expected - sx.complete_psd(frame).matrix).max(axis=None) > 0.01
    shuffled = pd.DataFrame(values, labels, labels).iloc[rng.permutation(6), ::-1]
    pd.testing.assert_frame_equal(sx.complete_psd(frame, **{name: shuffled}).matrix, expected)
    actual = sx.complete_psd(frame[::-1], **{name: values[::-1]}).matrix
    pd.testing.assert_frame_equal(actual, expected[::-1])


def test_result_describes_the_changes():
    values = [[1, 0.9, 0.7, nan], [0.9, 1, -0.4, 0.1], [0.7, -0.4, 1, 0.3], [nan, 0.1, 0.3, 1]]
    frame = pd.DataFrame(values, list("abcd"), list("abcd"))
    result = sx.complete_psd(frame)
    change = result.matrix - frame
    pd.testing.assert_frame_equal(result.change, change)
    pd.testing.assert_frame_equal(result.original, frame)
    assert result.distance == pytest.approx(np.linalg.norm(change.fillna(0)))
    first, second = result.get_largest_changes(2).itertuples(index=False)
    assert first == ("a", "b", 0.9, result.matrix.loc["a", "b"], change.loc["a", "b"])
    assert abs(second.change) <= abs(first.change) == abs(change).max(axis=None)
    assert 'entry ["a", "b"], from 0.9 to ' in str(result)
    assert sx.complete_psd(np.eye(2)).get_largest_changes().empty


def test_progress_starts_before_the_first_iteration(capsys):
    sx.complete_psd([[1, 2], [2, 1]], verbose=True)
    first, second, *_ = capsys.readouterr().err.splitlines()
    assert "2 rows" in first
    assert "iteration 1" in second


@pytest.mark.parametrize(
    ("matrix", "parameters", "message"),
    [
        (np.ones((2, 3)), {}, "square"),
        (np.full((2, 2), nan), {}, "every entry"),
        ([[1, np.inf], [nan, 1]], {}, "infinite"),
        ([[1, 0.5], [0, 1]], {}, r"entry \[0, 1\] is 0.5, but entry \[1, 0\] is 0"),
        ([[-1, 0], [0, 1]], {}, "keep_diagonal=False"),
        (np.eye(2), {"min_eigenvalue": 2}, "lower min_eigenvalue"),
        (np.eye(2), {"min_eigenvalue": -1}, "min_eigenvalue=-1"),
        (np.eye(2), {"weights": -np.eye(2)}, r"weights is -1 at entry \[0, 0\]"),
        (np.eye(2), {"weights": np.ones(2)}, "one value per entry"),
        (np.eye(2), {"fixed": 2 * np.eye(2)}, "True or False"),
        (CHAIN, {"fixed": np.ones((3, 3))}, "missing entry cannot be fixed"),
        (np.eye(2), {"lower": 0.5, "upper": 0.2}, "lower is 0.5"),
        (np.eye(2), {"upper": np.full((2, 2), 0.5)}, "excludes the fixed value"),
        (np.eye(2), {"upper": "high"}, "upper="),
        (np.eye(2) * (1 + 0j), {"lower": 0}, "real matrix"),
        (np.eye(2), {"max_rank": 0}, "max_rank=0"),
        (np.eye(2), {"floor": "diagonal"}, "requires max_rank"),
        (np.eye(2), {"floor": 0.1}, "floor=0.1"),
        (pd.DataFrame({"a": [1]}), {"weights": pd.DataFrame({"b": [1]})}, "labels of the matrix"),
        (np.broadcast_to(0.0, (20_000, 20_000)), {}, "TraceRegressor"),
    ],
)
def test_invalid_input_raises(matrix, parameters, message):
    with pytest.raises(ValueError, match=message):
        sx.complete_psd(matrix, **parameters)
