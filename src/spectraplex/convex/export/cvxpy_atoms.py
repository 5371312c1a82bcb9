"""Atoms that CVXPY lacks. Exported modules embed this file."""

from functools import cache

import numpy as np


@cache
def define_atoms() -> dict[str, type]:
    """Return the atoms by name. They are defined on first use, since CVXPY is optional."""
    import cvxpy as cp
    from cvxpy.atoms.affine.wraps import Wrap
    from cvxpy.atoms.atom import Atom
    from cvxpy.reductions.dgp2dcp.canonicalizers import CANON_METHODS

    class PositiveWrap(Wrap):
        """A mark for gmatmul, which needs `is_pos`. Only CVXPY's leaves define that."""

        def is_pos(self) -> bool:
            return True

    class SparseWrap(Wrap):
        """A mark that rules out CVXPY 1.10's default backend, whose broadcasts are dense."""

        def _supports_diffengine(self) -> bool:
            return False

    class ColumnNorm(Atom):
        """The p-norm of each positive column, for p ≥ 1. `cp.pnorm` overflows for a large p."""

        def __init__(self, matrix: cp.Expression, p: float) -> None:
            self.p = p
            super().__init__(matrix)

        def get_data(self) -> list[float]:  # type: ignore[override]
            return [self.p]

        def numeric(self, values: list[np.ndarray]) -> np.ndarray:
            largest = values[0].max(axis=0)
            return largest * ((values[0] / largest) ** self.p).sum(axis=0) ** (1 / self.p)

        def shape_from_args(self) -> tuple[int, ...]:
            return self.args[0].shape[1:]

        def sign_from_args(self) -> tuple[bool, bool]:
            return True, False

        def is_atom_convex(self) -> bool:
            return False

        def is_atom_log_log_convex(self) -> bool:
            return True

        def is_incr(self, idx: int) -> bool:
            return True

        def is_decr(self, idx: int) -> bool:
            return False

        def _grad(self, values: list[np.ndarray]) -> list[None]:
            return [None]

        is_atom_concave = is_atom_log_log_concave = is_atom_convex

    def canonicalize_norm(
        atom: ColumnNorm, arguments: list[cp.Expression]
    ) -> tuple[cp.Expression, list[cp.Constraint]]:
        return cp.log_sum_exp(atom.p * arguments[0], axis=0) / atom.p, []

    CANON_METHODS[ColumnNorm] = canonicalize_norm
    atoms = (PositiveWrap, SparseWrap, ColumnNorm)
    for atom in atoms:
        atom.__qualname__ = atom.__name__
    return {atom.__name__: atom for atom in atoms}


def __getattr__(name: str) -> type:
    """Let pickle find the atoms."""
    if name in ("PositiveWrap", "SparseWrap", "ColumnNorm"):
        return define_atoms()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
