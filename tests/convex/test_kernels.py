"""The solver's kernels, against finite differences, NumPy and CVXPY."""

import cvxpy as cp
import numpy as np
import pytest
from scipy.special import logsumexp

from spectraplex.convex.kernels.evaluation import as_read_only
from spectraplex.convex.kernels.losses import (
    EXPECTILE,
    HUBER,
    MULTIPLICATIVE,
    POWER,
    QUANTILE,
    LossParameters,
)
from spectraplex.convex.kernels.normal_equations import GRADIENT, LOSS, build_layout, unpack_hessian
from spectraplex.convex.kernels.projection import project_slopes
from spectraplex.convex.preprocessing.dataset import Dataset
from spectraplex.convex.solver.levenberg_marquardt import accumulate_chunk
from spectraplex.convex.structure import ModelStructure, unpack_blocks

STRUCTURES = [
    ModelStructure(1, 1, 1),
    ModelStructure(1, 1, 4),
    ModelStructure(1, 3, 2),
    ModelStructure(2, 2, 3),
    ModelStructure(3, 2, 1, True),
    ModelStructure(1, 1, 1, quadratic_rank=2),
    ModelStructure(2, 2, 2, quadratic_rank=1),
    ModelStructure(1, 2, 1, True, 2),
]
COLUMN_COUNT = 3


def make_problem(structure, n_rows=301, seed=0):
    rng = np.random.default_rng(seed)
    rows = rng.standard_normal((n_rows, 2)), rng.uniform(1, 3, n_rows), rng.uniform(size=n_rows)
    temperatures = rng.uniform(0.3, 1, structure.n_terms * structure.smooth)
    parameters = np.append(rng.standard_normal(structure.n_entries * COLUMN_COUNT), temperatures)
    return Dataset(*map(as_read_only, rows)), parameters


def evaluate_by_lapack(X, parameters, structure):
    coefficients, temperatures = np.split(parameters, [structure.n_entries * COLUMN_COUNT])
    blocks = unpack_blocks(coefficients.reshape(-1, COLUMN_COUNT), structure)
    tops = np.linalg.eigvalsh(np.einsum("nw,twbij->ntbij", np.c_[X, np.ones(len(X))], blocks))
    factor = coefficients.reshape(-1, COLUMN_COUNT)[structure.n_block_entries :]
    quadratic = ((np.c_[X, np.ones(len(X))] @ factor.T) ** 2).sum(axis=1) / 2
    if not structure.smooth:
        return quadratic + tops[..., -1].max(axis=2).sum(axis=1)
    return quadratic + logsumexp(tops[..., -1] / temperatures[:, None], axis=2) @ temperatures


def compute_finite_differences(function, point, step=1e-6):
    moves = step * np.eye(len(point))
    return np.array([function(point + move) - function(point - move) for move in moves]) / (
        2 * step
    )


@pytest.mark.parametrize("structure", STRUCTURES, ids=str)
def test_sums_match_the_jacobian(structure):
    (X, y, weights), parameters = rows, _ = make_problem(structure)
    jacobian = compute_finite_differences(
        lambda point: evaluate_by_lapack(X, point, structure), parameters
    )
    residuals = evaluate_by_lapack(X, parameters, structure) - y
    sums = accumulate_chunk(rows, parameters, structure, COLUMN_COUNT, LossParameters(), np.inf)
    matrix = np.empty((len(parameters),) * 2)
    unpack_hessian(sums, build_layout(structure, COLUMN_COUNT), matrix)
    count = structure.n_entries * COLUMN_COUNT
    assert sums[LOSS] == pytest.approx(weights @ residuals**2 / 2)
    assert sums[GRADIENT:][:count] == pytest.approx(jacobian[:count] @ (weights * residuals), 1e-5)
    assert matrix == pytest.approx(jacobian * weights @ jacobian.T, abs=1e-4)


@pytest.mark.parametrize(
    "loss",
    [
        LossParameters(HUBER, 0.7),
        LossParameters(QUANTILE, 0.2, 0.8),
        LossParameters(MULTIPLICATIVE, 0.3),
        LossParameters(EXPECTILE, level=0.9),
        LossParameters(POWER, 4.0, 6.0),
        LossParameters(bound_sign=-1.0, penalty_weight=5.0, margin=0.1),
        LossParameters(MULTIPLICATIVE, 0.3, bound_sign=1.0, penalty_weight=5.0),
    ],
    ids=str,
)
def test_loss_gradient_matches_finite_differences(loss):
    structure = ModelStructure(1, 1, 3)
    rows, parameters = make_problem(structure)

    def sums(point):
        return accumulate_chunk(rows, point, structure, COLUMN_COUNT, loss, np.inf)

    expected = compute_finite_differences(lambda point: sums(point)[LOSS], parameters)
    assert sums(parameters)[GRADIENT:][: len(parameters)] == pytest.approx(expected, rel=1e-5)


def test_sampling_keeps_the_gradient_exact_and_the_hessian_unbiased():
    structure = ModelStructure(1, 1, 2)
    rows, parameters = make_problem(structure, 50_000)
    exact, sampled = (
        accumulate_chunk(rows, parameters, structure, COLUMN_COUNT, LossParameters(), r)
        for r in (np.inf, 0.4)
    )
    cut = GRADIENT + len(parameters)
    assert sampled[:cut] == pytest.approx(exact[:cut], rel=1e-12)
    assert 0 < np.linalg.norm(sampled[cut:] - exact[cut:]) < 0.05 * np.linalg.norm(exact[cut:])


@pytest.mark.parametrize("structure", STRUCTURES, ids=str)
@pytest.mark.parametrize(("sign", "limit"), [(1, 0.5), (-1, 0.0), (1, -2.0)])
def test_projection_finds_the_nearest_matrices_within_a_limit(structure, sign, limit):
    parameters = make_problem(structure)[1]

    def get_slope_matrices(point):
        return unpack_blocks(
            point[: structure.n_entries * COLUMN_COUNT].reshape(-1, COLUMN_COUNT), structure
        )[:, 1]

    given = get_slope_matrices(parameters)
    project_slopes(
        parameters, build_layout(structure, COLUMN_COUNT), np.array([[1.0, sign, limit]])
    )
    variables_by_term = [
        [cp.Variable(block.shape, symmetric=True) for block in term] for term in given
    ]
    distance = sum(
        cp.sum_squares(variable - block)
        for variables, blocks in zip(variables_by_term, given, strict=True)
        for variable, block in zip(variables, blocks, strict=True)
    )
    top = sum(
        cp.max(cp.hstack([cp.lambda_max(sign * one) for one in term])) for term in variables_by_term
    )
    cp.Problem(cp.Minimize(distance), [top <= limit]).solve(solver="CLARABEL")
    expected = np.array([[variable.value for variable in term] for term in variables_by_term])
    assert get_slope_matrices(parameters) == pytest.approx(expected, abs=2e-4)
