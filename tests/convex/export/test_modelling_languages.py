"""Each export, solved by its real consumer, must reach the optimum that CVXPY finds."""

import re
import warnings

import casadi
import cvxpy as cp
import numpy as np
import pyomo.environ as pyo
import pytest
from hypothesis import given
from numpy.testing import assert_allclose
from pyomo.core.expr.calculus.derivatives import differentiate
from pyomo.repn import generate_standard_repn

import spectraplex as sx
from tests.convex.random_functions import (
    CURVATURES,
    EXTENSIONS,
    draw_functions,
    make_function,
    select_structures,
)

# On its first import, GPkit runs its own tests, which warn hundreds of times.
with warnings.catch_warnings(action="ignore"):
    import gpkit

pytestmark = pytest.mark.filterwarnings("ignore:__array_wrap__:DeprecationWarning")


def solve_with_cvxpy(f):
    g = f.in_logs()
    z = cp.Variable(f.n_features)
    sense = cp.Minimize if f.curvature == "convex" else cp.Maximize
    best = cp.Problem(sense(g.to_cvxpy(z)), g.domain(z)).solve(solver="CLARABEL")
    return np.exp(best) if f.log_y else best


@pytest.mark.parametrize("curvature", CURVATURES)
@pytest.mark.parametrize("structure", select_structures(1))
def test_gpkit_with_cvxopt(structure, curvature):
    f, _ = make_function(structure, curvature=curvature, log=True)
    x = gpkit.VectorVariable(3, "x")
    y = gpkit.Variable("y")
    cost = y if curvature == "convex" else 1 / y
    solution = gpkit.Model(cost, [f.to_gpkit(y, x), f.domain(x)]).solve("cvxopt", verbosity=0)
    assert solution["variables"][y] == pytest.approx(solve_with_cvxpy(f), rel=1e-4)
    assert solution["variables"][y] == pytest.approx(f(solution["variables"][x]), rel=1e-4)


def test_gpkit_takes_names_units_and_fixed_values():
    f, X = make_function("soft", log=True, feature_names=["span", "speed", "ratio"])
    span = gpkit.Variable("b", X[0, 0], "m")
    speed = gpkit.Variable("v", X[0, 1], "km/hr")
    drag = gpkit.Variable("D", "N")
    inputs = {"ratio": X[0, 2], "speed": speed, "span": span}
    solution = gpkit.Model(drag, f.to_gpkit(drag, inputs)).solve("cvxopt", verbosity=0)
    assert solution["variables"][drag] == pytest.approx(f(X[0]), rel=1e-4)


@pytest.mark.parametrize("temperature", [0.0, 0.01])
def test_gpkit_handles_coefficients_that_overflow(temperature):
    pieces = np.array([[60.0, -60.0], [-60 * 14.0, 60 * 14.0]]).reshape(1, 2, 2, 1, 1)
    f = sx.SpectrahedralFunction(pieces, temperatures=temperature, log=True)
    x = gpkit.Variable("x")
    y = gpkit.Variable("y")
    solution = gpkit.Model(y, f.to_gpkit(y, [x])).solve("cvxopt", verbosity=0)
    assert solution["variables"][y] == pytest.approx(2**temperature, rel=1e-4)


@given(draw_functions(select_structures(2)))
def test_pyomo_values_and_derivatives(case):
    f, X = case
    model = pyo.ConcreteModel()
    model.x = pyo.Var(f.variable_indices, initialize={i: X[0, i] for i in f.variable_indices})
    model.p = pyo.Param(range(f.n_features), initialize=dict(enumerate(X[1])), mutable=True)
    inputs = [
        model.x[i] if i in model.x else X[0, i] if i in f.categorical else model.p[i]
        for i in range(f.n_features)
    ]
    expression = f.to_pyomo(inputs)
    model.p.store_values(dict(enumerate(X[0])))
    assert pyo.value(expression) == pytest.approx(f(X[0]), rel=1e-11, abs=1e-12)
    if not (f.basis and f.quadratic_term):  # Pyomo does not differentiate past a callback
        derivatives = differentiate(expression, wrt_list=list(model.x.values()))
        assert_allclose(derivatives, f.gradient(X[0])[f.variable_indices], atol=1e-10)
    assert all(pyo.value(row.args[0]) <= row.args[1] + 1e-12 for row in f.domain(inputs))


@pytest.mark.parametrize("curvature", CURVATURES)
def test_pyomo_with_highs(curvature):
    f, _ = make_function("soft and hard", curvature=curvature, feature_names=["a", "b", "c"])
    f = f.replace(temperatures=0)
    model = pyo.ConcreteModel()
    model.x = pyo.Var(["c", "a", "b"])
    sense = pyo.minimize if curvature == "convex" else pyo.maximize
    model.cost = pyo.Objective(expr=f.to_pyomo(model.x, model), sense=sense)
    model.domain = pyo.ConstraintList(rule=f.domain(model.x))
    pyo.SolverFactory("highs").solve(model)
    assert pyo.value(model.cost) == pytest.approx(solve_with_cvxpy(f), abs=1e-7)
    assert pyo.value(model.cost) == pytest.approx(f(model.x.extract_values()), abs=1e-7)


@given(draw_functions(select_structures(2)))
def test_casadi_values_and_derivatives(case):
    f, X = case
    symbols = casadi.SX.sym("x", *X.shape)
    columns = [X[:, i] if i in f.categorical else symbols[:, i] for i in range(f.n_features)]
    y = f.to_casadi(columns if f.categorical else symbols)
    outputs = [y, casadi.gradient(casadi.sum1(y), symbols)]
    values, gradients = casadi.Function("f", [symbols], outputs)(X)
    assert_allclose(values.full()[:, 0], f(X), rtol=1e-10, atol=1e-11)
    assert_allclose(gradients.full(), f.gradient(X), rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("curvature", CURVATURES)
@pytest.mark.parametrize("structure", select_structures(2))
def test_casadi_with_ipopt(structure, curvature):
    f, _ = make_function(structure, curvature=curvature)
    opti = casadi.Opti()
    x = opti.variable(3)
    y = f.to_casadi(x, opti)
    opti.minimize(y if curvature == "convex" else -y)
    opti.subject_to(f.domain(x))
    opti.solver("ipopt", {"print_time": False}, {"print_level": 0, "sb": "yes"})
    solution = opti.solve()
    # IPOPT relaxes a constraint by 1e-8, which at a cone's apex is the square of the error.
    assert solution.value(y) == pytest.approx(solve_with_cvxpy(f), abs=2e-4)
    assert solution.value(y) == pytest.approx(f(solution.value(x)), abs=2e-4)


def test_ipopt_reaches_the_apex_of_a_cone():
    A = np.array([[[1.0, 0], [0, -1]], [[0, 1], [1, 0]]])
    distance = sx.SpectrahedralFunction.from_matrices(A, -A[0] - 2 * A[1])
    opti = casadi.Opti()
    x = opti.variable(2)
    opti.minimize(distance.to_casadi(x, opti))
    opti.solver("ipopt", {"print_time": False}, {"print_level": 0, "sb": "yes"})
    assert_allclose(opti.solve().value(x), [1, 2], atol=1e-4)


def test_unsupported_function_names_the_cone_to_fit_with():
    f, _ = make_function("matrix", log=True)
    model = pyo.ConcreteModel()
    model.x = pyo.Var(range(3))
    with pytest.raises(ValueError, match=r'Pyomo.*cone="socp"'):
        f.to_pyomo(model.x)
    with pytest.raises(ValueError, match=r'CasADi.*cone="socp"'):
        f.to_casadi(casadi.SX.sym("x", 3))
    with pytest.raises(ValueError, match='cone="gp"'):
        f.to_gpkit(gpkit.Variable(), gpkit.VectorVariable(3))
    with pytest.raises(ValueError, match="3 features, and 2 values"):
        f.to_casadi(casadi.SX.sym("x", 2))


def solve_with_ipopt(opti):
    opti.solver("ipopt", {"print_time": False}, {"print_level": 0, "sb": "yes"})
    return opti.solve()


def find_row_optima(f, X):
    others = [index for index in range(f.n_features) if index not in f.variable_indices]
    return [f.find_optimum({index: row[index] for index in others}).value for row in X]


@pytest.mark.parametrize("log", [False, True])
def test_casadi_batch_follows_its_parameters(log):
    f, X = make_function("soft cones", 2, extensions=EXTENSIONS[:4], log=log)
    opti = casadi.Opti()
    parameters = opti.parameter(3, 2)
    x = casadi.horzcat(parameters, opti.variable(3, 2), X[:3, 4:])
    y = f.to_casadi(x, opti)
    opti.minimize(casadi.sum1(y))
    opti.subject_to(f.domain(x))
    for values in (X[:3, :2].copy(), X[3:6, :2]):
        X[:3, :2] = values
        opti.set_value(parameters, values)
        assert_allclose(
            solve_with_ipopt(opti).value(y), find_row_optima(f, X[:3]), rtol=1e-3, atol=3e-4
        )


@pytest.mark.parametrize("kind", ["number", "parameter", "vector"])
@pytest.mark.parametrize("log", [False, True])
def test_casadi_accepts_a_fixed_input(kind, log):
    f, X = make_function("cones", 2, log=log)
    opti = casadi.Opti()
    x = [opti.variable(), opti.parameter() if kind == "parameter" else X[0, 1]]
    if kind == "parameter":
        opti.set_value(x[1], X[0, 1])
    x = casadi.vertcat(*x) if kind == "vector" else x
    y = f.to_casadi(x, opti)
    opti.minimize(y)
    opti.subject_to(f.domain(x))
    expected = f.find_optimum({1: X[0, 1]}).value
    assert solve_with_ipopt(opti).value(y) == pytest.approx(expected, abs=3e-4)


def test_casadi_keeps_a_start_that_the_user_set():
    f, _ = make_function("soft", log=True)
    opti = casadi.Opti()
    x = opti.variable(3)
    opti.set_initial(x[1], 1.25)
    f.to_casadi(x, opti)
    start = opti.value(x, opti.initial())
    assert start[1] == 1.25
    assert (start > 0).all()


def test_every_language_accepts_a_fixed_input_and_names_one_outside_the_domain():
    f, X = make_function("max-affine", 2, log=True, feature_names=["a", "b"])
    model = pyo.ConcreteModel()
    model.x = pyo.Var()
    for symbol in (model.x, casadi.MX.sym("x"), gpkit.Variable("x"), cp.Variable(pos=True)):
        constraints = f.domain({"b": X[0, 1], "a": symbol})
        assert constraints
        assert not any(isinstance(item, bool | np.bool_) for item in constraints)
        with pytest.raises(ValueError, match='"b" is fixed at 99, outside the domain'):
            f.domain([symbol, 99])


@pytest.mark.parametrize("extensions", [["parameters"], ["parameters", "quadratic", "categorical"]])
def test_pyomo_batch_follows_its_parameters(extensions):
    f, X = make_function("max-affine", 2, extensions=extensions)
    model = pyo.ConcreteModel()
    model.p = pyo.Param(range(2), range(2), mutable=True, initialize=0.0)
    model.x = pyo.Var(range(2), range(2))
    rows = [[*model.p[row, :], *model.x[row, :], *X[row, 4:]] for row in range(2)]
    values = f.to_pyomo(rows, model)
    model.cost = pyo.Objective(expr=sum(values))
    model.domain = pyo.ConstraintList(rule=f.domain(rows))
    solver = pyo.SolverFactory("highs")
    for parameters in (X[:2, :2].copy(), X[2:4, :2]):
        X[:2, :2] = parameters
        model.p.store_values(dict(np.ndenumerate(parameters)))
        solver.solve(model)
        assert_allclose(list(map(pyo.value, values)), find_row_optima(f, X[:2]), atol=1e-5)


def test_pyomo_takes_a_matrix_variable_or_indexed_columns():
    f, X = make_function("cones", 2, feature_names=["a", "b"])
    model = pyo.ConcreteModel()
    model.named = pyo.Var(
        range(3), ["b", "a"], initialize=lambda _, row, name: X[row, "ab".index(name)]
    )
    model.counted = pyo.Var(range(3), [1, 2], initialize=lambda _, row, index: X[row, index - 1])
    model.a = pyo.Var(range(3), initialize=lambda _, row: X[row, 0])
    model.b = pyo.Param(range(3), initialize=lambda _, row: X[row, 1])
    array = np.array([[model.counted[row, 1], X[row, 1]] for row in range(3)])
    for inputs in (
        model.named,
        model.counted,
        [model.a, model.b],
        {"b": X[:3, 1], "a": model.a},
        array,
    ):
        assert_allclose(list(map(pyo.value, f.to_pyomo(inputs))), f(X[:3]))
    model.reversed = pyo.Var([2, 1, 0])
    with pytest.raises(ValueError, match="same row labels in different orders"):
        f.to_pyomo([model.a, model.reversed])


def test_pyomo_cone_has_only_variables():
    f, _ = make_function("cones")
    model = pyo.ConcreteModel()
    model.x = pyo.Var(range(3))
    f.to_pyomo(model.x, model)
    bodies = [generate_standard_repn(row.body) for row in model.spectraplex.constraints.values()]
    cones = [body for body in bodies if body.quadratic_vars]
    assert len(cones) == 6
    for cone in cones:
        assert sorted(cone.quadratic_coefs) == [-1, 1, 1]
        assert not cone.linear_vars


def solve_pyomo_with_ipopt(model):
    """Evaluate the model's expressions on CasADi symbols, since Pyomo has no IPOPT of its own."""
    opti = casadi.Opti()
    symbols = {}
    for variable in model.component_data_objects(pyo.Var):
        symbols[variable.name] = symbol = opti.variable()
        opti.set_initial(symbol, variable.value or 0)
        if variable.lb is not None:
            opti.subject_to(symbol >= variable.lb)

    def convert(expression):
        text = re.sub(r"[\w.]+\[\d+\]", lambda name: f"symbols['{name[0]}']", str(expression))
        return eval(text, {"symbols": symbols, "log": casadi.log})

    opti.subject_to([convert(row.expr) for row in model.component_data_objects(pyo.Constraint)])
    opti.minimize(convert(model.cost.expr))
    return solve_with_ipopt(opti).value(opti.f)


@pytest.mark.parametrize("structure", ["soft and hard", "soft cones"])
def test_pyomo_epigraph_has_the_optimum(structure):
    f, _ = make_function(structure)
    model = pyo.ConcreteModel()
    model.x = pyo.Var(range(3))
    model.cost = pyo.Objective(expr=f.to_pyomo(model.x, model))
    model.domain = pyo.ConstraintList(rule=f.domain(model.x))
    assert solve_pyomo_with_ipopt(model) == pytest.approx(solve_with_cvxpy(f), abs=2e-4)


@pytest.mark.parametrize("is_epigraph", [False, True])
def test_pyomo_soft_maximum_grows_linearly(tmp_path, is_epigraph):
    sizes = []
    for piece_count in (16, 64):
        blocks = np.random.default_rng(0).standard_normal((1, 3, piece_count, 1, 1))
        f = sx.SpectrahedralFunction(blocks, temperatures=0.1)
        model = pyo.ConcreteModel()
        model.x = pyo.Var(range(2))
        model.cost = pyo.Objective(expr=f.to_pyomo(model.x, model if is_epigraph else None))
        model.write(str(tmp_path / "model.nl"))
        sizes.append((tmp_path / "model.nl").stat().st_size)
    assert sizes[1] < 4.5 * sizes[0]


def test_gpkit_takes_other_features_as_numbers():
    f, X = make_function("soft", 2, extensions=EXTENSIONS[1:], log=True)
    y = gpkit.Variable("y")
    inputs = [*X[0, :2], *gpkit.VectorVariable(2, "x"), *X[0, 4:]]
    solution = gpkit.Model(y, [f.to_gpkit(y, inputs), f.domain(inputs)]).solve(
        "cvxopt", verbosity=0
    )
    assert solution["variables"][y] == pytest.approx(find_row_optima(f, X[:1])[0], rel=1e-4)
    with pytest.raises(ValueError, match="not a monomial in feature 0"):
        f.to_gpkit(y, [gpkit.Variable(), *inputs[1:]])
    with pytest.raises(ValueError, match="has a quadratic term"):
        make_function("soft", quadratic=np.eye(3), log=True)[0].to_gpkit(y, inputs[1:4])
