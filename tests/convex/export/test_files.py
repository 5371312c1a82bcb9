import ast
import csv
import json
import runpy
import subprocess
import sys

import cvxpy as cp
import highspy
import jax
import numpy as np
import pandas as pd
import picos
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from numpy.testing import assert_allclose

import spectraplex as sx
from spectraplex.convex.model.domain import Domain
from tests.convex.random_functions import (
    CURVATURES,
    EXTENSIONS,
    HOSTILE_NAMES,
    STRUCTURES,
    draw_functions,
    make_function,
)


def solve_optimum(f, x, **options):
    sense = cp.Minimize if f.curvature == "convex" else cp.Maximize
    return cp.Problem(sense(f.to_cvxpy(x, **options)), f.domain(x)).solve("CLARABEL", **options)


def export_module(f, directory):
    f.export(directory / "model.py")
    return runpy.run_path(str(directory / "model.py"))


@given(draw_functions())
def test_module_equals_the_function(tmp_path_factory, case):
    f, X = case
    module = export_module(f, tmp_path_factory.mktemp("module"))
    assert_allclose(module["predict"](X), f(X), rtol=1e-12, atol=1e-12)
    assert_allclose(module["gradient"](X), f.gradient(X), rtol=1e-9, atol=1e-10)
    assert module["predict"](X[0]) == pytest.approx(f(X[0]))


@pytest.mark.parametrize(
    ("structure", "gp"), [("soft cones", False), ("matrix", False), ("soft", True)]
)
def test_module_builds_the_same_programme(tmp_path, structure, gp):
    f, _ = make_function(structure, log=gp)
    model = export_module(f, tmp_path)["model"]
    x = cp.Variable(3, pos=gp)
    assert solve_optimum(model, x, gp=gp) == pytest.approx(solve_optimum(f, x, gp=gp))


def test_module_runs_on_python_3_10(tmp_path):
    module = export_module(make_function("matrix")[0], tmp_path)
    ast.parse((tmp_path / "model.py").read_text(encoding="utf-8"), feature_version=(3, 10))
    # Before 3.14, an annotation that is not a string is evaluated before its class exists.
    assert module["Model"].in_logs.__annotations__ == {"return": "Model"}


def test_module_needs_only_numpy(tmp_path):
    f, X = make_function("matrices")
    f.export(tmp_path / "model.py")
    program = f"import sys, model; print(model.predict({X[0].tolist()}), *sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    value, *modules = output.split()
    assert float(value) == pytest.approx(f(X[0]))
    assert not {"spectraplex", "scipy", "cvxpy", "numba", "pandas"} & set(modules)


def test_names_stay_text_in_the_module(tmp_path):
    f, X = make_function("cones", feature_names=HOSTILE_NAMES, target_name=HOSTILE_NAMES[1])
    module = export_module(f, tmp_path)
    assert (module["feature_names"], module["target_name"]) == (HOSTILE_NAMES, HOSTILE_NAMES[1])
    assert_allclose(module["predict"](pd.DataFrame(X, columns=HOSTILE_NAMES).iloc[:, ::-1]), f(X))


def solve_cbf(path):
    """Read the format's sections and solve, since PICOS does not read exponential cones."""
    text = "".join(line for line in path.read_text().splitlines(True) if not line.startswith("#"))
    blocks = [[line.split() for line in block.splitlines()] for block in text.strip().split("\n\n")]
    sections = {block[0][0]: block[1:] for block in blocks}

    def read_dense(keyword, *structure):
        array = np.zeros(structure)
        count, *entries = sections.get(keyword, [["0"]])
        assert len(entries) == int(count[0])
        for *index, value in entries:
            array[tuple(map(int, index))] = float(value)
        return array

    n = int(sections["VAR"][0][0])
    m = int(sections["CON"][0][0])
    x = cp.Variable(n)
    constraints = []
    start = 0
    rows = read_dense("ACOORD", m, n) @ x + read_dense("BCOORD", m)
    for cone, length in sections["CON"][1:]:
        part = rows[start : start + int(length)]
        start = start + int(length)
        if cone == "EXP":
            constraints.append(cp.ExpCone(part[2], part[1], part[0]))
        else:
            constraints.append(
                {"L+": part >= 0, "Q": part[0] >= cp.norm(part[min(1, part.size - 1) :])}[cone]
            )
    if sizes := sections.get("PSDCON", [])[1:]:
        count = len(sizes)
        k = int(sizes[0][0])
        for H, D in zip(
            read_dense("HCOORD", count, n, k, k), read_dense("DCOORD", count, k, k), strict=True
        ):
            lower = cp.reshape(x @ H.reshape(n, -1), (k, k), order="C") + D
            constraints.append(lower + lower.T - cp.diag(cp.diag(lower)) >> 0)
    sense = {"MIN": cp.Minimize, "MAX": cp.Maximize}[sections["OBJSENSE"][0][0]]
    return cp.Problem(sense(read_dense("OBJACOORD", n) @ x), constraints).solve("CLARABEL"), x.value


@pytest.mark.parametrize("curvature", ["convex", "concave"])
@pytest.mark.parametrize("structure", STRUCTURES)
def test_cbf_programme_has_the_functions_optimum(tmp_path, structure, curvature):
    f, _ = make_function(structure, curvature=curvature)
    f.export(tmp_path / "model.cbf")
    best, x = solve_cbf(tmp_path / "model.cbf")
    assert best == pytest.approx(solve_optimum(f, cp.Variable(3)), abs=1e-6)
    assert x[3] == pytest.approx(f(x[:3]), abs=1e-6)


@pytest.mark.filterwarnings("ignore:Expression.__.t__:DeprecationWarning")
@pytest.mark.parametrize("curvature", ["convex", "concave"])
@pytest.mark.parametrize("structure", ["max-affine", "cones", "matrices"])
def test_picos_reads_and_solves_the_cbf_file(tmp_path, structure, curvature):
    f, _ = make_function(structure, curvature=curvature, feature_names=HOSTILE_NAMES)
    f.export(tmp_path / "model.cbf")
    problem, *_ = picos.import_cbf(str(tmp_path / "model.cbf"))
    problem.solve(solver="cvxopt")
    assert problem.value == pytest.approx(solve_optimum(f, cp.Variable(3)), abs=1e-6)


def test_names_stay_in_the_cbf_comments(tmp_path):
    f, _ = make_function("soft", log=True, feature_names=HOSTILE_NAMES, target_name="é" * 900)
    f.export(tmp_path / "named.cbf")
    f.in_logs().replace(feature_names=None, target_name=None).export(tmp_path / "plain.CBF")
    named, plain = (
        (tmp_path / name).read_text("ascii").splitlines() for name in ("named.cbf", "plain.CBF")
    )
    assert [x for x in named if x[:1] != "#"] == [x for x in plain if x[:1] != "#"]
    assert f"# variable 1 is {json.dumps(f'log({HOSTILE_NAMES[1]})')}" in named
    assert max(map(len, named)) < 510


def test_an_unknown_suffix_lists_the_known_ones(tmp_path):
    with pytest.raises(ValueError, match=r'"\.py", "\.cbf", "\.lp", "\.csv", "\.json"'):
        make_function("affine")[0].export(tmp_path / "model.mps")
    assert not list(tmp_path.iterdir())


def test_module_matches_every_container_by_label(tmp_path):
    f, X = make_function("cones", 2, extensions=["categorical"], feature_names=["2020", "b", "c"])
    predict = export_module(f, tmp_path)["predict"]
    frame = (
        pd.DataFrame(X, columns=f.feature_names).iloc[:, ::-1].astype({"c": int}).astype({"c": str})
    )
    tables = [frame, frame.rename(columns={"2020": 2020}), pa.table(frame), pl.from_pandas(frame)]
    for table in [*tables, frame.to_dict("list"), frame.to_dict("records"), pd.DataFrame(X)]:
        assert_allclose(predict(table), f(X))
    assert predict(frame.iloc[3]) == pytest.approx(f(X[3]))
    with pytest.raises(ValueError, match="needs one column 'b'"):
        predict(frame.drop(columns="b"))
    with pytest.raises(ValueError, match="is '40' in row 0"):
        predict(frame.assign(c=40))


def test_module_imports_without_being_registered_and_states_its_cvxpy(tmp_path):
    f, X = make_function("cones", extensions=EXTENSIONS)
    f.export(tmp_path / "model.py")
    namespace = {"__name__": "unregistered"}
    exec((tmp_path / "model.py").read_text(encoding="utf-8"), namespace)
    assert_allclose(namespace["predict"](X), f(X))
    assert "CVXPY 1." in namespace["__doc__"]


@pytest.mark.parametrize(
    ("structure", "extensions", "log"),
    [("soft cones", EXTENSIONS, False), ("matrices", ["quadratic"], True)],
)
def test_jax_differentiates_the_module(tmp_path, structure, extensions, log):
    f, X = make_function(structure, 2, extensions=extensions, log=log)
    predict = export_module(f, tmp_path)["predict"]
    with jax.enable_x64():
        rows = jax.numpy.asarray(f.encode(X))
        values, gradients = jax.jit(jax.vmap(jax.value_and_grad(predict)))(rows)
        assert_allclose(values, f(X), rtol=1e-10)
        assert_allclose(gradients, f.gradient(X), rtol=1e-8, atol=1e-10)
        if not f.basis:
            assert_allclose(jax.jit(jax.hessian(predict))(rows[0]), f.hessian(X[0]), rtol=1e-8)


def test_jax_gradient_is_finite_at_the_apex_of_a_cone(tmp_path):
    f = sx.SpectrahedralFunction.from_matrices([[[1, 0], [0, -1]], [[0, 1], [1, 0]]])
    gradient = jax.jit(jax.grad(export_module(f, tmp_path)["predict"]))(jax.numpy.zeros(2))
    assert gradient.tolist() == [0, 0]


@pytest.mark.parametrize("curvature", CURVATURES)
def test_cbf_holds_quadratic_linear_and_categorical_features(tmp_path, curvature):
    extensions = ["quadratic", "linear", "categorical"]
    f, _ = make_function("soft matrices", extensions=extensions, curvature=curvature, log=True)
    f.export(tmp_path / "model.cbf")
    assert np.exp(solve_cbf(tmp_path / "model.cbf")[0]) == pytest.approx(f.find_optimum().value)


def solve_lp(path):
    highs = highspy.Highs()
    highs.silent()
    assert highs.readModel(str(path)) == highspy.HighsStatus.kOk
    highs.run()
    assert highs.getModelStatus() == highspy.HighsModelStatus.kOptimal
    return highs.getObjectiveValue(), highs.getSolution().col_value


@settings(max_examples=25)
@given(
    draw_functions(
        ["affine", "max-affine", "soft and hard"], extensions=("quadratic", "linear", "categorical")
    )
)
def test_highs_solves_the_lp_file(tmp_path_factory, case):
    f = case[0].replace(temperatures=0)
    path = tmp_path_factory.mktemp("lp") / "model.lp"
    f.export(path)
    assert solve_lp(path)[0] == pytest.approx(f.in_logs().find_optimum().value, abs=1e-5)


@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (1.7e12, 1e10), (0, 1e-10)])
def test_lp_file_keeps_names_in_comments_and_survives_units(tmp_path, offset, scale):
    slopes = np.array([[1, -1], [0, 0], [0, 0]]) / scale
    blocks = np.vstack([slopes, -slopes[0] * (offset + 0.3 * scale)]).reshape(1, 4, 2, 1, 1)
    rows = np.random.default_rng(0).uniform(-1, 1, (50, 3)) * [scale, 1, 1] + [offset, 0, 0]
    f = sx.SpectrahedralFunction(
        blocks,
        feature_names=HOSTILE_NAMES,
        target_name="End\n" * 200,
        domain=Domain.from_rows(rows),
    )
    f.export(tmp_path / "model.lp")
    value, x = solve_lp(tmp_path / "model.lp")
    assert ((x[0] - offset) / scale, value) == pytest.approx((0.3, 0), abs=1e-7)
    assert max(map(len, (tmp_path / "model.lp").read_text("ascii").splitlines())) <= 100


def test_csv_holds_the_pieces(tmp_path):
    f, X = make_function("max-affine", feature_names=HOSTILE_NAMES)
    (tmp_path / "data.csv").write_text("a,b\n")
    with pytest.raises(ValueError, match="holds another table"):
        f.export(tmp_path / "data.csv")
    make_function("affine")[0].export(tmp_path / "model.csv")
    f.export(tmp_path / "model.csv")
    with open(tmp_path / "model.csv", newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    assert header == [*(f"slope_{name}" for name in HOSTILE_NAMES), "intercept"]
    assert_allclose((np.c_[X, np.ones(12)] @ np.array(rows, float).T).max(axis=1), f(X))


@pytest.mark.parametrize(
    ("suffix", "structure", "arguments", "message"),
    [
        (".lp", "cones", {}, 'cone="lp" or cone="qp"'),
        (".lp", "soft", {}, "soft maximum"),
        (".csv", "affine", {"quadratic": np.eye(3)}, "quadratic term"),
        (".csv", "affine", {"log": "y"}, "in_logs"),
        (".cbf", "affine", {"extensions": ["parameters"]}, "fix_features"),
        (".lp", "affine", {"extensions": ["linear", "multiplicative"]}, "fix_features"),
    ],
)
def test_unsupported_function_writes_no_file(tmp_path, suffix, structure, arguments, message):
    with pytest.raises(ValueError, match=message):
        make_function(structure, **arguments)[0].export(tmp_path / f"model{suffix}")
    assert not list(tmp_path.iterdir())
