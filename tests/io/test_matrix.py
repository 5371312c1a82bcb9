import numpy as np
import pandas as pd
import pytest

from spectraplex.io.matrix import read_matrix
from spectraplex.io.options import ReadOptions

EXPECTED = [[1, np.nan, np.nan], [0.5, 2, np.nan], [np.nan, -0.25, 3]]


@pytest.mark.parametrize(
    "text",
    [
        ",a,b,c\na,1,,\nb,0.5,2,NA\nc,,-0.25,3\n",
        "Correlations\n\nasset;a;b;c\nA;1;;\nB;0,5;2;\nC;-;-0,25;3\n",
        ",a,b,c\na,1\nb,0.5,2\nc,,-0.25,3\n",
        "a,b,c\n1,,\n0.5,2,\n,-0.25,3\n",
        ",1,5,10\n1,1,,\n5,0.5,2,\n10,,-0.25,3\n",
    ],
)
def test_layouts(save_file, text):
    matrix = read_matrix(save_file(text), ReadOptions()).matrix
    np.testing.assert_array_equal(matrix, EXPECTED)
    assert list(matrix.index) == list(matrix.columns)


def test_booleans_and_infinities_without_a_header(save_file):
    matrix = read_matrix(save_file("1,TRUE\n-Inf,false\n"), ReadOptions(no_header=True)).matrix
    assert matrix.tolist() == [[1, 1], [-np.inf, 0]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (",a,b\na,1,35%\nb,,1\n", 'row 2, column "b" is "35%"'),
        (",a,b\na,1,0\nc,0,1\n", 'row 3, column 1 is "c"'),
        (",0.5,0.25\n0.5,1,0\n0.3,0,1\n", "labels of the columns"),
        ("a,a\n1,0\n0,1\n", "same label"),
        ("a,b\n1,0\n0,1\n1,1\n", "3 rows and 2 columns"),
        (",a,b,c\na,1,0,0\nb,1,0\nc,1\n", "row 3 has 3 cells"),
    ],
)
def test_invalid_matrices(save_file, text, message):
    with pytest.raises(ValueError, match=message):
        read_matrix(save_file(text), ReadOptions())


def test_output_has_the_layout_of_the_input(save_file, tmp_path):
    source = read_matrix(save_file("id;a;b\nb;0,5;1\na;1;\n"), ReadOptions())
    values = np.array([[0.5, 1], [1, 0.5]])
    source.write(tmp_path / "out.csv", values)
    assert (tmp_path / "out.csv").read_text() == "id;a;b\nb;0,5;1\na;1;0,5\n"
    source.write(tmp_path / "out.xlsx", values)
    assert pd.read_excel(tmp_path / "out.xlsx", index_col=0, engine="openpyxl").loc["b", "a"] == 0.5
