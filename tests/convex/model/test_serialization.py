import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal

import spectraplex as sx
from spectraplex.convex.intervals import IntervalCalibration, NoiseScale
from spectraplex.convex.model import serialization
from tests.convex.model.fuzz_loading import fuzz_loading
from tests.convex.random_functions import HOSTILE_NAMES, draw_functions, make_function

# Never rewrite these files: they represent the files that users have saved.
FIXTURE_DIRECTORY = Path(__file__).parent / "model_files"
PREDICTIONS = json.loads((FIXTURE_DIRECTORY / "predictions.json").read_text())
SAVED_TEXT = (FIXTURE_DIRECTORY / "v1-geometric.json").read_text()


@pytest.fixture
def load_text(tmp_path):
    def load(content):
        (tmp_path / "m.json").write_bytes(content.encode() if type(content) is str else content)
        return sx.load(tmp_path / "m.json")

    return load


@pytest.mark.parametrize("name", PREDICTIONS)
def test_files_of_earlier_releases_give_the_same_predictions(name):
    model = sx.load(FIXTURE_DIRECTORY / f"{name}.json")
    predict = model.support if "body" in name else model
    assert_allclose(predict(PREDICTIONS[name]["X"]), PREDICTIONS[name]["y"], rtol=1e-12)


@given(draw_functions())
def test_a_round_trip_changes_nothing(tmp_path_factory, case):
    f, X = case
    path = tmp_path_factory.mktemp("saved") / "model.json"
    f.save(path)
    loaded = sx.load(path)
    assert repr(loaded) == repr(f)
    assert_array_equal(loaded(X), f(X))
    assert_array_equal(np.column_stack(loaded.inequalities()), np.column_stack(f.inequalities()))


def test_names_survive_a_round_trip(tmp_path):
    f, _ = make_function("affine", feature_names=HOSTILE_NAMES, target_name="\udce9")
    f.export(tmp_path / "model.json")
    loaded = sx.load(tmp_path / "model.json")
    assert (list(loaded.feature_names), loaded.target_name) == (HOSTILE_NAMES, "\udce9")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_may_be_reformatted(load_text, encoding):
    text = json.dumps(json.loads(SAVED_TEXT), indent=1, sort_keys=True, ensure_ascii=False)
    reformatted = load_text(text.replace("\n", "\r\n").encode(encoding))
    assert_array_equal(reformatted.blocks, load_text(SAVED_TEXT).blocks)


def test_a_file_cut_anywhere_is_reported_as_truncated(load_text):
    for length in [*range(30), *range(30, len(SAVED_TEXT) - 1, 13), SAVED_TEXT.index("]}") + 2]:
        with pytest.raises(ValueError, match="is truncated"):
            load_text(SAVED_TEXT[:length])


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"curvature": "concave"}, "checksum"),
        ({"log_y": False}, "checksum"),
        ({"temperatures": [0.3, 0, 0.8]}, "checksum"),
        ({"feature_names": ["Dicke (µm)", "reynolds"]}, "checksum"),
        ({"domain": None}, "checksum"),
        ({"kind": "body"}, "checksum"),
        ({"log_x": 1}, '"log_x" is not false or true'),
        ({"version": "1"}, '"version" is not'),
        ({"blocks": [[1, 2], [3]]}, '"blocks" is not a regular array'),
        ({"blocks": [0.0] * 10**5 + ["x" * 10**6]}, '"blocks" is not a regular array'),
        ({"temperatures": [float("nan")] * 3}, "NaN"),
        ({"domain": {}}, '"lower" is missing'),
    ],
)
def test_an_edited_file_is_reported_with_the_cause(load_text, changes, cause):
    with pytest.raises(ValueError, match=f'm.json" has been edited or damaged: .*{cause}'):
        load_text(json.dumps(json.loads(SAVED_TEXT) | changes))


def test_a_file_without_a_checksum_may_come_from_another_program(load_text):
    changes = {"curvature": "concave", "checksum": None}
    assert load_text(json.dumps(json.loads(SAVED_TEXT) | changes)).curvature == "concave"


@pytest.mark.parametrize(
    "content",
    ["x,y\n1,2\n", "[1, 2]", '{"format": "other"}', "[" * 10**5, pickle.dumps(np.eye(2))],
    ids=["table", "list", "object", "nested", "pickle"],
)
def test_another_file_is_reported_as_not_a_model(load_text, content):
    with pytest.raises(ValueError, match="is not a spectraplex model file"):
        load_text(content)


def test_a_newer_file_asks_for_an_upgrade(load_text):
    with pytest.raises(ValueError, match=r"version is 3.*upgrade"):
        load_text('{"format": "spectraplex", "version": 3}')


def test_files_past_the_limit_are_neither_read_nor_written(tmp_path, monkeypatch):
    with open(tmp_path / "huge.json", "wb") as file:
        file.truncate(serialization.MAX_FILE_BYTES + 1)
    with pytest.raises(ValueError, match="larger than 256 MB"):
        sx.load(tmp_path / "huge.json")
    (tmp_path / "existing.json").write_text(SAVED_TEXT)
    monkeypatch.setattr(serialization, "MAX_FILE_BYTES", 1000)
    with pytest.raises(ValueError, match="fit fewer terms"):
        make_function("matrices")[0].save(tmp_path / "existing.json")
    assert (tmp_path / "existing.json").read_text() == SAVED_TEXT


@given(draw_functions())
def test_version_1_is_written_if_the_function_fits_in_it(tmp_path_factory, case):
    f, _ = case
    path = tmp_path_factory.mktemp("saved") / "model.json"
    f.save(path)
    is_extended = f.quadratic is not None or f.basis or f.linear
    assert json.loads(path.read_text())["version"] == (2 if is_extended else 1)


@pytest.mark.parametrize("name", [name for name in PREDICTIONS if "body" not in name])
def test_saving_a_fixture_reproduces_its_bytes(tmp_path, name):
    sx.load(FIXTURE_DIRECTORY / f"{name}.json").save(tmp_path / "model.json")
    expected = (FIXTURE_DIRECTORY / f"{name}.json").read_text()
    assert (tmp_path / "model.json").read_text() == expected


@pytest.mark.parametrize("name", ["data.csv", "package.json", "model.json", "notes"])
@pytest.mark.parametrize(
    "content", [b"x,y\n1,2\n", b'{"name": "spectraplex"}', b"[1]", b"\xff\x00"]
)
def test_a_model_never_replaces_another_file(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    for model in (make_function("affine")[0], sx.load(FIXTURE_DIRECTORY / "v1-body.json")):
        with pytest.raises(ValueError, match="is not a spectraplex model file"):
            model.save(tmp_path / name)
    assert (tmp_path / name).read_bytes() == content


@pytest.mark.parametrize(
    "content",
    ["", SAVED_TEXT, SAVED_TEXT[:100], json.dumps(json.loads(SAVED_TEXT), sort_keys=True)],
    ids=["empty", "model", "truncated", "reformatted"],
)
def test_a_model_replaces_a_model_or_an_empty_file(tmp_path, content):
    (tmp_path / "model.txt").write_text(content)
    make_function("affine")[0].save(tmp_path / "model.txt")
    assert sx.load(tmp_path / "model.txt").size == 1


def test_calibration_is_an_optional_key_with_its_own_checksum(tmp_path, load_text):
    calibration = IntervalCalibration([0.5, 0.9], [1.0, 2.0], 0.25, NoiseScale(), False)
    f, X = make_function("cones", calibration=calibration)
    f.save(tmp_path / "model.json")
    entries = json.loads((tmp_path / "model.json").read_text())
    assert entries["version"] == 1
    expected = f(X)[:, None] + [-1.75, 2.25]
    assert_allclose(load_text(json.dumps(entries)).predict_interval(X), expected)
    assert_allclose(f.fix_features({0: X[0, 0]}).predict_interval(X[0, 1:]), expected[0])
    assert f.replace(target_name="cost").calibration
    assert f.replace(blocks=2 * f.blocks).calibration is None
    entries["calibration"]["median"] = 0.5
    with pytest.raises(ValueError, match="calibration does not match"):
        load_text(json.dumps(entries))
    del entries["calibration"]
    with pytest.raises(ValueError, match="no estimate of its error"):
        load_text(json.dumps(entries)).predict_interval(X)


def test_damaged_files_raise_only_documented_errors(tmp_path):
    outcomes = fuzz_loading(tmp_path, case_count=400)
    assert outcomes.keys() >= {"loaded", "is truncated", "has been edited"}


def test_loading_imports_no_heavy_library():
    program = "import sys, spectraplex; spectraplex.load(sys.argv[1]); print(*sys.modules)"
    command = [sys.executable, "-c", program, FIXTURE_DIRECTORY / "v1-body.json"]
    modules = set(subprocess.check_output(command, text=True).split())
    assert not modules & {"sklearn", "pandas", "numba", "scipy", "cvxpy"}
