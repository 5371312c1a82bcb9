import numpy as np
import pytest

from spectraplex.io.features import choose_features, find_scale_factor
from spectraplex.io.options import ReadOptions
from spectraplex.io.table import read_table
from spectraplex.io.values import read_numbers


def test_text_indices_and_empty_columns_are_excluded(save_file):
    text = ",id,city,x,step,gap,y\n0,7,Oslo,1.5,1,,2\n1,9,Rome,oops,2,NA,3\n2,8,4,2,3,,4\n"
    table = read_table(save_file(text), ["y"])
    features, excluded = choose_features(table, [table.find_column("y")])
    assert [table.names[column] for column in features] == ["x", "step"]
    assert excluded == {
        "column 1": "a row index",
        "id": "a row index",
        "city": "text",
        "gap": "empty",
    }
    with pytest.raises(ValueError, match='row 3, column "x" is "oops"'):
        read_numbers(table, features, ReadOptions())


@pytest.mark.parametrize(
    ("name", "cells", "reason"),
    [
        ("load", "12% 15% 20% 21%", 'text, such as "12%"'),
        ("ID", "0.25 0.5 1 2", None),
        ("ID", "48213 99122 10004 77", "a row index"),
        ("ID", " ".join(str(10**18 + index) for index in range(4)), "a row index"),
        ("profit", "(1.5) 2.5- (3) 4", None),
        ("NO", "12 31 25 40", None),
        ("row", "12 31 25 40", None),
        ("No", "11 12 13 14", "a row index"),
        ("firm", "1 2 3 4", "an identifier from 1 to n"),
        ("level", "1 3 2 4", None),
        ("level", "1 2 3 5", None),
        ("time", "0 1 2 3", None),
        ("", "0.5 2 1 3", "no name"),
    ],
)
def test_exclusion_reason(save_file, name, cells, reason):
    text = f"x,y,{name}\n" + "".join(f"0.5,1,{cell}\n" for cell in cells.split())
    features, excluded = choose_features(read_table(save_file(text), ["y"]), [1])
    assert list(excluded.values()) == ([reason] if reason else [])
    assert features == ([0] if reason else [0, 2])


def test_counter_is_a_feature_if_there_is_no_other(save_file):
    table = read_table(save_file("x,y\n1,1\n2,4\n3,9\n4,16\n"), ["y"])
    assert choose_features(table, [1]) == ([0], {})


def test_duplicate_features_are_rejected(save_file):
    with pytest.raises(ValueError, match='2 columns are named "x"'):
        choose_features(read_table(save_file("x,x,y\n1,2,3\n"), ["y"]), [2])


def test_multiple_of_the_target_is_detected():
    y = np.linspace(1, 2, 200)
    assert find_scale_factor((y / 18849.556).round(9), y) == pytest.approx(1 / 18849.556, 1e-4)
    assert [find_scale_factor(x, y) for x in (y + 1, 0 * y, np.minimum(y, 1.9))] == [None] * 3
