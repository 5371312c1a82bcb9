"""Membership in a spectratope as CVXPY constraints: x = (⟨A₁, M⟩, …), M ⪰ 0 and tr M = 1."""

import numpy as np

from spectraplex.convex.definition import FunctionDefinition, decompose_2x2
from spectraplex.convex.export.constraints import MIN_RELATIVE_RADIUS
from spectraplex.convex.export.cvxpy_form import MAX_SEPARATE_MATRICES, select_sparse_backend
from spectraplex.convex.export.cvxpy_inputs import CvxpyInputs
from spectraplex.convex.export.inputs import Symbolic


def create_body_constraints(support: FunctionDefinition, x: Symbolic) -> list[Symbolic]:
    """Return constraints that put each row of x in the body with this support function."""
    import cvxpy as cp

    inputs = CvxpyInputs(support, x)
    n = inputs.row_count
    pencil = support.blocks[0, :-1]
    d, count, k, _ = pencil.shape
    # Centring and scaling make a solver's tolerance relative to the body's width.
    center = pencil.diagonal(axis1=2, axis2=3).mean(axis=(1, 2))
    pencil = pencil - center[:, None, None, None] * np.eye(k)
    radii = np.maximum(np.abs(pencil).max(axis=(1, 2, 3)), MIN_RELATIVE_RADIUS * np.abs(center))
    scales = np.ldexp(1.0, -np.frexp(radii)[1])
    pencil *= scales[:, None, None, None]
    rows = inputs.variables @ np.diag(scales) - np.tile(center * scales, (n, 1))
    rows = select_sparse_backend(rows)
    if k > 2:
        triangles = cp.Variable((n * count, k * (k + 1) // 2))
        indices = np.zeros((k, k), dtype=int)
        indices[np.tril_indices(k)] = range(triangles.shape[1])
        entries = triangles[:, np.maximum(indices, indices.T).ravel()]
        if n * count > MAX_SEPARATE_MATRICES:
            cones = [cp.PSD(cp.reshape(entries, (n * count, k, k), order="C"))]
        else:
            cones = [cp.PSD(cp.reshape(entries[i], (k, k), order="C")) for i in range(n * count)]
        entries = cp.reshape(entries, (n, count * k * k), order="C")
        traces = entries @ np.tile(np.eye(k).ravel(), count)
        return [rows == entries @ pencil.reshape(d, -1).T, traces == 1, *cones]
    traces = cp.Variable((n, count), nonneg=True)
    if k == 1:
        return [rows == traces @ pencil.reshape(d, -1).T, cp.sum(traces, axis=1) == 1]
    # Each 2 × 2 block gives an ellipse, scaled by that block's part of the trace.
    centers, *axes = decompose_2x2(pencil)
    first = cp.Variable((n, count))
    second = cp.Variable((n, count))
    deviations = cp.vstack([cp.vec(first, order="C"), cp.vec(second, order="C")])
    return [
        rows == traces @ centers.T + first @ axes[0].T + second @ axes[1].T,
        cp.sum(traces, axis=1) == 1,
        cp.norm(deviations, axis=0) <= cp.vec(traces, order="C"),
    ]
