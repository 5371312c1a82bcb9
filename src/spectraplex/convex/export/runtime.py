"""The part of an exported module that replaces the library: the `Model` and its input handling."""

from collections.abc import Callable
from typing import Any

import numpy as np

from spectraplex.convex.array_api import AnyArray, append_ones, convert_like, get_namespace
from spectraplex.convex.definition import (
    CategoricalFeature,
    FunctionDefinition,
    LinearFeature,
    ParameterBasis,
    Polytope,
    QuadraticTerm,
    decompose_2x2,
)
from spectraplex.convex.export.cvxpy_form import create_domain, create_expression
from spectraplex.convex.export.inputs import Symbolic, convert_entry, split_features
from spectraplex.convex.gradient import compute_gradients
from spectraplex.core.exceptions import InputError

# Matrices are formed for this many entries at a time, so that memory does not grow with the rows.
ENTRIES_PER_CHUNK = 1 << 20


class Model(FunctionDefinition):
    """The function that the entries of a model file define."""

    def __init__(self, record: dict[str, Any]) -> None:
        self.record = record
        self.feature_names = record["feature_names"]
        self.target_name = record["target_name"]
        self.curvature = record["curvature"]
        self.log_x = record["log_x"]
        self.log_y = record["log_y"]
        self.temperatures = np.array(record["temperatures"])
        self.blocks = np.array(record["blocks"])
        self.polytope = _create_record(Polytope, record["domain"])
        if self.polytope:
            normals = self.polytope.normals.reshape(-1, len(self.polytope.lower))
            self.polytope = self.polytope._replace(normals=normals)
        self.quadratic_term = _create_record(QuadraticTerm, record.get("quadratic"))
        self.basis = _create_record(ParameterBasis, record.get("basis"))
        self.linear = tuple(
            _create_record(CategoricalFeature if "levels" in fields else LinearFeature, fields)
            for fields in record.get("linear", ())
        )
        self.multiplicative = record.get("multiplicative", False)

    def predict(self, X: AnyArray) -> AnyArray:
        """Return the values at rows of shape (n, d), or the value at one point of shape (d,).

        A JAX or PyTorch array gives a differentiable one. It holds a categorical feature as the
        index of its level, and its values are not checked.
        """
        namespace = get_namespace(X)
        if namespace is np:
            return self._map_chunks(
                lambda rows: self.compute_values(rows, self._evaluate_blocks), X
            )
        if X.ndim not in (1, 2) or X.shape[-1] != self.n_features:
            raise InputError(f"X has shape {X.shape}; its last axis needs {self.n_features} values")
        rows = namespace.reshape(X, (-1, self.n_features)) * 1.0
        return namespace.reshape(self.compute_values(rows, self._evaluate_blocks), X.shape[:-1])

    def gradient(self, X: AnyArray) -> np.ndarray:
        """Return the gradients as a NumPy array of shape (n, d), or (d,) for one point."""
        functions = (self._evaluate_blocks, self._differentiate_blocks)
        return self._map_chunks(lambda rows: compute_gradients(self, rows, *functions), X)

    def in_logs(self) -> Model:
        """Return the function between the logarithms that the fit took."""
        return Model(self.record | {"log_x": False, "log_y": False})

    def to_cvxpy(self, x: Symbolic, gp: bool = False) -> Symbolic:
        """Return a CVXPY expression for x of shape (d,) or (n, d). `gp` is for solve(gp=True)."""
        return create_expression(self, x, gp)

    def domain(self, x: Symbolic) -> list[Symbolic]:
        """Return CVXPY constraints that keep x within a polytope around the training rows."""
        return create_domain(self, x)

    def _map_chunks(self, compute: Callable[[np.ndarray], np.ndarray], X: AnyArray) -> np.ndarray:
        X = np.asarray(X, dtype=float) if isinstance(X, list) and not self.categorical else X
        columns = [convert_entry(self, *item) for item in enumerate(split_features(self, X))]
        X = np.stack(np.broadcast_arrays(*columns), axis=-1)
        rows = np.atleast_2d(X)
        row_size = self.blocks[:, 0].size + self.blocks.shape[1]
        chunks = np.array_split(rows, 1 + len(rows) * row_size // ENTRIES_PER_CHUNK)
        results = np.concatenate([compute(chunk) for chunk in chunks])
        return results if X.ndim == 2 else results[0]

    def _compute_matrices(self, rows: AnyArray) -> AnyArray:
        """Return the blocks of sign·f, shape (n, T, m/k, k, k)."""
        pencil = np.moveaxis(self.sign * self.blocks, 1, 0)
        coefficients = convert_like(pencil.reshape(len(pencil), -1), rows)
        entries = (rows if self.basis else append_ones(rows)) @ coefficients
        return get_namespace(rows).reshape(entries, (rows.shape[0], *pencil.shape[1:]))

    def _evaluate_blocks(self, rows: AnyArray) -> AnyArray:
        namespace = get_namespace(rows)
        matrices = self._compute_matrices(rows)
        if matrices.shape[-1] == 1:
            eigenvalues = matrices[..., 0, 0]
        elif matrices.shape[-1] == 2:
            center, first, second = decompose_2x2(matrices)
            # At a cone's apex, the offset keeps automatic first and second derivatives finite.
            offset = float(namespace.finfo(rows.dtype).smallest_normal) ** 0.3
            eigenvalues = center + namespace.sqrt(first**2 + second**2 + offset**2)
        else:
            eigenvalues = namespace.linalg.eigvalsh(matrices)[..., -1]
        # PyTorch's `max` also returns indices.
        maxima = getattr(namespace, "amax", namespace.max)(eigenvalues, axis=2)
        total = namespace.sum(maxima, axis=1)
        for term in np.flatnonzero(self.temperatures).tolist():
            temperature = float(self.temperatures[term])
            weights = namespace.exp((eigenvalues[:, term, :] - maxima[:, term, None]) / temperature)
            total = total + temperature * namespace.log(namespace.sum(weights, axis=1))
        return self.sign * total

    def _differentiate_blocks(self, rows: np.ndarray) -> np.ndarray:
        spectra, vectors = np.linalg.eigh(self._compute_matrices(rows))
        deficits = spectra[..., -1] - spectra[..., -1].max(axis=2, keepdims=True)
        temperatures = self.temperatures[:, None]
        soft_weights = np.exp(deficits / np.where(temperatures > 0, temperatures, 1))
        weights = np.where(temperatures > 0, soft_weights, deficits == 0)
        weights /= weights.sum(axis=2, keepdims=True)
        outer = np.einsum("ntb,ntbi,ntbj->ntbij", weights, vectors[..., -1], vectors[..., -1])
        slopes = np.tensordot(outer, self.blocks, ([1, 2, 3, 4], [0, 2, 3, 4]))
        return slopes if self.basis else slopes[:, :-1]


def _create_record(record_type: Any, fields: dict[str, Any] | None) -> Any:
    """Return the named tuple with these fields, or None."""
    return fields and record_type._make(
        fields[name] if name in ("index", "indices", "levels") else np.array(fields[name])
        for name in record_type._fields
    )
