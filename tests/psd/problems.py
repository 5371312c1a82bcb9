"""Small problems on every design, each with its measurement matrices written out."""

import functools
import itertools
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator

from spectraplex import designs

PAULIS = {
    "I": np.eye(2),
    "X": np.array([[0, 1], [1, 0]]),
    "Y": np.array([[0, -1j], [1j, 0]]),
    "Z": np.diag([1, -1]),
}
KINDS = ["rank_one", "low_rank", "dense", "sparse", "entries", "operator"]
DESIGNS = [*itertools.product(KINDS, [float, complex]), ("pauli", complex)]


class DesignCase(NamedTuple):
    design: designs.Design
    matrices: np.ndarray
    y: np.ndarray
    truth: np.ndarray

    def measure(self, matrix):
        return np.einsum("nij,ji->n", self.matrices, matrix).real


def draw_gaussian(rng, shape, field=float):
    return rng.standard_normal(shape) + (1j * rng.standard_normal(shape) if field is complex else 0)


def create_problem(kind, field=float, size=4, rank=1, n=30, noise=0.3, seed=0):
    rng = np.random.default_rng(seed)
    if kind in ("rank_one", "low_rank", "operator"):
        Z = draw_gaussian(rng, (n, 3 if kind == "low_rank" else 1, size), field)
        X = np.einsum("nqi,nqj->nij", Z, Z.conj()) / Z.shape[1]
        if kind == "operator":
            design = designs.Operator(aslinearoperator(Z[:, 0].conj()))
        else:
            design = designs.LowRank(Z) if kind == "low_rank" else designs.RankOne(Z[:, 0])
    elif kind == "dense":
        X = draw_gaussian(rng, (n, size, size), field)
        design = designs.Dense(X)
    elif kind == "sparse":
        X = draw_gaussian(rng, (n, size, size), field) * (rng.random((n, size, size)) < 0.4)
        design = designs.Dense([sparse.csr_array(matrix) for matrix in X])
    elif kind == "entries":
        rows, columns = np.hstack([[range(size)] * 2, rng.integers(size, size=(2, n - size))])
        design, X = designs.Entries(rows, columns, size), np.zeros((n, size, size))
        X[range(n), rows, columns] = 1
        if field is complex:
            design, X = design.split_complex_parts(), np.concatenate([X, 1j * X])
    else:
        letters = rng.choice(list("IXYZ"), (n, size.bit_length() - 1))
        letters[0] = "I"
        design = designs.Pauli(["".join(row) for row in letters])
        X = np.array([functools.reduce(np.kron, map(PAULIS.get, row)) + 0j for row in letters])
    factor = draw_gaussian(rng, (size, rank), field)
    case = DesignCase(design, (X + X.conj().swapaxes(1, 2)) / 2, None, factor @ factor.conj().T)
    return case._replace(y=case.measure(case.truth) + noise * rng.standard_normal(len(X)))


def compute_relative_error(matrix, truth):
    return np.linalg.norm(matrix - truth) / np.linalg.norm(truth)


def compute_quadratic_forms(Z, matrix):
    return ((Z @ matrix) * Z).sum(axis=1)
