import os
from dataclasses import fields
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import spectraplex as sx
from spectraplex.cli import body, fit, recover
from spectraplex.cli.options import SolverArguments

FIT = "fit drag.csv --target drag --size 2 --output model.json"


@pytest.mark.parametrize(
    ("arguments", "estimator"),
    [
        (fit.FitArguments, "SpectrahedralRegressor"),
        (body.BodyArguments, "SpectratopeRegressor"),
        (recover.RecoverArguments, "TraceRegressor"),
    ],
)
def test_every_setting_is_an_option(arguments, estimator):
    options = {field.name for group in (arguments, SolverArguments) for field in fields(group)}
    # A warm start needs an earlier fit in the same process; --budget chooses another estimator.
    assert options - {"budget", "categorical"} == set(getattr(sx, estimator)().get_params()) - {
        "warm_start"
    }


@pytest.mark.parametrize(
    ("options", "settings"),
    [
        ("--log", {"log": True}),
        ("--log y --block-size 1 --smooth", {"log": "y", "block_size": 1, "smooth": True}),
        ("--no-fit-intercept --random-state 3", {"fit_intercept": False, "random_state": 3}),
        ("--monotone -1,0,1", {"monotone": [-1, 0, 1]}),
        ("--monotone LIFT=decreasing", {"monotone": {"lift": -1}}),
        ("--lipschitz lift=0.001", {"lipschitz": [np.inf, np.inf, 0.001]}),
        ("--quadratic --alpha 0.1", {"quadratic": True, "alpha": 0.1}),
        ("--monotone decreasing", {"monotone": "decreasing"}),
        ("--lipschitz 0.001", {"lipschitz": 0.001}),
        ("--quantile 0.9", {"loss": "quantile", "quantile": 0.9}),
        ("--loss expectile --quantile 0.9", {"loss": "expectile", "quantile": 0.9}),
    ],
)
def test_options_give_the_librarys_fit(run, options, settings):
    assert run(f"{FIT} {options}").status == 0
    table = pd.read_csv("drag.csv")
    model = sx.SpectrahedralRegressor(size=2, **settings).fit(table.iloc[:, :3], table.drag)
    np.testing.assert_allclose(sx.load("model.json")(table), model.predict(table.iloc[:, :3]))


def test_the_default_fit_finds_the_noise_level(run):
    result = run("fit --log drag.csv --target DRAG --output model.json --json").json
    assert (result["rows"], result["features"]) == (400, ["reynolds", "thickness", "lift"])
    assert [trial["chosen"] for trial in result["report"]["search"]].count(True) == 1
    function, table = sx.load("model.json"), pd.read_csv("drag.csv")
    assert function.target_name == "drag"
    assert np.log(function(table) / table.drag).std() == pytest.approx(0.01, rel=0.2)


def test_max_error_gives_the_fewest_pieces(run):
    x = np.linspace(-1, 1, 101)
    pd.DataFrame({"x": x, "y": x**2}).to_csv("t.csv", index=False)
    # k pieces approximate this parabola with a largest error of 1/(2k²).
    result = run("fit t.csv --target y --cone lp --max-error 0.04 --json").json
    assert result["function"]["size"] == 4


def test_outlier_is_reported_by_its_row_in_the_file(run):
    table = pd.read_csv("drag.csv")[:100]
    table.loc[3, "lift"] = np.nan
    table.loc[10, "drag"] = -999
    Path("t.csv").write_text("Title\n" + table.to_csv(index=False))
    result = run("fit t.csv --target drag --drop-missing --json")
    assert result.json["outlier_rows"] == [13]
    assert result.err.count("outlier") == 1
    assert "(t.csv, row 13)" in result.err


@pytest.mark.parametrize("path", ["t.csv", "t?.csv"])
def test_linear_and_categorical_features(run, path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.uniform(-1, 1, 60), "age": rng.uniform(0, 9, 60)})
    table = table.assign(
        Site=["007", "north", "north"] * 20, year=np.repeat([2020, 2021, 2023], 20)
    )
    offsets = 0.5 * (table.Site == "north") + table.year.map({2020: 0, 2021: 3, 2023: 1})
    table["y"] = table.x.abs() + 2 * table.age + offsets
    for name, rows in {"t": table, "t1": table[:30], "t2": table[30:]}.items():
        rows.to_csv(f"{name}.csv", index=False)
    line = f"fit {path} --target y --size 2 --linear-features site,age --categorical year"
    result = run(f"{line} --output f.json --json").json
    expected = {"age": 2, "Site[north]": 0.5, "year[2021]": 3, "year[2023]": 1}
    assert {name: result["linear_coef"][name] for name in expected} == pytest.approx(expected, 1e-3)
    assert run("predict f.json t.csv --json").json["prediction"] == pytest.approx(table.y, abs=1e-3)
    assert "year[2021]: 3 ±" in run(f"{line} --features x --lipschitz 5 --plot f.png").out


def test_parameter_features(run):
    x, angle = np.random.default_rng(0).uniform(-1, 1, (2, 200))
    table = pd.DataFrame({"x": x, "angle": angle, "y": np.abs(x - angle / 2) - angle**2})
    table.to_csv("t.csv", index=False)
    line = "fit t.csv --target y --size 2 --parameter-features ANGLE --output f.json --plot f.png"
    assert run(line).status == 0
    result = run("optimize f.json --fix angle=0.6 --json").json
    assert (result["x"]["x"], result["value"]) == pytest.approx((0.3, -0.36), abs=0.01)
    assert "--fix" in run("optimize f.json").error_message


def test_weights_count_rows(run):
    Path("t.csv").write_text("x,y,n\n0,0,3\n0,4,1\n1,2,1\n1,9,0\n")
    assert run("fit t.csv --target y --weights n --size 1 --output model.json").status == 0
    np.testing.assert_allclose(sx.load("model.json")([[0], [1]]), [1, 2], atol=1e-4)


def test_chosen_columns_and_dropped_rows_are_reported(run):
    table = pd.read_csv("drag.csv").assign(wing="NACA", double=lambda table: 2 * table.drag)
    table.loc[[4, 9], "lift"] = np.nan
    table.to_csv("drag.csv")
    assert 'row 6, column "lift" is empty' in run(FIT).error_message
    result = run(f"{FIT} --drop-missing")
    assert 'left out "column 1" (a row index), "wing" (text)' in result.err
    assert "dropped 2 rows" in result.err
    assert '"double" is only 2 times the target' in result.err
    assert "398 rows" in result.out


def test_a_warning_names_the_option(run):
    x = np.linspace(0, 1, 50)
    pd.DataFrame({"x": x, "y": np.sqrt(x)}).to_csv("t.csv", index=False)
    assert "--curvature concave" in run("fit t.csv --target y").err


def test_names_stay_text_on_a_terminal(run):
    names = ["[red]a[/red]", "b\x1b[2J", 'c, "d"\ne', "y"]
    pd.read_csv("drag.csv").set_axis(names, axis=1).to_csv("t.csv", index=False)
    result = run(
        """fit t.csv --target y --size 1 --features '[red]a[/red],b\x1b[2J,"c, ""d""\ne"' """
    )
    assert r'"[red]a[/red]", "b\x1b[2J", "c, "d"\ne"' in result.out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit drag.csv", "--target"),
        ("fit drag.csv --target darg", 'did you mean "drag"'),
        ("fit drag.csv --target drag --features lift reynolds", 'not take "reynolds"'),
        ("fit missing.csv --target y", "missing.csv: it cannot be read"),
        ("fit support.csv --target support --log", 'row 2, column "u3" is "-'),
        ("fit drag.csv --target drag --size 2.5", "an integer"),
        ("fit drag.csv --target drag --size 5 --block-size 2", "divide"),
        ("fit drag.csv --target drag --features lift,drag", "more than once"),
        ("fit drag.csv --target drag --linear-features drag", "cannot be a feature"),
        ("fit drag.csv --target drag --monotone 1,0", "one for each of"),
        ("fit drag.csv --target drag --monotone lif=1", 'did you mean "lift"'),
        ("fit drag.csv --target drag --quantile 0.1 --loss huber", "requires --loss quantile"),
        ("fit drag.csv --target drag --init drag.csv", "not a spectraplex model"),
        ("fit drag.csv --target drag --init none.json", "none.json: No such file"),
        ("fit drag.csv --target drag --output drag.csv", "also an input"),
        ("fit missing.csv --target y --output no/model.json", "directory does not exist"),
        ("fit missing.csv --target y --output model.py", "pass that file to export"),
        ("fit missing.csv --target y --output state.npy", "not a"),
        ("fit drag.csv --target drag --skip-rows -1", "--skip-rows -1 is invalid"),
        ("fit missing.csv --target y --plot fit.docx", '".png"'),
        ("body support.csv --target support --output body.svg", '".stl"'),
    ],
)
def test_invalid_input_gets_one_message_and_writes_nothing(run, line, message):
    before = {name: Path(name).read_bytes() for name in os.listdir()}
    assert message in run(line).error_message
    assert {name: Path(name).read_bytes() for name in os.listdir()} == before


def test_negative_weight_names_its_cell(run):
    Path("t.csv").write_text("Title\nx,y,n\n0,0,3\n2,4,-1\n")
    assert 'row 4, column "n" is "-1"' in run("fit t.csv --target y --weights n").error_message


@pytest.mark.parametrize("command", ["fit", "body"])
def test_model_replaces_only_a_model(run, command):
    line = f"{command} support.csv --target support --size 2 --output model.json"
    assert run(line).status == run(line).status == 0
    Path("model.json").write_text('{"settings": 1}')
    result = run(f"{line} --verbose")
    assert "model.json" in result.error_message
    assert all(line.startswith("spectraplex:") for line in result.err.splitlines())  # no progress
    assert Path("model.json").read_text() == '{"settings": 1}'


def test_a_body_has_the_volume_of_its_cone(run):
    result = run("body support.csv --target support --size 5 --output cone.obj --json").json
    # A ball of radius 1, and the cone from a point at distance h, hold π(h + 1)²/3h.
    assert result["volume"] == pytest.approx(np.pi * 16 / 9, rel=0.05)
    assert "\nf " in Path("cone.obj").read_text()
