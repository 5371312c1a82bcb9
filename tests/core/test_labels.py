import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from spectraplex.core.arrays import as_features
from spectraplex.core.exceptions import InputError
from spectraplex.core.labels import check_row_order, get_column_names

DAYS = pd.date_range("2020-01-01", periods=4, tz="UTC")
TUPLES = pd.MultiIndex.from_product([["a", "b"], [1, 2]])


@pytest.mark.parametrize("create_table", [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch])
def test_columns_are_matched_by_name(create_table):
    X = create_table({"column_names": ["x"], "B": [2], "a": [1]})
    assert as_features(X, 2, ("a", "b"), "f").tolist() == [[1, 2]]
    with pytest.raises(ValueError, match='no column "column_name"; did you mean "column_names"'):
        as_features(X, 1, ("column_name",), "f")


@pytest.mark.parametrize(
    "labels", [[2020, 2021, 2022, 2023], range(4), [1, 0, 3, 2], [0.5, "a", 1, None], DAYS, TUPLES]
)
def test_labels_of_any_type_are_matched(labels):
    X = pd.DataFrame([[1, 2, 3, 4]], columns=labels)
    names = get_column_names(X)
    for order in ([3, 2, 1, 0], [1, 0, 3, 2]):
        assert as_features(X.iloc[:, order], 4, names, "f").tolist() == [[1, 2, 3, 4]]


@pytest.mark.parametrize(
    ("names", "labels"), [(("a", "b"), [0, 1]), (("0", "1"), ["b", "a"]), (("a", "b"), [0, 0])]
)
def test_default_labels_on_one_side_are_matched_by_position(names, labels):
    assert as_features(pd.DataFrame([[1, 2]], columns=labels), 2, names, "f").tolist() == [[1, 2]]


@pytest.mark.parametrize(("names", "labels"), [(("a", "b"), [1, 0]), (("0", "1"), [1, 2])])
def test_other_labels_are_refused(names, labels):
    with pytest.raises(ValueError, match="no column"):
        as_features(pd.DataFrame([[1, 2]], columns=labels), 2, names, "f")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (pd.RangeIndex(4), pd.Index([0, 1, 2, 3], dtype="Int32")),
        (pd.Index([-1, 5, 5, 2]), pd.Index([-1.0, 5.0, 5.0, 2.0])),
        (pd.Index([-1, 5, 5, 2], dtype=object), pd.Index([-1, 5, 5, 2], dtype="int8")),
        (pd.Index([np.nan, 1, 2, 3]), pd.Index([np.nan, 1, 2, 3])),
        (pd.Index(list("abcd"), dtype=object), pd.CategoricalIndex(list("abcd"))),
        (pd.Index(list("abcd")), pd.Index(list("abcd"), dtype="string[pyarrow]")),
        (DAYS.as_unit("s"), DAYS.as_unit("ns")),
        (TUPLES, TUPLES),
    ],
)
def test_only_the_same_labels_in_another_order_are_refused(first, second):
    X = pd.DataFrame(np.eye(4), first)
    y = pd.Series(range(4), second)
    check_row_order(X=X, y=y, weights=np.ones(4))
    check_row_order(X=X[:3], y=y[:0:-1])
    check_row_order(X=X[::-1], y=y.values)
    with pytest.raises(InputError, match=r"X and y have the same index .* y\.loc\[X\.index\]"):
        check_row_order(X=X[::-1], y=y)
    with pytest.raises(InputError, match="y and weights have the same index"):
        check_row_order(X=X.values, y=y, weights=X[::-1][0])
