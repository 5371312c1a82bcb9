import io
import runpy
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import spectraplex as sx
from spectraplex.convex.definition import CategoricalFeature
from spectraplex.convex.model.domain import Domain


@pytest.fixture(autouse=True)
def norm(run):
    """The norm of (a, 2b) on the square from -5 to 5."""
    function = sx.SpectrahedralFunction.from_matrices(
        [[[1, 0], [0, -1]], [[0, 2], [2, 0]]],
        feature_names=["a", "b"],
        domain=Domain.from_rows(np.array([[-5.0, -5], [5, 5], [5, -5], [-5, 5]])),
    )
    function.save("norm.json")
    return function


def test_predict_preserves_the_cells(run):
    Path("t.csv").write_text("id;B;A\n007;2,0;3\n008;4;6\n")
    result = run("predict norm.json t.csv")
    assert result.out == "id;B;A;prediction\n007;2,0;3;5\n008;4;6;10\n"
    assert "1 of 2 rows lies outside" in result.err
    assert 'row 3, where "A" is 6' in result.err
    assert run("predict norm.json t.csv --output p.csv").out == ""
    assert Path("p.csv").read_text() == result.out
    assert "--column" in run("predict norm.json p.csv").error_message


def test_json_has_the_remaining_row_numbers(run, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"a,b\n1,\n3,2\n")))
    result = run("predict norm.json - --drop-missing --json").json
    assert result == {"prediction": [5], "rows": [3], "dropped": 1, "outside": 0}


def test_columns_under_other_names_or_none(run, norm):
    Path("t.csv").write_text("p,q,r\n2,0,3\n")
    assert run("predict norm.json t.csv --features r,p --json").json["prediction"] == [5]
    norm.replace(feature_names=None).save("unnamed.json")
    assert "--features" in run("predict unnamed.json t.csv").error_message
    Path("t.csv").write_text("3 2\n")
    assert run("predict norm.json t.csv --no-header").out == "3 2 5\n"


def test_a_logarithm_of_zero_names_its_cell(run, norm):
    norm.replace(log="x").save("logs.json")
    Path("t.csv").write_text("a,b\n1,1\n1,0\n")
    assert 't.csv: row 3, column "b" is "0"' in run("predict logs.json t.csv").error_message


def test_cells_cannot_control_a_terminal(run, monkeypatch):
    Path("t.csv").write_text("a,b,\x1b[2J\n3,2,\x07\n")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert run("predict norm.json t.csv").out == "a,b,\\x1b[2J,prediction\n3,2,\\x07,5\n"


def test_export(run):
    assert run("export norm.json --output norm.py").status == 0
    assert runpy.run_path("norm.py")["predict"]([[3, 2]]) == pytest.approx([5])
    assert "--cone lp" in run("export norm.json --output norm.csv").error_message
    assert '".cbf"' in run("export norm.json --output norm.stl").error_message
    assert "also an input" in run("export norm.json --output ./norm.json").error_message


def test_optimize(run):
    result = run("optimize norm.json --json").json
    assert result["goal"] == "minimum"
    assert [result["value"], *result["x"].values()] == pytest.approx([0, 0, 0], abs=1e-5)
    result = run("optimize norm.json --fix B=2 --json").json
    assert result["value"] == pytest.approx(4)
    assert result["x"] == pytest.approx({"a": 0, "b": 2}, abs=1e-2)
    lines = run("optimize norm.json --fix a=3,b=2").out.splitlines()
    assert [line.split()[-2:] for line in lines] == [["y", "5"], ["3", "(fixed)"], ["2", "(fixed)"]]


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        ("c=1", '"c"'),
        ("a", "NAME=NUMBER"),
        ("a=1,5", "NAME=NUMBER"),
        ("a=1,A=2", "once"),
        ("a=9", '"a"'),
    ],
)
def test_invalid_fixed_values(run, pairs, message):
    assert message in run(f"optimize norm.json --fix {pairs}").error_message


def test_export_with_a_fixed_feature(run, norm):
    norm.replace(feature_names=["1", "2"]).save("norm.json")
    assert run("export norm.json --fix 2=2 --output slice.json").status == 0
    assert sx.load("slice.json")([3]) == pytest.approx(5)


def test_gradient_columns(run):
    Path("t.csv").write_text("b,a\n2,3\n")
    header, row = run("predict norm.json t.csv --gradient").out.split()
    assert header == "b,a,prediction,prediction_gradient_a,prediction_gradient_b"
    assert list(map(float, row.split(","))) == pytest.approx([2, 3, 5, 0.6, 1.6])


def test_categorical_feature(run, norm):
    site = CategoricalFeature(0, ("007", "Oslo"), np.array([10.0, 20]))
    norm.replace(feature_names=["site", "a", "b"], linear=[site]).save("sites.json")
    Path("t.csv").write_text("a,b,Site\n3,2, Oslo\n3,2,\n3,2,007\n")
    assert 'row 3, column "Site" is empty' in run("predict sites.json t.csv").error_message
    result = run("predict sites.json t.csv --drop-missing --gradient --json").json
    assert (result["prediction"], list(result["gradient"])) == ([25, 15], ["a", "b"])
    Path("t.csv").write_text("a,b,Site\n3,2,Rome\n")
    assert 'row 2, column "Site" is "Rome"' in run("predict sites.json t.csv").error_message
    result = run("optimize sites.json --fix site=007 --json").json
    assert (result["x"]["site"], result["value"]) == ("007", pytest.approx(10, abs=1e-4))


def test_export_of_affine_pieces(run):
    Path("t.csv").write_text("x,y\n-2,4\n-1,2\n0,0\n1,1\n2,2\n")
    assert run("fit t.csv --target y --size 2 --block-size 1 --output f.json").status == 0
    assert (
        run("export f.json --output f.csv").status == run("export f.json --output f.lp").status == 0
    )
    assert pd.read_csv("f.csv").filter(like="x").iloc[:, 0].tolist() == pytest.approx([-2, 1], 1e-4)
    assert "minimize" in Path("f.lp").read_text().lower()


def test_interval_columns_cover_new_rows(run):
    table = pd.read_csv("drag.csv")
    table[:200].to_csv("train.csv")
    table[200:].to_csv("test.csv")
    assert run("fit train.csv --target drag --log --size 3 --output f.json").status == 0
    assert run("predict f.json test.csv --interval --level 0.8 --output p.csv").status == 0
    result = pd.read_csv("p.csv")
    assert 0.7 < result.drag.between(result.prediction_lower, result.prediction_upper).mean() < 0.9


def test_efficiency_columns(run):
    Path("t.csv").write_text("a,b,cost\n3,2,5\n3,2,10\n0,2,5\n")
    line = "predict norm.json t.csv --efficiency cost"
    assert "--target" in run(line).error_message
    result = run(f"{line} --target cost --output p.csv --json").json
    assert result["efficiency_score"] == pytest.approx([1, 0.5, 0.8])
    assert pd.read_csv("p.csv").frontier.tolist() == pytest.approx([5, 5, 4])
    Path("t.csv").write_text("a,b,cost\n3,2,4\n3,2,10\n0,2,5\n")
    assert "--method stochastic" in run(f"{line} --target cost").error_message
