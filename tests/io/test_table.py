import io

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spectraplex.io.options import ReadOptions
from spectraplex.io.table import read_table
from spectraplex.io.values import read_numbers

CLEAN = "x,y\n0.5,10\n-2,1.25\n3e2,7\n"
VALUES = [[0.5, 10], [-2, 1.25], [300, 7]]


def read_values(path, names=("x", "y"), **options):
    options = ReadOptions(**options)
    table = read_table(path, names, options)
    return read_numbers(table, list(map(table.find_column, names)), options)[0].tolist()


EQUIVALENT_FILES = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "blanks": "  x   y\n0.5  10\n -2\t1.25 \n\n3e2 7",
    "aligned tabs": "x\t\ty\n0.5\t10\n-2\t\t1.25\n3e2\t7\n",
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": 'x,y\n"0,5",10\n-2,"1,25"\n3e2,7\n',
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "byte-order mark": "\ufeff" + CLEAN,
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "empty rows": "\n\nx,y\n\n0.5,10\n , \n-2,1.25\n  \n3e2,7\n,\n,,\n",
    "empty last column": CLEAN.replace("\n", ",\n"),
    "empty last column below the header": "x,y\n0.5,10,\n-2,1.25,\n3e2,7,\n",
    "spaces": ' x , "y"\n 0.5 , 10\n-2, "1.25"\n3e2 ,\u00a07 \n',
    "title": "Drag y against x\nexported 2024-01-01; by me, at 3\n\n" + CLEAN,
    "title that is a name": "y\n" + CLEAN,
    "preamble that holds the names": "columns,x,y\nrows,3\n\n" + CLEAN,
    "comments": "# x, y: 3 rows\n# x y\n" + CLEAN + "# the end\n",
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "numpy header": "# " + CLEAN,
    "numpy header and blanks": "# made today\n# " + CLEAN.replace(",", " "),
    "R's row numbers": '"x" "y"\n"1" 0.5 10\n"2" -2 1.25\n"3" 3e2 7\n',
    "letter case": CLEAN.upper(),
    "other order and extras": 'y,note,x\n10,"a,\nb",0.5\n1.25,,-2\n7,5" pipe,3e2\n',
    "minus sign and Fortran": "x,y\n.5,+10.\n−2,1.25\n3D+02,7\n",
    "omitted trailing text": "x,y,note\n0.5,10\n-2,1.25,new\n3e2,7,\n",
    "unnamed numeric column": "x,y,\n0.5,10,0.1\n-2,1.25,0.2\n3e2,7,0.3\n",
    "comments beside names": "n,x,y\na,0.5,10\n# new sensor, 2024\nb,-2,1.25\n#3,3e2,7\n",
    "only names with a hash": "n,x,y\n# 1,0.5,10\n# 2,-2,1.25\n# 3,3e2,7\n",
    "late wide comment": CLEAN + "\n" * 400 + "# a, b, c, d, e\n",
    "blanks and quotes": 'n  x y\r\n "a  b" 0.5 10 \r\n"" -2 1.25\r\nc 3e2 7\r\n',
}


@pytest.mark.parametrize("form", EQUIVALENT_FILES)
@pytest.mark.parametrize("min_mapped_bytes", [1, 1000])
def test_equivalent_files_give_equal_values(save_file, monkeypatch, form, min_mapped_bytes):
    monkeypatch.setattr("spectraplex.io.table._MIN_MAPPED_BYTES", min_mapped_bytes)
    assert read_values(save_file(EQUIVALENT_FILES[form])) == VALUES


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        ("Température (°C)", "cp1252"),
        ("Größe €", "cp1252"),
        ("Скорость", "utf-16"),
        ("速度", "utf-16"),
        ("速度", "utf-8"),
        ("Δp", "utf-8"),
    ],
)
def test_names_in_excels_encodings(save_file, name, encoding):
    assert read_values(save_file(CLEAN.replace("x", name).encode(encoding)), (name, "y")) == VALUES


def test_a_named_encoding(save_file):
    path = save_file(CLEAN.replace("x", "Скорость").encode("cp1251"))
    assert read_values(path, ("скорость", "y"), encoding="cp1251") == VALUES
    with pytest.raises(ValueError, match=r"no column.*set encoding"):
        read_values(path, ("скорость", "y"))
    with pytest.raises(ValueError, match="not utf-8 text"):
        read_values(path, encoding="utf-8")
    with pytest.raises(ValueError, match="must be a text encoding"):
        read_values(path, encoding="hex")


def test_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode("utf-16"))))
    assert read_values("-") == VALUES


@pytest.mark.parametrize("rows", ["0.5,10\n-2,1.25\n3e2,7", "# a b\n0,5;10\n-2;1,25\n3e2;7"])
def test_without_a_header(save_file, rows):
    assert read_values(save_file(rows), ("1", "2"), no_header=True) == VALUES
    with pytest.raises(ValueError, match="no_header"):
        read_values(save_file(rows), ("10",))


@pytest.mark.parametrize(
    ("text", "x"),
    [
        ("x,y\n1.234,1\n", [1.234]),
        ("x y\n1.234 1\n", [1.234]),
        ("x;y\n1,234;0,5\n", [1.234]),
        ("x\ty\n1.234\t0.5\n", [1.234]),
        ("x;y\n1,234;1\n0,125;1\n", [1.234, 0.125]),
        ("x;y\n1.234;1\n1.234,5;1\n", [1234, 1234.5]),
        ('x,y\n"1,234",1\n"1,234,567",1\n', [1234, 1234567]),
        ("x;y\n1\u00a0234,5;1\n", [1234.5]),
        ("x;y\n" + "1,234;1\n" * 300 + "1,5;1\n", [1.234] * 300 + [1.5]),
    ],
)
def test_decimal_mark_is_inferred(save_file, text, x):
    assert [row[0] for row in read_values(save_file(text))] == x


@pytest.mark.parametrize(
    ("text", "with_point", "with_comma"),
    [
        ('x,y\n"1,234",1\n', 1234, 1.234),
        ("x;y\n1,234;1\n", 1234, 1.234),
        ("x;y\n1.234;1\n", 1.234, 1234),
        ("x\ty\n1.234\t1\n", 1.234, 1234),
        ("x;y\n1.234;0,5\n", 1.234, 1234),
        ('x,y\n"1,234",0.5\n', 1234, 1.234),
    ],
)
def test_ambiguous_numbers_are_rejected(save_file, text, with_point, with_comma):
    with pytest.raises(ValueError, match=r'row 2, column "x" .* 1\.234 or 1234.*decimal'):
        read_values(save_file(text), drop_missing=True)
    assert read_values(save_file(text), ("x",), decimal=".") == [[with_point]]
    assert read_values(save_file(text), ("x",), decimal=",") == [[with_comma]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Title\n\nx,y\n1,2\n\n3,\n", 'table.csv: row 6, column "y" is empty.*drop_missing'),
        ("x,y\n1,2\n3,4 kg\n", 'row 3, column "y" is "4 kg"'),
        ("x,y\n1,2\ninf,4\n", 'row 3, column "x" is "inf"'),
        ("x,y\n1,2\n#N/A,4\n", 'row 3, column "x" is "#N/A"'),
        ("x;y\n0,5;2\n1,5;2\n2.5;4\n", 'row 4, column "x" is "2.5"'),
        ('x,y\n0.5,2\n"1,234",4\n', "row 3.*1.234 or 1234"),
        ("x,y\n1,2\n1,234,5\n", "row 3 has more cells"),
        ("x,y\n" + "1,2\n" * 400 + "1,2,3,4,5\n", "row 402 has more cells"),
        ("x,y,\n1,2,\n1,234,5,\n", "row 3 has 4 cells"),
        ("x,y,\n1,250,5,\n1,234,5,\n", "row 2 has more cells"),
        ("x,y,note\n320,9,\n1,250,8,\n", "row 3 has 4 cells, and row 2 has 3"),
        ("x,y,note\n320,9\n1,250,8\n1,400,7\n", "row 2 has 2 cells"),
        ("x,y\n320,9\n1,250,\n", "row 3 has 3 cells"),
        ("x;y;z\n1;2;3\n4;6\n", "row 3 has 2 cells"),
        ("day;x;y\n01.03;320;1\n02.03;1.250;2\n", r"1\.250 or 1250"),
        ("x;y\n320;1.03\n1.250;2.03\n", r"1\.250 or 1250"),
        ("n,x,y\na,1,2\n# b,3,4\n", "row 3.*data or a comment"),
        ('x,y,note\n1,2,"a\n3,4,b\n', "quote in row 2"),
        ("x y z\n1 2 3\n4 5 6\n1 3\n", "row 4 has 2 cells"),
        ('x,y\n1,2\n"3,4\n5,6\n', "quote in row 3"),
        ("x,y,x\n1,2,3\n", '2 columns are named "x"'),
        ("My data\nxx;y\n1;2\n", 'no column "x"; did you mean "xx"'),
        ("1,2\n2,3\n", "row 1 has numbers.*no_header"),
        ("x,y\n", "no rows"),
        ("", "empty"),
        (b"\x89PNG\r\n\x1a\n\0\0", "not readable text"),
        (b"PK\x03\x04junk", "damaged"),
        (b"PAR1junkPAR1", "damaged"),
        ("x,y" + "," * 20_000 + "\n1,2\n", "limit is 16,384"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_error_names_the_cause(save_file, content, message):
    with pytest.raises(ValueError, match=message):
        read_values(save_file(content))


def test_dropping_rows_preserves_row_numbers(save_file):
    table = read_table(save_file("x,y\nm,kg\n1,2\n3,\n5,6\n"), ["y"])
    values, rows = read_numbers(table, [0, 1], ReadOptions(drop_missing=True))
    assert values.tolist() == [[1, 2], [5, 6]]
    assert rows.row_numbers.tolist() == [3, 5]


def test_workbook_numbers_are_never_ambiguous_but_its_text_may_be(save_workbook):
    rows = [["Title"], [], [None, "X", "y"], [None, 1.234, "0,5"], [], [None, 2, 3]]
    assert read_values(save_workbook(notes=[["Read me"]], data=rows)) == [[1.234, 0.5], [2, 3]]
    assert read_values(save_workbook(data=rows), decimal=",") == [[1.234, 0.5], [2, 3]]
    with pytest.raises(ValueError, match=r'sheet "data": row 2, column "x" is "1\.234"'):
        read_values(save_workbook(data=[["x", "y"], ["1.234", 0.5]]))


@pytest.mark.parametrize("note", ["a", '"a,\nb"'])
def test_file_of_several_blocks(save_file, note):
    text = '"x","y",n\n' + f"0.5,{'0' * 30}1,{note}\n" * 120_000
    assert read_values(save_file(text)) == [[0.5, 1]] * 120_000
    with pytest.raises(ValueError, match="never closed"):
        read_values(save_file(text + '1,2,"a\n3,4,b\n'))


def test_hash_rows_option(save_file):
    path = save_file("n,x,y\na,1,2\n# b,3,4\n# the end\n")
    assert read_values(path, hash_rows="data") == [[1, 2], [3, 4]]
    assert read_values(path, hash_rows="comments") == [[1, 2]]
    with pytest.warns(UserWarning, match="skipped 1 row of numbers"):
        assert read_values(save_file("n,x,y\n1,1,2\n# 2,3,4\n")) == [[1, 2]]
    assert read_values(save_file(CLEAN + "# 4,5\n")) == VALUES


def test_separator_and_skip_rows_options(save_file, save_workbook):
    path = save_file("x:y\n1:2\n" * 200 + CLEAN.replace(",", ":"))
    assert read_values(path, separator=":", skip_rows=400) == VALUES
    assert read_table(path, [], ReadOptions(separator=":", skip_rows=400)).row_numbers[0] == 402
    path = save_file("1,5 200,5\n2,5 100,5\n")
    with pytest.raises(ValueError, match="set separator"):
        read_values(path, ("1",), no_header=True)
    assert read_values(path, ("1",), no_header=True, separator="whitespace") == [[1.5], [2.5]]
    with pytest.raises(ValueError, match="one ASCII character"):
        read_values(path, separator="::")
    path = save_workbook(data=[["x", "y"], [1, 2], ["x", "y"], [3, 4]])
    assert read_values(path, skip_rows=2) == [[3, 4]]


def test_formula_without_a_cached_value_is_named(tmp_path):
    book = openpyxl.Workbook()
    for row in (["x", "y"], [1, 2], [3, "=A3*2"]):
        book.active.append(row)
    book.save(tmp_path / "book.xlsx")
    with pytest.raises(
        ValueError, match=r'row 3, column "y" is "=A3\*2", a formula with no cached'
    ):
        read_values(tmp_path / "book.xlsx", drop_missing=True)
    assert read_values(tmp_path / "book.xlsx", ("x",)) == [[1], [3]]


def test_sheets(save_workbook):
    path = save_workbook(May=[["x", "y"], [1, 2]], June=[["x", "y"], [3, 4]])
    assert read_values(path, sheet="june") == read_values(path, sheet="2") == [[3, 4]]
    with pytest.raises(ValueError, match=r'"May", "June".*with sheet'):
        read_values(path)
    with pytest.raises(ValueError, match='did you mean "June"'):
        read_values(path, sheet="Jun")


def test_parquet(tmp_path):
    path = tmp_path / "table.parquet"
    frame = pd.DataFrame({"x": np.float32([0.5, -2, 300]), "y": ["10", "1.25", "7"]})
    frame.assign(gap=[1, None, 2], nested=[[1], [], [2]]).to_parquet(path)
    assert read_values(path) == VALUES
    with pytest.raises(ValueError, match='row 2, column "gap" is empty'):
        read_values(path, ("gap",))


@given(
    values=st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=5),
    form=st.sampled_from([",.", ";,", ";.", "\t,", "\t.", " ."]),
)
def test_floats_round_trip(tmp_path_factory, values, form):
    path = tmp_path_factory.getbasetemp() / "floats.csv"
    frame = pd.DataFrame({"x": values, "y": 0.5})
    frame.to_csv(path, sep=form[0], decimal=form[1], index=False)
    assert read_values(path) == frame.to_numpy().tolist()
