import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse

from spectraplex.core import arrays

VALUES = np.arange(1.0, 7.0).reshape(3, 2)


@pytest.mark.parametrize(
    "values",
    [
        VALUES.tolist(),
        VALUES.astype(np.float32),
        VALUES.astype(np.uint8),
        VALUES.astype(">f8"),
        VALUES.astype(object),
        np.asfortranarray(VALUES),
        np.repeat(VALUES, 2, axis=1)[:, ::2],
        np.ma.array(VALUES),
        pd.DataFrame(VALUES),
        pd.DataFrame(VALUES).convert_dtypes(),
        pl.DataFrame(VALUES, schema=["a", "b"]),
    ],
)
def test_every_array_type_converts_to_the_same_matrix(values):
    array = arrays.as_matrix(values)
    assert array.dtype == np.float64
    assert array.flags.c_contiguous
    np.testing.assert_array_equal(array, VALUES)


def test_valid_array_is_checked_without_allocation():
    X = np.ones((100_000, 10))
    peaks = []
    for _ in range(10):  # a cluster's threads may allocate during any one measurement
        tracemalloc.start()
        assert arrays.as_matrix(X) is X
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert min(peaks) < 10_000


def test_values_whose_squares_overflow_are_finite():
    assert arrays.as_array([1e300, -1e300], "y")[0] == 1e300


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([[1, 2], [3, np.nan]], "column 1 of X is NaN .* in row 1"),
        (np.ma.masked_equal(VALUES, 5), "column 0 of X is NaN .* in row 2"),
        (pd.DataFrame({"a": [1, 2], "b": [-np.inf, 1]}), 'column "b" is infinite in row 0'),
        (pd.DataFrame({"a": [1, None], "b": [1, 2]}, dtype="Int64"), '"a" is NaN .* in row 1'),
        (pl.DataFrame({"a": [1, None]}), '"a" is NaN .* in row 1'),
        (pd.DataFrame({"a": [1], "city": ["Oslo"]}), 'column "city" is "Oslo" in row 0'),
        (pd.DataFrame({"day": pd.to_datetime(["2020-01-01"])}), "datetime64"),
        ([[1, 2], [3]], "ragged"),
        ([1, 2], "Reshape your data"),
        (np.empty((0, 2)), "0 sample"),
        ([[1j]], "Complex data not supported"),
        (scipy.sparse.eye_array(2), "sparse"),
    ],
)
def test_invalid_values_are_located(values, message):
    with pytest.raises((ValueError, TypeError), match=message):
        arrays.as_matrix(values)


def test_nan_may_mark_missing_values_but_infinity_may_not():
    assert np.isnan(arrays.as_array([np.nan, 1j], "A", allow_nan=True, allow_complex=True)[0])
    with pytest.raises(ValueError, match=r"A\[0, 0, 1\] is infinite"):
        arrays.as_array([[[np.nan, np.inf]]], "A", allow_nan=True)


@pytest.mark.parametrize(
    ("weights", "message"),
    [([1, -2], "is -2 in row 1"), ([0, 0], "weight .* zero"), ([1], "one value per row")],
)
def test_invalid_weights_are_refused(weights, message):
    with pytest.raises(ValueError, match=message):
        arrays.as_weights(weights, 2)


def test_nonpositive_value_is_located():
    with pytest.raises(ValueError, match='column "b" is 0 in row 0, and log needs') as caught:
        arrays.check_positive(np.array([[1.0, 0.0]]), "X", "log needs", ("a", "b"))
    assert (caught.value.parameter, caught.value.row, caught.value.column) == ("X", 0, "b")


def test_unaligned_array_is_copied():
    unaligned = np.frombuffer(b"?" + np.arange(4.0).tobytes(), offset=1)
    assert not unaligned.flags.aligned
    checked = arrays.as_array(unaligned, "X")
    assert checked.flags.aligned
    assert checked.tolist() == [0, 1, 2, 3]
