import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.sparse.linalg import LinearOperator

import spectraplex as sx
from spectraplex import designs
from tests.psd.problems import DESIGNS, compute_quadratic_forms, create_problem, draw_gaussian

rng = np.random.default_rng(0)


@pytest.mark.parametrize(("kind", "field"), DESIGNS)
def test_products_match_the_matrices_and_are_adjoint(kind, field):
    case = create_problem(kind, field, size=8)
    design, X = case.design, case.matrices
    matrix, vector = draw_gaussian(rng, (8, 8), field), draw_gaussian(rng, len(X))
    hermitian = (matrix + matrix.conj().T) / 2
    assert_allclose(design.apply(matrix), case.measure(hermitian), atol=1e-12)
    assert_allclose(design.adjoint(vector), np.tensordot(vector, X, 1), atol=1e-12)
    assert design.apply(matrix) @ vector == pytest.approx(
        np.vdot(design.adjoint(vector), hermitian).real
    )
    assert_allclose(design.compute_traces(), case.measure(np.eye(8)), atol=1e-12)
    diagonal = draw_gaussian(rng, 8)
    assert_allclose(design.apply_diagonal(diagonal), case.measure(np.diag(diagonal)), atol=1e-12)
    assert_allclose(design.adjoint_diagonal(vector), design.adjoint(vector).diagonal(), atol=1e-12)
    assert_allclose(design.sum_squared_matrices(), (X @ X).sum(axis=0), atol=1e-11)


@pytest.mark.parametrize("single", [False, True])
@pytest.mark.parametrize(("kind", "field"), DESIGNS)
def test_products_with_factors_match_those_with_matrices(kind, field, single):
    case = create_problem(kind, field, size=8)
    design = case.design.to_single_precision() if single else case.design
    U, D, vector = (
        draw_gaussian(rng, (8, 3), field),
        draw_gaussian(rng, (8, 3), field),
        draw_gaussian(rng, design.n_rows),
    )
    image, change = (design.lift(factor.astype(design.dtype)) for factor in (U, D))
    expected = [case.measure(U @ D.conj().T + D @ U.conj().T), case.measure(D @ D.conj().T)]
    tolerance = 1e-3 if single else 1e-11
    assert_allclose(design.along(image, change), expected, atol=tolerance)
    assert_allclose(design.measure(change), expected[1], atol=tolerance)
    pulled = np.tensordot(vector, case.matrices, 1) @ U
    assert_allclose(design.pull(vector, image), pulled, atol=tolerance)


def test_two_complex_conventions():
    A, x = draw_gaussian(rng, (20, 3), complex), draw_gaussian(rng, 3, complex)
    matrix = np.outer(x, x.conj())
    assert_allclose(designs.RankOne.from_sensing(A).apply(matrix), abs(A @ x) ** 2)
    assert_allclose(designs.Operator(sparse.csr_array(A)).apply(matrix), abs(A @ x) ** 2)
    assert_allclose(designs.RankOne(A).apply(matrix), abs(A.conj() @ x) ** 2)


def test_every_sparse_form_gives_the_same_design():
    X = draw_gaussian(rng, (6, 3, 3)) * (rng.random((6, 3, 3)) < 0.5)
    for form in (sparse.coo_array(X), sparse.csr_matrix(X.reshape(6, 9))):
        design = designs.Dense(form)
        assert sparse.issparse(design.table)
        assert_allclose(design.apply(X[0]), designs.Dense(X).apply(X[0]))


@pytest.mark.parametrize("kind", ["rank_one", "low_rank", "dense", "sparse", "entries", "pauli"])
def test_design_can_be_indexed_by_row(kind):
    case, rows = create_problem(kind), np.array([4, 1, 1, 7])
    assert_allclose(case.design[rows].apply(case.truth), case.measure(case.truth)[rows])


def test_no_design_builds_the_matrix_of_all_its_rows():
    size, n = 128, 3000
    Z, strings = (
        draw_gaussian(rng, (n, size)),
        ["".join(row) for row in rng.choice(list("IXYZ"), (n, 7))],
    )
    entries = rng.integers(size, size=(2, n))
    scattered = sparse.random_array((n, size**2), density=1e-4, rng=0)
    for build in (
        lambda: designs.RankOne(Z),
        lambda: designs.LowRank(Z.reshape(-1, 2, size)),
        lambda: designs.Operator(Z),
        lambda: designs.Entries(*entries, size),
        lambda: designs.Pauli(strings),
        lambda: designs.Dense(scattered),
    ):
        build().adjoint(build().apply(np.eye(size)))
        tracemalloc.start()
        design = build()
        design.adjoint(design.apply(np.eye(size)))
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert peak < 8 * n * size**2 / 20


def test_design_with_two_methods_can_be_fitted():
    class Diagonals(designs.Design):
        """The diagonal in each of several bases."""

        def __init__(self, bases):
            self.bases, self.dtype = bases, bases.dtype
            self.size, self.n_rows = bases.shape[1], len(bases) * bases.shape[1]

        def _apply(self, matrix):
            return np.einsum("bik,ij,bjk->bk", self.bases, matrix, self.bases).ravel()

        def _adjoint(self, vector):
            return np.einsum(
                "bik,bk,bjk->ij", self.bases, vector.reshape(-1, self.size), self.bases
            )

    design, truth = (
        Diagonals(np.linalg.qr(draw_gaussian(rng, (9, 4, 4)))[0]),
        np.diag([2.0, 1, 0, 0]),
    )
    assert_allclose(sx.TraceRegressor().fit(design, design.apply(truth)).matrix_, truth, atol=1e-6)


def test_overridden_factor_methods_are_the_only_ones_that_iterations_call():
    class Squares(designs.Design):
        """RankOne, written with the documented methods."""

        psd_rows = True

        def __init__(self, rows):
            self.rows = rows
            self.n_rows, self.size = rows.shape
            self.dtype = rows.dtype
            self.dense_call_count = 0

        def _apply(self, matrix):
            self.dense_call_count += 1
            return compute_quadratic_forms(self.rows, matrix)

        def _adjoint(self, vector):
            self.dense_call_count += 1
            return self.rows.T * vector @ self.rows

        def lift(self, factor):
            return self.rows @ factor

        def along(self, image, change):
            return np.stack([2 * np.vecdot(image, change), np.vecdot(change, change)])

        def pull(self, vector, image):
            return self.rows.T @ (vector[:, None] * image)

    design = Squares(draw_gaussian(rng, (60, 8)))
    y = (design.rows[:, :2] ** 2).sum(axis=1) + 0.1 * draw_gaussian(rng, 60)
    fit = sx.TraceRegressor().fit(design, y)
    assert_allclose(fit.matrix_, sx.TraceRegressor().fit(design.rows, y).matrix_, atol=1e-4)
    assert design.dense_call_count < fit.n_iter_ / 3


@pytest.mark.parametrize(("row_count", "size"), [(1, 1), (13, 16), (700, 35)])
def test_single_precision_products_for_every_width(row_count, size):
    rows = draw_gaussian(rng, (row_count, size))
    design = designs.RankOne(rows).to_single_precision()
    for width in range(19):
        factor = draw_gaussian(rng, (size, width)).astype(np.float32)
        image = design.lift(factor)
        assert_allclose(image, rows @ factor, atol=1e-4)
        assert_allclose(design._multiply_adjoint(image), rows.T @ image, rtol=1e-4, atol=1e-2)


def create_operator(**methods):
    return designs.Operator(LinearOperator((4, 4), **methods))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: designs.RankOne([[1, np.nan]]), "NaN"),
        (lambda: designs.RankOne(np.ones(3)), r"shape \(3,\)"),
        (lambda: designs.LowRank(np.ones((3, 2))), r"requires \(n, q, m\)"),
        (lambda: designs.Dense(np.ones((3, 2, 4))), "square"),
        (lambda: designs.Dense(sparse.eye_array(5)), "square"),
        (lambda: designs.Dense([sparse.eye_array(2), sparse.eye_array(3)]), "shapes"),
        (lambda: designs.Dense([sparse.eye_array(2) * np.inf]), "infinite"),
        (lambda: designs.Entries([0, 3], [0, 1], 3), "rows is 3 in row 1"),
        (lambda: designs.Entries([0], [-1], 3), "columns is -1 in row 0"),
        (lambda: designs.Entries([0.5], [0], 3), "must be an integer"),
        (lambda: designs.Entries([0, 1], [0], 3), "2 rows and 1 columns"),
        (lambda: designs.Entries([True], [True], 3), "mask"),
        (lambda: designs.Entries([0], [0], 0), "size=0 is invalid"),
        (lambda: designs.Entries([0], [0], 10**9), "GB of memory"),
        (lambda: designs.Pauli("XX"), "list"),
        (lambda: designs.Pauli([]), "no Pauli strings"),
        (lambda: designs.Pauli(["XX", "XQ"]), '"XQ" in row 1'),
        (lambda: designs.Pauli(["XX", "X"]), "row 1; it must have 2 letters"),
        (lambda: designs.Pauli(["X" * 30]), "GB of memory"),
        (lambda: designs.Operator("A"), "LinearOperator"),
        (lambda: create_operator(matvec=lambda x: x), "no adjoint"),
        (lambda: create_operator(matvec=lambda x: x, rmatvec=lambda x: 4 * x), "not the adjoint"),
        (lambda: create_operator(matvec=lambda x: 1j * x, dtype=float), "dtype=complex"),
        (lambda: designs.RankOne(np.eye(3)).apply(np.eye(2)), "3 × 3"),
        (lambda: designs.RankOne(np.eye(3)).adjoint(np.ones(2)), "3 rows"),
    ],
)
def test_invalid_designs_are_refused(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build()


def test_operator_may_return_its_products_as_images():
    A = rng.standard_normal((12, 6))
    images = LinearOperator(
        A.shape, lambda x: (A @ x).reshape(3, 4), lambda y: (A.T @ y).reshape(2, 3), dtype=float
    )
    design, matrix, vector = designs.Operator(images), np.diag(np.arange(6.0)), np.arange(12.0)
    assert_allclose(design.apply(matrix), np.diag(A @ matrix @ A.T))
    assert_allclose(design.adjoint(vector), A.T * vector @ A)
