import csv
import datetime
import decimal

import numpy as np
import openpyxl
import pandas as pd
import pytest

from spectraplex.io.options import ReadOptions
from spectraplex.io.table import read_table
from spectraplex.io.table_output import OutputTable
from spectraplex.io.values import read_numbers

NEW_VALUES = np.array([0.1, 2.5])


def append_column(path, suffix):
    output = path.with_name("out" + suffix)
    table = read_table(path, ["x"])
    column = table.find_column("x")
    values, _ = read_numbers(table, [column], ReadOptions())
    OutputTable(table, {column: values[:, 0]}, {"p": NEW_VALUES}).write(output)
    return output


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            'id, X ,note\n007,1.50,"a,""b""\nc"\n008, 1e3,=B2\n',
            'id, X ,note,p\n007,1.50,"a,""b""\nc",0.1\n008, 1e3,=B2,2.5\n',
        ),
        ("x;n\n0,50;a,b\n2;\n", "x;n;p\n0,50;a,b;0,1\n2;;2,5\n"),
        ('x  n\n1  "a b"\n2  c\n', 'x n p\n1 "a b" 0.1\n2 c 2.5\n'),
    ],
)
def test_cells_are_unchanged(save_file, text, expected):
    assert append_column(save_file(text), ".txt").read_text() == expected


def test_non_utf8_input_gets_a_bom(save_file):
    output = append_column(save_file("x;é\n1;a\n2;b\n".encode("cp1252")), ".csv")
    assert output.read_bytes().startswith("x;é;p".encode("utf-8-sig"))


NAMES = ["=A1", "$x_1$", "[red]", 'a "b"\nc', "-dP/dx", "x"]
ROWS = [["=1+1", "007", "#N/A", datetime.date(2020, 1, 2), -1.5, 1], ["@a", "", "", "", 2, 2]]


def test_names_stay_text_in_csv_and_read_back(save_workbook):
    output = append_column(save_workbook(data=[NAMES, *ROWS]), ".csv")
    with open(output, encoding="utf-8-sig", newline="") as file:
        header, first, _ = csv.reader(file)
    assert header == ["'=A1", "$x_1$", "[red]", 'a "b"\nc', "'-dP/dx", "x", "p"]
    assert first == ["'=1+1", "007", "#N/A", "2020-01-02", "-1.5", "1", "0.1"]
    assert read_table(output, ["=A1"]).names == [*NAMES, "p"]


def test_names_stay_text_in_a_workbook(save_workbook):
    sheet = openpyxl.load_workbook(append_column(save_workbook(data=[NAMES, *ROWS]), ".xlsx"))[
        "data"
    ]
    header, first, _ = sheet.rows
    assert [cell.value for cell in header] == [*NAMES, "p"]
    assert {cell.data_type for cell in header} == {"s"}
    assert [cell.data_type for cell in first] == list("sssdnnn")
    assert [cell.value for cell in first[:3]] == ROWS[0][:3]


def test_parquet_gets_numbers_only_where_nothing_is_lost(save_file):
    frame = pd.read_parquet(append_column(save_file("id,x,z\n007,1.50,3\n008,2,4.5\n"), ".parquet"))
    assert frame.to_numpy().tolist() == [["007", 1.5, 3, 0.1], ["008", 2, 4.5, 2.5]]


def test_every_parquet_type_is_written_to_a_workbook(tmp_path):
    frame = pd.DataFrame({"x": [1, 2], "raw": [b"=1", b"\xff"], "nested": [[1], []]})
    frame["until"] = np.array(["2020-01-02", "20000-01-01"], "datetime64[ms]")
    frame.to_parquet(tmp_path / "table.parquet")
    sheet = openpyxl.load_workbook(append_column(tmp_path / "table.parquet", ".xlsx")).active
    assert [cell.value for cell in sheet[2]] == [1, "b'=1'", "[1]", "2020-01-02 00:00:00.000", 0.1]


@pytest.mark.parametrize(("separator", "suffix"), [("|", ".csv"), (" ", ".csv"), (",", ".tsv")])
def test_changing_the_separator_creates_no_formula(save_file, separator, suffix):
    path = save_file("x|n\n-1|=1+1\n2|a;@b\n".replace("|", separator))
    lines = append_column(path, suffix).read_text().replace("\t", ",").splitlines()
    assert lines[1:] == ["-1,'=1+1,0.1", '2,"a;@b",2.5']


@pytest.mark.parametrize("convert", [int, decimal.Decimal, str])
def test_workbook_preserves_long_identifiers(tmp_path, convert):
    identifiers = [1234567890123456789, 9007199254740993]
    pd.DataFrame({"id": map(convert, identifiers), "x": 1}).to_parquet(tmp_path / "table.parquet")
    sheet = openpyxl.load_workbook(append_column(tmp_path / "table.parquet", ".xlsx")).active
    assert [cell.value for cell in sheet["A"][1:]] == list(map(str, identifiers))


@pytest.mark.parametrize(
    "cell", ["a" * 32_768, "😀" * 16_384, "\uffff", "\x07"], ids=["long", "emoji", "FFFF", "bell"]
)
def test_cell_that_a_workbook_cannot_store_is_rejected(save_file, cell):
    path = save_file(f"x,n\n1,a\n2,{cell}\n")
    with pytest.raises(ValueError, match="row 3, column 2 of the output"):
        append_column(path, ".xlsx")
    assert list(path.parent.iterdir()) == [path]
