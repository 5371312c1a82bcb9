import pickle
import tracemalloc

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import spectraplex as sx
from spectraplex.convex.model.domain import Domain
from spectraplex.convex.model.transforms import scale_output, substitute_variables
from tests.convex.random_functions import (
    CURVATURES,
    EXTENSIONS,
    STRUCTURES,
    make_function,
    select_structures,
)

pytestmark = pytest.mark.filterwarnings(
    "error", "ignore:.*SCIPY backend", "ignore:invalid value:RuntimeWarning:cvxpy.utilities.bounds"
)


def solve_optimum(f, expression, constraints, **options):
    sense = cp.Minimize if f.curvature == "convex" else cp.Maximize
    return cp.Problem(sense(expression), constraints).solve(solver="CLARABEL", **options)


def solve_epigraph(f, expression, constraints, **options):
    """Return the solver's objective. A problem's value is only the expression at the solution."""
    sense = cp.Minimize if f.curvature == "convex" else cp.Maximize
    bound = cp.Variable(expression.shape, pos=bool(options))
    epigraph = expression <= bound if f.curvature == "convex" else expression >= bound
    cp.Problem(
        sense(cp.sum(bound) if not options else cp.prod(bound)), [epigraph, *constraints]
    ).solve(solver="CLARABEL", **options)
    return bound.value


@pytest.mark.parametrize("curvature", CURVATURES)
@pytest.mark.parametrize("structure", STRUCTURES)
def test_optimum_equals_the_function_and_bounds_every_row(structure, curvature):
    f, X = make_function(structure, curvature=curvature)
    x = cp.Variable(3)
    assert f.to_cvxpy(x).shape == ()
    best = solve_epigraph(f, f.to_cvxpy(x), f.domain(x))
    assert best == pytest.approx(f(x.value), abs=1e-6)
    assert f.to_cvxpy(x).value == pytest.approx(f(x.value), abs=1e-12)
    assert ((f(X) - best) * (1 if curvature == "convex" else -1)).min() >= -1e-6
    normals, limits = f.inequalities()
    assert (normals @ x.value <= limits + 1e-7).all()


@pytest.mark.parametrize("n", [1, 3, 12])
@pytest.mark.parametrize("structure", STRUCTURES)
def test_a_batch_equals_the_function_at_each_row(structure, n):
    f, X = make_function(structure, curvature=CURVATURES[n == 3])
    x = cp.Variable((n, 3))
    assert_allclose(
        solve_epigraph(f, f.to_cvxpy(x), [x == X[:n], *f.domain(x)]), f(X[:n]), atol=1e-6
    )
    assert_allclose(f.to_cvxpy(X[:n]).value, f(X[:n]), atol=1e-12)


@pytest.mark.parametrize(
    ("structure", "cones"),
    [("max-affine", set()), ("cones", {"soc"}), ("matrices", {"psd"}), ("soft", {"exp"})],
)
def test_only_the_cones_that_the_blocks_need_are_used(structure, cones):
    f, _ = make_function(structure)
    x = cp.Variable(3)
    data, _, _ = cp.Problem(cp.Minimize(f.to_cvxpy(x)), f.domain(x)).get_problem_data("SCS")
    assert {cone for cone in ("soc", "psd", "exp") if getattr(data["dims"], cone)} == cones


@pytest.mark.parametrize("batch", [False, True])
@pytest.mark.parametrize("curvature", CURVATURES)
@pytest.mark.parametrize("structure", select_structures(1))
def test_geometric_programmes_agree_with_programmes_in_logs(structure, curvature, batch):
    f, X = make_function(structure, curvature=curvature, log=True)
    x = cp.Variable((2, 3) if batch else 3, pos=True)
    z = cp.Variable(3)
    best = solve_epigraph(f, f.to_cvxpy(x, gp=True), f.domain(x), gp=True)
    assert_allclose(best, f(x.value), rtol=1e-6)
    g = f.in_logs()
    assert_allclose(np.log(best), solve_optimum(g, g.to_cvxpy(z), g.domain(z)), atol=1e-6)
    x.value = X[:2] if batch else X[0]
    assert_allclose(f.to_cvxpy(x, gp=True).value, f(x.value), rtol=1e-12)


@pytest.mark.parametrize("temperature", [1e-4, 0.0, 5.0])
def test_geometric_programmes_handle_steep_pieces_and_extreme_temperatures(temperature):
    pieces = np.array([[60.0, -60.0], [-60 * 14.0, 60 * 14.0]]).reshape(1, 2, 2, 1, 1)
    f = sx.SpectrahedralFunction(pieces, temperatures=temperature, log=True)
    x = cp.Variable(pos=True)
    best = solve_optimum(f, f.to_cvxpy(x, gp=True), [], gp=True)
    assert best == pytest.approx(2**temperature, rel=1e-5)
    assert x.value == pytest.approx(np.exp(14), rel=1e-3)


def test_a_convex_logarithm_is_convex_in_raw_units():
    f, _ = make_function("cones", log="y")
    x = cp.Variable(3)
    assert solve_epigraph(f, f.to_cvxpy(x), f.domain(x)) == pytest.approx(f(x.value), rel=1e-6)


@pytest.mark.parametrize("structure", ["max-affine", "cones", "matrix", "soft"])
def test_optimum_does_not_depend_on_units(structure):
    f, X = make_function(structure)
    scale = np.array([1e6, 1e-3, 5])
    offset = np.array([5e6, 0, 1013])
    slopes = f.blocks[:, :-1] / scale[:, None, None, None]
    constants = f.blocks[:, -1:] - np.einsum("j,tjbkl->tbkl", offset, slopes)[:, None]
    blocks = np.concatenate([slopes, constants], axis=1)
    g = f.replace(blocks=blocks, domain=Domain.from_rows(X * scale + offset))
    x = cp.Variable(3)
    best = [solve_optimum(h, h.to_cvxpy(x), h.domain(x)) for h in (f, g)]
    assert best[1] == pytest.approx(best[0], abs=1e-4)


@pytest.mark.parametrize(("x_unit", "y_unit"), [(1e3, 1e-3), (1e-4, 1e-5), (1e4, 1e6)])
def test_default_solver_finds_the_optimum_in_badly_scaled_units(x_unit, y_unit):
    f, X = make_function("matrix")
    blocks = y_unit * f.blocks / np.array([x_unit, x_unit, 1, 1])[:, None, None, None]
    g = f.replace(blocks=blocks, domain=Domain.from_rows(X * [x_unit, x_unit, 1]))
    x = cp.Variable(3)
    best = solve_optimum(f, f.to_cvxpy(x), f.domain(x))
    value = cp.Problem(cp.Minimize(g.to_cvxpy(x)), g.domain(x)).solve()
    assert value / y_unit == pytest.approx(best, abs=1e-3)


def test_inputs_may_be_scalars_parameters_and_numbers_in_a_list_or_by_name():
    f, X = make_function("cones", feature_names=["a", "b", "c"])
    a = cp.Variable()
    b = cp.Parameter(value=X[0, 1])
    for inputs in ([a, b, X[0, 2]], {"c": X[0, 2], "b": b, "a": a}):
        problem = cp.Problem(cp.Minimize(f.to_cvxpy(inputs)), f.domain(inputs))
        assert problem.is_dpp()
        assert problem.solve() == pytest.approx(f([a.value, *X[0, 1:]]))
        assert problem.value <= f(X[0]) + 1e-7


@pytest.mark.parametrize(
    ("structure", "settings", "gp", "message"),
    [
        ("soft", {"log": True}, False, r"in_logs\(\).*gp=True"),
        ("soft", {"log": "x"}, False, r"in_logs\(\)"),
        ("soft", {"log": "y", "curvature": "concave"}, False, r"in_logs\(\)"),
        ("soft", {}, True, "log=True"),
        ("cones", {"log": True}, True, 'cone="gp"'),
        ("soft", {"log": True}, True, "pos=True"),
        ("soft", {"variable_count": 2}, False, r"needs \(2,\) or \(n, 2\)"),
    ],
)
def test_unsupported_function_is_refused_with_a_remedy(structure, settings, gp, message):
    with pytest.raises(ValueError, match=message):
        make_function(structure, **settings)[0].to_cvxpy(cp.Variable(3), gp=gp)


def rescale_first_feature(f, X, offset, scale, y_scale=1.0):
    substitution = np.eye(f.n_features + 1)
    substitution[[0, -1], 0] = 1 / scale, -offset / scale
    arguments = substitute_variables(f, substitution) | {"temperatures": f.temperatures}
    domain = Domain.from_rows(np.c_[X[:, 0] * scale + offset, X[:, 1:]])
    return f.replace(domain=domain, **scale_output(arguments, y_scale))


@pytest.mark.parametrize(("offset", "scale"), [(1.7e12, 1e9), (1.7e9, 1e3), (0, 1e-6)])
@pytest.mark.parametrize("quadratic", [None, np.eye(3)])
@pytest.mark.parametrize("structure", ["max-affine", "cones"])
def test_default_solver_handles_timestamps(structure, quadratic, offset, scale):
    f, X = make_function(structure, quadratic=quadratic)
    g = rescale_first_feature(f, X, offset, scale)
    x = cp.Variable(3)
    cp.Problem(cp.Minimize(g.to_cvxpy(x)), g.domain(x)).solve()
    assert g(x.value) == pytest.approx(f.find_optimum().value, abs=2e-3)


@pytest.mark.parametrize("quadratic", [None, np.eye(3)])
@pytest.mark.parametrize("structure", ["max-affine", "cones", "matrix"])
def test_offset_in_the_values_does_not_move_the_minimizer(structure, quadratic):
    f, _ = make_function(structure, quadratic=quadratic)
    blocks = f.blocks.copy()
    blocks[0, -1] += 1e7 * np.eye(blocks.shape[-1])
    g = f.replace(blocks=blocks)
    x = cp.Variable(3)
    value = cp.Problem(cp.Minimize(g.to_cvxpy(x)), g.domain(x)).solve()
    expected = pytest.approx(f.find_optimum().value, abs=2e-3)
    assert f(x.value) == expected
    assert value - 1e7 == expected


@pytest.mark.parametrize(("offset", "scale"), [(1.7e12, 1e9), (1.7e9, 1e3)])
def test_semidefinite_cone_with_timestamps_warns_and_the_remedies_work(offset, scale):
    f, X = make_function("matrix")
    g = rescale_first_feature(f, X, offset, scale)
    x = cp.Variable(3)
    with pytest.warns(UserWarning, match='pass solver="CLARABEL"'):
        expression = g.to_cvxpy(x)
    expected = pytest.approx(f.find_optimum().value, abs=1e-3)
    assert cp.Problem(cp.Minimize(expression), g.domain(x)).solve("CLARABEL") == expected
    scaled = [offset + scale * x[0], x[1], x[2]]
    assert cp.Problem(cp.Minimize(g.to_cvxpy(scaled)), g.domain(scaled)).solve() == expected


def test_tiny_values_warn_and_the_suggested_scaling_works():
    f, X = make_function("cones")
    g = rescale_first_feature(f, X, 0, 1, y_scale=1e-9)
    x = cp.Variable(3)
    with pytest.warns(UserWarning, match=r"multiply the expression by \de\+09"):
        expression = g.to_cvxpy(x)
    for factor, tolerance in [(1, 1e-2), (1e9, 1e-6)]:
        cp.Problem(cp.Minimize(factor * expression), g.domain(x)).solve()
        assert f(x.value) == pytest.approx(f.find_optimum().value, abs=tolerance)


@pytest.mark.parametrize("structure", ["max-affine", "cones", "matrix"])
def test_huge_values_warn_and_the_suggested_scaling_works(structure):
    f, X = make_function(structure)
    g = rescale_first_feature(f, X, 0, 1, y_scale=1e12)
    x = cp.Variable(3)
    with pytest.warns(UserWarning, match=r"multiply the expression by \de-1[23]"):
        expression = g.to_cvxpy(x)
    cp.Problem(cp.Minimize(1e-12 * expression), g.domain(x)).solve()
    assert f(x.value) == pytest.approx(f.find_optimum().value, abs=1e-3)


def test_affine_pieces_with_a_quadratic_term_are_a_qp():
    f, X = make_function("max-affine", quadratic=np.eye(3))
    g = rescale_first_feature(f, X, 1.7e12, 1e9)
    x = cp.Variable(3)
    for h, inputs in [(f, x), (g, [1.7e12 + 1e9 * x[0], x[1], x[2]])]:
        problem = cp.Problem(cp.Minimize(h.to_cvxpy(inputs)), h.domain(inputs))
        assert problem.solve("HIGHS") == pytest.approx(f.find_optimum().value, abs=1e-5)


@pytest.mark.parametrize("structure", ["one cone", "soft and hard"])
def test_batch_memory_is_linear_in_the_rows(structure):
    f, _ = make_function(structure, variable_count=2)
    x = cp.Variable((1000, 2))
    problem = cp.Problem(cp.Minimize(cp.sum(f.to_cvxpy(x))), f.domain(x))
    # The backend that needs gigabytes here allocates outside Python, so check its eligibility too.
    assert not problem.objective.expr._all_support_diffengine()
    assert not problem.constraints[0]._all_support_diffengine()
    tracemalloc.start()
    problem.get_problem_data("CLARABEL")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6
    assert not pickle.loads(pickle.dumps(problem.objective)).parameters()


@pytest.mark.parametrize("temperature", [1e-5, 0.5, 4000.0])
def test_geometric_value_is_finite_and_pickles_at_any_temperature(temperature):
    pieces = np.array([[1.0, -1], [-temperature * np.log(2)] * 2]).reshape(1, 2, 2, 1, 1)
    f = sx.SpectrahedralFunction(pieces, temperatures=temperature, log=True)
    x = cp.Variable(1, pos=True)
    problem = cp.Problem(cp.Minimize(f.to_cvxpy(x, gp=True)), [x >= 2, x <= 3])
    problem = pickle.loads(pickle.dumps(problem))
    value = problem.solve("SCS", gp=True, eps=1e-9)
    assert value == pytest.approx(f([2]), rel=1e-3)


def create_columns(f, X, kind, positive=False):
    """Return a vector variable for each variable, and the other features as `kind`."""
    columns = []
    for index, column in enumerate(X.T):
        if index in f.variable_indices:
            columns.append(cp.Variable(len(X), pos=positive))
        elif kind == "parameters" and index not in f.categorical:
            columns.append(cp.Parameter(len(X), value=column))
        else:
            columns.append(column)
    return columns


@pytest.mark.parametrize("is_matrix", [False, True])
@pytest.mark.parametrize("kind", ["numbers", "parameters"])
@pytest.mark.parametrize(
    ("structure", "extensions", "curvature"),
    [
        ("soft cones", EXTENSIONS[:4], "concave"),
        ("matrix", ["parameters", "quadratic"], "convex"),
        ("max-affine", ["quadratic", "linear", "categorical", "multiplicative"], "convex"),
    ],
)
def test_other_features_are_numbers_or_parameters(
    structure, extensions, curvature, kind, is_matrix
):
    f, X = make_function(structure, 2, extensions=extensions, curvature=curvature)
    columns = create_columns(f, X[:3], kind)
    x = cp.vstack(columns).T if is_matrix else columns
    expression = f.to_cvxpy(x)
    problem = cp.Problem(cp.Minimize(f.sign * cp.sum(expression)), f.domain(x))
    assert problem.is_dpp() or (is_matrix and f.multiplicative)
    others = [index for index in range(f.n_features) if index not in f.variable_indices]
    for start in [0, 3] if kind == "parameters" else [0]:
        for index in others:
            if isinstance(columns[index], cp.Parameter):
                X[:3, index] = columns[index].value = X[start : start + 3, index].copy()
        problem.solve("CLARABEL", enforce_dpp=problem.is_dpp(), ignore_dpp=not problem.is_dpp())
        expected = [
            f.find_optimum(dict(zip(others, row[others], strict=True))).value for row in X[:3]
        ]
        assert_allclose(expression.value, expected, atol=1e-6)


@pytest.mark.parametrize("kind", ["numbers", "parameters"])
def test_geometric_programme_takes_other_features(kind):
    f, X = make_function("soft and hard", 2, extensions=EXTENSIONS[1:], log=True)
    columns = create_columns(f, X[:2], kind, positive=True)
    expression = f.to_cvxpy(columns, gp=True)
    cp.Problem(cp.Minimize(cp.prod(expression)), f.domain(columns)).solve("CLARABEL", gp=True)
    expected = [f.find_optimum({i: row[i] for i in (0, 1, 4, 5)}).value for row in X[:2]]
    assert_allclose(expression.value, expected, rtol=1e-6)


def test_many_rows_of_parameters_are_split_without_changing_values():
    f, X = make_function("max-affine", 1, extensions=["parameters", "quadratic"])
    X = X[np.arange(300) % 12]
    columns = [cp.Parameter(300), cp.Parameter(300), cp.Variable(300)]
    expression = f.to_cvxpy(columns)
    for column, values in zip(columns, X.T, strict=True):
        assert expression.value is None
        column.value = values
    assert_allclose(expression.value, f(X), atol=1e-12)


def test_invalid_inputs_are_named():
    f, X = make_function("cones", 2, extensions=["parameters"], feature_names=list("pqab"))
    with pytest.raises(ValueError, match=r'"q" depends on a cp\.Variable'):
        f.to_cvxpy([X[0, 0], cp.Variable(), cp.Variable(), cp.Variable()])
    x = [X[:2, 0], X[:2, 1], cp.Variable(2), np.array([0, 7.0])]
    for inputs in (x, cp.vstack(x).T):
        with pytest.raises(ValueError, match='"b" is fixed at 7 in row 1, outside the domain'):
            f.domain(inputs)
    with pytest.raises(ValueError, match=r"\[2, 2, 3, 2\] values"):
        f.to_cvxpy([*x[:2], cp.Variable(3), x[3]])
