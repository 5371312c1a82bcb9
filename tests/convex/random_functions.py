"""Random spectrahedral functions, and their definition written out with LAPACK."""

import numpy as np
from hypothesis import strategies as st
from scipy.special import eval_chebyt, logsumexp

import spectraplex as sx
from spectraplex.convex.definition import (
    CategoricalFeature,
    LinearFeature,
    ParameterBasis,
    QuadraticTerm,
)
from spectraplex.convex.model.domain import Domain

# Terms, blocks, block size and temperatures: each branch of an export.
STRUCTURES = {
    "affine": (1, 1, 1, 0.0),
    "max-affine": (1, 4, 1, 0.0),
    "one cone": (1, 1, 2, 0.0),
    "cones": (2, 3, 2, 0.0),
    "matrix": (1, 1, 4, 0.0),
    "matrices": (2, 2, 3, 0.0),
    "soft": (1, 3, 1, 0.4),
    "soft and hard": (3, 3, 1, [0.3, 0.0, 0.7]),
    "soft cones": (2, 2, 2, [0.0, 0.5]),
    "soft matrices": (1, 2, 3, 0.5),
}
EXTENSIONS = ("quadratic", "parameters", "linear", "categorical", "multiplicative")
CURVATURES = ["convex", "concave"]
HOSTILE_NAMES = [
    "=A1 $x_1$ [red]",
    'a"b\'c\\\n"""\r\nraise SystemExit\n#',
    "Größe \u2028 温度 \x00",
]
LEVELS = (10, 20, 30)


def select_structures(max_block_size):
    return [name for name, structure in STRUCTURES.items() if structure[2] <= max_block_size]


def make_function(structure, variable_count=3, seed=0, extensions=(), **settings):
    """Return a function, and 12 rows of its domain in raw units.

    The features are two parameters, the variables, a linear feature and a categorical one, of
    which all but the variables depend on `extensions`.
    """
    term_count, block_count, k, temperatures = STRUCTURES[structure]
    rng = np.random.default_rng(seed)
    exponents = [[1, 0], [0, 0], [0, 1], [3, 2]] if "parameters" in extensions else [[]]
    width = (variable_count + 1) * len(exponents)
    blocks = rng.standard_normal((term_count, width, block_count, k, k)) / 4
    rows = rng.uniform(-1, 1, (12, variable_count)) + rng.uniform(-1, 1, (12, 1))
    X = np.exp(rows) if settings.get("log") in (True, "x") else rows
    linear = []
    if "parameters" in extensions:
        settings["basis"] = ParameterBasis((1, 0), [-3, 5], [1, 6], exponents)
        X = np.c_[rng.uniform([5, -3], [6, 1], (12, 2)), X]
    if "quadratic" in extensions:
        matrices = rng.standard_normal((len(exponents), 3, 3)) / 4
        transform = rng.standard_normal((variable_count + 1, 3)) / 2
        settings["quadratic"] = QuadraticTerm(matrices + matrices.mT, transform)
    if "linear" in extensions:
        linear.append(LinearFeature(X.shape[1], 0.3, -2, 1))
        X = np.c_[X, rng.uniform(-2, 1, 12)]
    if "categorical" in extensions:
        linear.append(CategoricalFeature(X.shape[1], LEVELS, [0.2, -0.4, 0.5]))
        X = np.c_[X, rng.choice(LEVELS, 12)]
    f = sx.SpectrahedralFunction(
        blocks + blocks.mT,
        temperatures=temperatures,
        domain=Domain.from_rows(rows),
        linear=linear,
        multiplicative="multiplicative" in extensions,
        **settings,
    )
    return f, X


def draw_functions(
    structures=tuple(STRUCTURES), logs=(False, True, "x", "y"), extensions=EXTENSIONS
):
    return st.builds(
        make_function,
        st.sampled_from(structures),
        variable_count=st.integers(1, 4),
        seed=st.integers(0, 1000),
        extensions=st.sets(st.sampled_from(extensions)) if extensions else st.just(()),
        curvature=st.sampled_from(CURVATURES),
        log=st.sampled_from(logs),
    )


def evaluate_by_definition(f, X):
    sign = 1 if f.curvature == "convex" else -1
    variables = X[:, f.variable_indices]
    lifted = np.c_[np.log(variables) if f.log in (True, "x") else variables, np.ones(len(X))]
    basis_values = np.ones((len(X), 1))
    if f.basis:
        scaled = 2 * (X[:, f.basis.indices] - f.basis.lower) / (f.basis.upper - f.basis.lower) - 1
        basis_values = eval_chebyt(f.basis.exponents, scaled[:, None]).prod(axis=2)
    rows = list(map(np.kron, lifted, basis_values, strict=True))
    maxima = np.linalg.eigvalsh(np.einsum("nj,tjbkl->tnbkl", rows, sign * f.blocks))[..., -1]
    total = sign * sum(
        temperature * logsumexp(term / temperature, axis=1) if temperature else term.max(axis=1)
        for term, temperature in zip(maxima, f.temperatures, strict=True)
    )
    if f.quadratic_term:
        matrices, transform = f.quadratic_term
        eigenvalues, vectors = np.linalg.eigh(sign * np.tensordot(basis_values, matrices, 1))
        rotated = np.einsum("ni,nij->nj", lifted @ transform, vectors)
        total += sign * (eigenvalues.clip(0) * rotated**2).sum(axis=1) / 2
    for feature in f.linear:
        column = X[:, feature.index]
        if isinstance(feature, LinearFeature):
            offsets = feature.coefficient * column
        else:
            offsets = feature.offsets[np.searchsorted(LEVELS, column)]
        total = total * np.exp(offsets) if f.multiplicative else total + offsets
    return np.exp(total) if f.log in (True, "y") else total
