"""A function and its domain in CVXPY. Exported modules embed this file."""

import warnings
from functools import partial

import numpy as np

from spectraplex.convex.definition import FunctionDefinition, decompose_2x2
from spectraplex.convex.export.constraints import check_fixed_inputs, get_inequalities
from spectraplex.convex.export.cvxpy_atoms import define_atoms
from spectraplex.convex.export.cvxpy_inputs import CvxpyInputs, combine_basis
from spectraplex.convex.export.inputs import Symbolic
from spectraplex.core.exceptions import InputError, Parameter

# Up to this many matrices get an atom each. More share one atom of three dimensions, which compiles
# several times faster but makes CVXPY warn that it changes its backend.
MAX_SEPARATE_MATRICES = 32
# Above this many rows, the quadratic cost of CVXPY's default backend exceeds that of the others.
MAX_DEFAULT_BACKEND_ROWS = 64
# CVXPY stores a quadratic objective as a dense array of variables by parameters. Above this many
# rows with parameters, the quadratic term is written as a cone.
MAX_QP_PARAMETER_ROWS = 256
# SCS and OSQP do not equilibrate a column whose entries are all below 1e-4.
MIN_EQUILIBRATED_ENTRY = 2.0**-12
# A wider input gives such a column: its radius exceeds 1e4.
MAX_OSQP_SCALE = 2e4
# SCS may take the absence of solutions below about this magnitude for infeasibility.
MAX_SCS_MAGNITUDE = 1e8
# Values that vary by less than this are close to solvers' absolute tolerances.
MIN_RESOLVED_VARIATION = 2.0**-19
# Clarabel may fail on an objective that varies by more than this, or report it as unbounded.
MAX_RESOLVED_VARIATION = 2.0**24


def check_raw_curvature(function: FunctionDefinition, method: str) -> None:
    """Refuse a fit in logarithms, unless it is convex in raw units too."""
    if function.log_x or (function.log_y and function.curvature == "concave"):
        is_geometric = method == "to_cvxpy" and function.log_x and function.log_y
        hint = (", or to_cvxpy(x, gp=True) on a fit with ", Parameter("cone", "gp"))
        raise InputError(
            f"the function is {function.curvature} in logarithms, and need not be so in raw "
            f"units; use in_logs().{method} in a programme written in logarithms",
            *(hint if is_geometric else ()),
        )


def check_geometric(function: FunctionDefinition) -> None:
    """Refuse a function that is not made of monomials."""
    k = function.blocks.shape[-1]
    if not (function.log_x and function.log_y) or k > 1 or function.quadratic_term:
        cause = "has a quadratic term" if function.quadratic_term else "is not in logarithms"
        raise InputError(
            "a geometric programme cannot hold this function, which "
            f"{f'has {k} × {k} blocks' if k > 1 else cause}; fit with ",
            Parameter("log", True),
            " and ",
            Parameter("cone", "gp"),
            ", or use in_logs().to_cvxpy in a programme written in logarithms",
        )


def create_expression(function: FunctionDefinition, x: Symbolic, gp: bool = False) -> Symbolic:
    """Return f at one point, or at each of n rows."""
    import cvxpy as cp

    inputs = CvxpyInputs(function, x)
    inputs.check_parameters(function.nonconvex_indices)
    if gp:
        check_geometric(function)
        values = _create_geometric_terms(function, inputs)
    else:
        check_raw_curvature(function, "to_cvxpy")
        values = _create_conic_terms(function, inputs)
    if function.linear and (gp or function.multiplicative):
        indices = [feature.index for feature in function.linear]
        inputs.check_parameters(indices)
        compute = partial(_compute_factors, function)
        factors = inputs.compute_parameter(indices, compute, slice(None), pos=True)
        values = cp.multiply(factors, values)
    else:
        for feature in function.linear:
            is_categorical = feature.index in function.categorical
            columns = inputs.constants.T if is_categorical else inputs.columns
            values = values + feature.compute_offsets(columns[feature.index])
    values = cp.exp(values) if function.log_y and not gp else values
    return cp.reshape(select_sparse_backend(values), inputs.shape, order="C")


def create_domain(function: FunctionDefinition, x: Symbolic) -> list[Symbolic]:
    """Return constraints that keep each row of x in the domain."""
    inputs = CvxpyInputs(function, x)
    check_fixed_inputs(function, inputs.constants)
    normals, limits = get_inequalities(function)
    constraints = []
    if function.polytope:
        rows = normals[:, function.variable_indices].any(axis=1)
        coefficients = np.vstack([normals[rows][:, function.variable_indices].T, -limits[rows]])
        if function.log_x:
            return [_create_monomials(coefficients.T, select_sparse_backend(inputs.variables)) <= 1]
        if function.blocks.shape[-1] > 2:  # CVXPY then defaults to SCS
            scale = max(1, MIN_EQUILIBRATED_ENTRY * inputs.compute_scales()[0].max(initial=0))
            coefficients *= 2.0 ** np.ceil(np.log2(scale))
        projections = select_sparse_backend(inputs.variables @ coefficients[:-1])
        constraints.append(projections <= np.tile(-coefficients[-1], (inputs.row_count, 1)))
    for index in set(range(function.n_features)) - set(function.variable_indices):
        if np.isnan(inputs.constants[:, index]).any():
            for row in np.flatnonzero(normals[:, index]):
                constraints.append(normals[row, index] * inputs.columns[index] <= limits[row])
    return constraints


def select_sparse_backend(expression: Symbolic) -> Symbolic:
    """Keep an expression of many rows from the backend whose memory is quadratic in them."""
    is_large = expression.shape[0] > MAX_DEFAULT_BACKEND_ROWS
    return define_atoms()["SparseWrap"](expression) if is_large else expression


def _compute_factors(function: FunctionDefinition, rows: np.ndarray) -> np.ndarray:
    return np.exp(function.compute_offsets(rows))


def _compute_variation(function: FunctionDefinition) -> float:
    """Return a power of two near the change of a typical block's entries across the domain."""
    if function.polytope is None:
        return 1.0
    widths = function.polytope.upper - function.polytope.lower
    slopes = np.abs(function.convex_blocks[:, :-1]).max(axis=(2, 4, 5))
    variation = np.median((slopes * widths[:, None]).max(axis=1))
    if function.quadratic_term:
        matrices, transform = function.quadratic_term
        scaled = transform[:-1] * widths[:, None]
        variation = max(variation, np.abs(scaled @ matrices @ scaled.T).max() / 4)
    return 2.0 ** int(np.frexp(variation / 4)[1])


def _warn_about_scales(function: FunctionDefinition, inputs: CvxpyInputs, unit: float) -> None:
    """Warn of the scales at which no expression keeps CVXPY's default solver accurate."""
    if not (MIN_RESOLVED_VARIATION <= unit <= MAX_RESOLVED_VARIATION or function.log_y):
        warnings.warn(
            f"the function varies by about {unit:.0e} over its domain, a scale at which solvers "
            f"are unreliable; multiply the expression by {1 / unit:.0e}, or use find_optimum",
            stacklevel=5,
        )
    if function.blocks.shape[-1] > 2:
        widths, magnitudes = inputs.compute_scales()
        if (magnitudes > np.minimum(MAX_SCS_MAGNITUDE, widths / MIN_EQUILIBRATED_ENTRY)).any():
            warnings.warn(
                f"an input reaches {magnitudes.max():.0e}, where SCS, CVXPY's default for this "
                'function, is unreliable; pass solver="CLARABEL", write the input as offset + '
                "scale * variable, or use find_optimum",
                stacklevel=5,
            )


def _create_conic_terms(function: FunctionDefinition, inputs: CvxpyInputs) -> Symbolic:
    """Return the sum of the terms, shape (n,). All hard terms share atoms, and so do all soft."""
    import cvxpy as cp

    # A solver's tolerances suit cones whose entries are near one.
    unit = _compute_variation(function)
    _warn_about_scales(function, inputs, unit)
    blocks, offset = _center_blocks(function)
    blocks /= unit
    temperatures = function.temperatures / unit
    n = inputs.row_count
    block_count = blocks.shape[3]
    is_soft = (temperatures > 0) & (block_count > 1)
    sums = []
    if not is_soft.all():
        eigenvalues = _create_max_eigenvalues(blocks[~is_soft], inputs)
        terms = cp.max(eigenvalues, axis=1) if block_count > 1 else eigenvalues
        sums.append(cp.sum(cp.reshape(terms, (n, -1), order="C"), axis=1))
    if is_soft.any():
        scaled = blocks[is_soft] / temperatures[is_soft].reshape(-1, 1, 1, 1, 1, 1)
        terms = cp.log_sum_exp(_create_max_eigenvalues(scaled, inputs), axis=1)
        sums.append(cp.reshape(terms, (n, -1), order="C") @ temperatures[is_soft])
    if function.quadratic_term:
        sums.append(_create_quadratic(function, inputs, unit))
    elif unit < MIN_RESOLVED_VARIATION and (is_soft.any() or blocks.shape[-1] == 2):
        # Clarabel rescales a tiny objective only if it has a quadratic part. This one is zero.
        sums.append(MIN_EQUILIBRATED_ENTRY * cp.square(0 * inputs.variables[:, 0]))
    return function.sign * (unit * sum(sums[1:], sums[0]) + offset)


def _center_blocks(function: FunctionDefinition) -> tuple[np.ndarray, float]:
    """Return blocks whose terms are near zero on the domain, and the constant to add to them.

    A large constant inside a cone would loosen a solver's relative tolerances.
    """
    blocks = np.array(function.convex_blocks)
    is_constant = ~function.basis.exponents.any(axis=1) if function.basis else np.array([True])
    if function.polytope is None or not is_constant.any():
        return blocks, 0.0
    index = is_constant.argmax()
    center = np.append((function.polytope.lower + function.polytope.upper) / 2, 1)
    offsets = np.einsum("j,tjbii->tbi", center, blocks[:, :, index]).max(axis=(1, 2))
    blocks[:, -1, index] -= offsets.reshape(-1, 1, 1, 1) * np.eye(blocks.shape[-1])
    return blocks, float(offsets.sum())


def _create_quadratic(function: FunctionDefinition, inputs: CvxpyInputs, unit: float) -> Symbolic:
    """Return sign times the quadratic term, divided by `unit`, as a sum of squares."""
    import cvxpy as cp

    assert function.quadratic_term is not None
    if function.basis:
        compute = partial(_compute_quadratic_roots, function, unit)
        roots = inputs.apply_row_coefficients(compute, function.quadratic_term.transform.shape[1])
    else:
        roots = inputs.apply_coefficients(function.quadratic_factor[:, None] / (2 * unit) ** 0.5)
    scales = np.append(inputs.compute_scales(), min(unit, 1))
    if inputs.row_count > MAX_QP_PARAMETER_ROWS and roots.parameters():
        return cp.pos(cp.square(cp.norm(roots, axis=1)))
    if max(scales.max(), 1 / scales.min()) > MAX_OSQP_SCALE:
        # CVXPY gives a QP to OSQP, which is wrong at such scales. It gives cones to Clarabel.
        return cp.square(cp.norm(roots, axis=1))
    return cp.sum(cp.square(roots), axis=1) if inputs.row_count > 1 else cp.sum_squares(roots)


def _compute_quadratic_roots(
    function: FunctionDefinition, unit: float, rows: np.ndarray
) -> np.ndarray:
    return function.compute_quadratic_factors(function.compute_basis(rows)) / (2 * unit) ** 0.5


def _create_max_eigenvalues(blocks: np.ndarray, inputs: CvxpyInputs) -> Symbolic:
    """Return λmax of each block, shape (n·T, m/k), in the simplest cone that gives it."""
    import cvxpy as cp

    term_count, _, _, block_count, k, _ = blocks.shape
    matrix_count = inputs.row_count * term_count * block_count
    pencil = np.moveaxis(blocks, 0, 2)

    def create_entries(coefficients: np.ndarray, *shape: int) -> Symbolic:
        entries = inputs.apply_coefficients(coefficients)
        return cp.reshape(entries, (matrix_count, *shape), order="C")

    # An exported module may run with a CVXPY whose lambda_max takes only one matrix.
    has_batches = tuple(map(int, cp.__version__.split(".")[:2])) >= (1, 10)
    if k == 1:
        eigenvalues = create_entries(pencil)
    elif k == 2:
        center, *deviations = decompose_2x2(pencil)
        radius = cp.norm(create_entries(np.stack(deviations, axis=-1), 2), axis=1)
        eigenvalues = create_entries(center) + radius
    elif matrix_count > MAX_SEPARATE_MATRICES and has_batches:
        eigenvalues = cp.lambda_max(create_entries(pencil, k, k))
    else:
        entries = create_entries(pencil, k * k)
        matrices = (cp.reshape(entries[i], (k, k), order="C") for i in range(matrix_count))
        eigenvalues = cp.hstack([cp.lambda_max(cp.symmetric_wrap(matrix)) for matrix in matrices])
    return cp.reshape(eigenvalues, (inputs.row_count * term_count, block_count), order="C")


def _create_geometric_terms(function: FunctionDefinition, inputs: CvxpyInputs) -> Symbolic:
    """Return the product of the terms, shape (n,): each a maximum or a p-norm of monomials.

    A term with τ > 1 is written as a sum to the power τ, so that no intermediate value overflows.
    """
    import cvxpy as cp

    atoms = define_atoms()
    powers = np.maximum(function.temperatures, 1)
    terms = []
    for blocks, temperature, power in zip(
        function.convex_blocks[..., 0, 0], function.temperatures, powers, strict=True
    ):
        if function.basis:
            compute = partial(_compute_exponents, function, blocks / power)
            columns = []
            for rows in (slice(row, row + 1) for row in range(inputs.row_count)):
                exponents = inputs.compute_parameter(function.parameter_indices, compute, rows)
                columns.append(_create_monomials(exponents, inputs.variables[rows]))
            monomials = cp.hstack(columns)
        else:
            monomials = _create_monomials(blocks[:, 0].T / power, inputs.variables)
        if temperature > 0:
            terms.append(atoms["ColumnNorm"](monomials, float(power / temperature)))
        else:
            terms.append(cp.max(monomials, axis=0))
    return cp.gmatmul(function.sign * powers[None], atoms["PositiveWrap"](cp.vstack(terms)))[0]


def _compute_exponents(
    function: FunctionDefinition, blocks: np.ndarray, row: np.ndarray
) -> np.ndarray:
    return combine_basis(function, blocks, row)[0].T


def _create_monomials(exponents: Symbolic, rows: Symbolic) -> Symbolic:
    """Return exp(exponents @ (log x, 1)) for each row x, shape (len(exponents), n)."""
    import cvxpy as cp

    if not (rows.is_log_log_convex() or rows.is_log_log_concave()):
        raise InputError(
            "a fit in log x needs positive variables here; use cp.Variable(..., pos=True) and "
            "solve(gp=True), or in_logs() in a programme written in logarithms"
        )
    # A coefficient is written as a power of e, because its own value may overflow.
    bases = cp.vstack([rows.T, np.full((1, rows.shape[0]), np.e)])
    return cp.gmatmul(exponents, define_atoms()["PositiveWrap"](bases))
