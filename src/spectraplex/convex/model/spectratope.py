"""The spectratope: the convex body that a support-function fit returns."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from spectraplex.convex.export import files
from spectraplex.convex.export.cvxpy_body import create_body_constraints
from spectraplex.convex.export.inputs import Symbolic
from spectraplex.convex.model import geometry, serialization
from spectraplex.convex.model.function import SpectrahedralFunction
from spectraplex.core.arrays import as_array
from spectraplex.core.exceptions import InputError, InputTypeError
from spectraplex.core.optional import import_optional
from spectraplex.core.typing import DataLike
from spectraplex.core.validation import check_number
from spectraplex.io.atomic import StrPath

# Tolerances are fractions of the body's width. A direction thinner than this one is flat.
_FLATNESS_RTOL = 1e-13
# For the hull whose volume is taken, by dimension. Halving one doubles the work in three.
_VOLUME_TOLERANCES = {2: 1e-7, 3: 2e-4}
# Beyond both of these, even a polytope has too many facets for an exact hull.
_MAX_HULL_DIMENSION = 6
_MAX_HULL_VERTICES = 24
# Below this tolerance, a mesh has millions of triangles.
_MIN_MESH_TOLERANCE = 1e-5
_UNIT_DIRECTIONS_1D = np.array([[1.0], [-1.0]])


@dataclass(frozen=True)
class _NormalizedBody:
    """The body as center + (a round body of full dimension) @ axes; axes has shape (r, d)."""

    center: np.ndarray
    axes: np.ndarray
    inverse: np.ndarray
    blocks: np.ndarray

    @cached_property
    def oracle(self) -> geometry.SupportOracle:
        return SpectrahedralFunction(self.blocks).gradient


@dataclass(frozen=True, eq=False)
class Spectratope:
    """A linear image of the spectraplex, equation (2) of *Spectrahedral Regression*.

    It is the set of points (⟨A₁, M⟩, …, ⟨A_d, M⟩) over the positive semidefinite M of trace one.

    Attributes:
        function: Its support function λmax(A₁u₁ + … + A_d u_d): convex, with one term and B = 0.

    Example:
        >>> matrices = [[[1, 0], [0, -1]], [[0, 1], [1, 0]]]
        >>> disc = Spectratope(SpectrahedralFunction.from_matrices(matrices))
        >>> round(disc.volume(), 4), disc.contains([0.6, 0.6])
        (3.1416, True)
    """

    function: SpectrahedralFunction

    def __post_init__(self) -> None:
        f = self.function
        if not isinstance(f, SpectrahedralFunction):
            raise InputTypeError(
                f"a body is built from a SpectrahedralFunction, not {type(f).__name__}"
            )
        has_one_term = f.n_terms == 1 and not (f.quadratic_term or f.basis or f.linear)
        if (
            f.curvature != "convex"
            or f.log
            or f.smooth
            or not has_one_term
            or f.blocks[:, -1].any()
        ):
            raise InputError(
                f"{f!r} is not a spectratope's support function; it must be convex, with one term, "
                "a hard maximum, no logarithms and B = 0"
            )

    @property
    def dimension(self) -> int:
        """The number of coordinates, d."""
        return self.function.n_features

    def support(self, U: DataLike) -> np.ndarray | float:
        """Return the largest ⟨u, x⟩ over the body for each row u of U, shape (n, d)."""
        return self.function(U)

    def extreme_points(self, U: DataLike) -> np.ndarray:
        """Return the points that attain `support`, shaped like U."""
        return self.function.gradient(U)

    def contains(self, points: DataLike, tol: float = 1e-6) -> np.ndarray | bool:
        """Return whether each point, shape (n, d) or (d,), is in the body, to `tol` of its width.

        A point is classified as outside only when a plane has been found that separates it.
        """
        rows, is_single = self.function.convert_rows(points, "points")
        body = self._normalized
        relative = as_array(rows, "points") - body.center
        endpoints = relative @ body.inverse
        inside = np.abs(endpoints).max(axis=1, initial=0) <= 1 + tol
        if len(body.axes) < self.dimension:
            thickness = tol * np.abs(body.axes).max(initial=0) + _FLATNESS_RTOL * np.abs(
                body.center
            )
            inside &= (np.abs(relative - endpoints @ body.axes) <= thickness).all(axis=1)
        if len(body.axes):
            fractions = geometry.compute_inside_fractions(
                body.oracle, endpoints[inside], tol / 2, min_fraction=1 - tol
            )
            inside[inside] = fractions >= 1 - tol
        return bool(inside[0]) if is_single else inside

    def volume(self) -> float:
        """Return the length, area or volume.

        It is accurate to 1e-6 in two dimensions and 1e-3 in three, and exact for a polytope
        in up to six or with up to 24 vertices. Otherwise it is a quasi-random estimate, which in
        ten dimensions has an error of about 2%, or 10% for a simplex.
        """
        body = self._normalized
        d = self.dimension
        if len(body.axes) < d:
            return 0.0
        if d == 1:
            return float(self.function(_UNIT_DIRECTIONS_1D).sum())
        is_small = d <= _MAX_HULL_DIMENSION or self.function.size <= _MAX_HULL_VERTICES
        if self.function.block_size == 1 and is_small:
            volume = geometry.compute_inscribed_hull(body.oracle, d, 1e3 * _FLATNESS_RTOL).volume
        elif d in _VOLUME_TOLERANCES:
            volume = geometry.compute_inscribed_hull(body.oracle, d, _VOLUME_TOLERANCES[d]).volume
        else:
            volume = geometry.estimate_volume(body.oracle, d)
        return float(volume * abs(np.linalg.det(body.axes)))

    def outline(self, tol: float = 1e-5) -> np.ndarray:
        """Return the vertices, shape (p, 2), of an anticlockwise polygon within `tol` of it."""
        if self.dimension != 2:
            raise InputError(f"an outline needs 2 dimensions, and this body has {self.dimension}")
        check_number("tol", tol, lower=_MIN_MESH_TOLERANCE, upper=0.5)
        return self._compute_polygon(tol)

    def mesh(self, tol: float = 1e-3) -> tuple[np.ndarray, np.ndarray]:
        """Return a closed surface within `tol` of the body's, as a fraction of its width.

        Returns:
            Vertices of shape (p, 3), and triangles of shape (q, 3) that run anticlockwise as seen
            from outside. A plane body lies at z = 0.

        Raises:
            ValueError: Unless the body spans 2 or 3 dimensions, and `tol` is from 1e-5 to 0.5.
        """
        check_number("tol", tol, lower=_MIN_MESH_TOLERANCE, upper=0.5)
        body = self._normalized
        d = self.dimension
        if d > 3 or len(body.axes) < 2:
            raise InputError(
                f"a mesh needs a body that spans 2 or 3 dimensions of at most 3, and this one "
                f"spans {len(body.axes)} of {d}; use save() to keep it"
            )
        if len(body.axes) == 2:
            vertices = np.pad(self._compute_polygon(tol), [(0, 0), (0, 3 - d)])
            second = np.arange(1, len(vertices) - 1)
            fan = np.c_[np.zeros_like(second), second, second + 1]
            return vertices, np.vstack([fan, fan[:, ::-1]])
        hull = geometry.compute_inscribed_hull(body.oracle, 3, tol)
        faces = np.searchsorted(hull.vertices, hull.simplices)
        inverted = np.linalg.det(hull.points[hull.simplices]) < 0
        faces[inverted] = faces[inverted, ::-1]
        return body.center + hull.points[hull.vertices] @ body.axes, faces

    def to_cvxpy(self, x: Symbolic) -> list[Symbolic]:
        """Return CVXPY constraints that put x, shape (d,), or each row of (n, d), in the body."""
        import_optional("cvxpy", "cvxpy")
        return create_body_constraints(self.function, x)

    def save(self, path: StrPath) -> None:
        """Write the JSON model file that `spectraplex.load` reads, atomically.

        Raises:
            ValueError: If `path` exists and is not a model file.
        """
        serialization.save_model(self.function, "body", path)

    def export(self, path: StrPath) -> None:
        """Write a mesh (.stl, .obj, .ply), a plane body's outline (.csv, .svg), or .json."""
        subject = f"a body in {self.dimension} dimensions"
        suffix = files.check_suffix(path, files.get_body_suffixes(self.dimension), subject)
        if suffix in files.MESH_SUFFIXES:
            files.write_mesh(path, suffix, *self.mesh())
        elif suffix in files.OUTLINE_SUFFIXES:
            files.write_outline(path, suffix, self.outline())
        else:
            self.save(path)

    def __reduce__(self) -> tuple[type, tuple[SpectrahedralFunction]]:
        return Spectratope, (self.function,)

    def _compute_polygon(self, tol: float) -> np.ndarray:
        """Return the vertices, in order, of a body that spans at most a plane."""
        body = self._normalized
        if len(body.axes) == 2:
            hull = geometry.compute_inscribed_hull(body.oracle, 2, tol)
            vertices = hull.points[hull.vertices]
        else:
            vertices = body.oracle(_UNIT_DIRECTIONS_1D) if len(body.axes) else np.empty((1, 0))
        return body.center + vertices @ body.axes

    @cached_property
    def _normalized(self) -> _NormalizedBody:
        """Orthonormal, traceless matrices give a body in the unit ball, around the origin."""
        pencil = self.function.blocks[0, :-1]
        k = self.function.block_size
        center = np.trace(pencil, axis1=2, axis2=3).sum(axis=1) / self.function.size
        traceless = (pencil - center[:, None, None, None] * np.eye(k)).reshape(len(pencil), -1)
        # Each coordinate is compared with its own rounding error, so units do not matter.
        units = np.abs(pencil).max(axis=(1, 2, 3), initial=np.finfo(float).tiny)
        left, widths, right = np.linalg.svd(traceless / units[:, None], full_matrices=False)
        nonzero = widths > _FLATNESS_RTOL * self.function.size
        left = left[:, nonzero]
        widths = widths[nonzero]
        right = right[nonzero]
        if len(widths) == len(pencil) and np.linalg.det(left) < 0:  # preserves orientation
            left[:, 0] *= -1
            right[0] *= -1
        blocks = np.vstack([right, np.zeros_like(traceless[:1])]).reshape(1, -1, *pencil.shape[1:])
        blocks = (blocks + blocks.swapaxes(3, 4)) / 2
        return _NormalizedBody(
            center, (left * widths).T * units, left / widths / units[:, None], blocks
        )
