"""The spectrahedral function: what a convex fit returns."""

import csv
from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from spectraplex.convex.definition import (
    CategoricalFeature,
    LinearFeature,
    ParameterBasis,
    Polytope,
    QuadraticTerm,
)
from spectraplex.convex.export import cvxpy_form, files, gpkit_form
from spectraplex.convex.export.casadi_form import CasadiWriter
from spectraplex.convex.export.cbf import format_cbf
from spectraplex.convex.export.constraints import check_fixed_inputs, get_inequalities
from spectraplex.convex.export.inputs import Symbolic, detect_language
from spectraplex.convex.export.lp import format_lp
from spectraplex.convex.export.pyomo_form import PyomoWriter
from spectraplex.convex.export.python_module import format_module
from spectraplex.convex.intervals import IntervalCalibration
from spectraplex.convex.model import optimization, pieces, serialization, transforms, validation
from spectraplex.convex.model.evaluation import NumericFunction
from spectraplex.convex.model.formula import format_formula
from spectraplex.convex.model.optimization import Optimum
from spectraplex.convex.model.validation import Curvature, Log
from spectraplex.core.exceptions import InputError
from spectraplex.core.optional import import_optional
from spectraplex.core.typing import DataLike
from spectraplex.core.validation import check_boolean, check_choice
from spectraplex.io.atomic import StrPath, write_text

if TYPE_CHECKING:
    import pandas as pd


class SpectrahedralFunction(NumericFunction):
    """A sum of terms, each the largest eigenvalue of a matrix that is affine in x.

    One term with a hard maximum is Definition 1 of *Spectrahedral Regression*,
    f(x) = λmax(A₁x₁ + … + A_d x_d + B), with m = `size` and k = `block_size`. The function is
    immutable. Of its d features, the v *variables* are those in neither `basis` nor `linear`.

    Args:
        blocks: Shape (T, v + 1, m/k, k, k): for each term, the symmetric diagonal blocks of
            A₁ … A_v and then of B. With a `basis` of K functions, axis 1 has (v + 1)·K entries,
            for the row (x, 1) ⊗ φ(θ).
        curvature: "concave" takes smallest eigenvalues, and a minimum over the blocks.
        temperatures: One τ ≥ 0 for each term. The term is then the soft maximum
            τ·log Σ exp(λ/τ) over its blocks; 0, the default, is the hard maximum.
        log: Whether the blocks act on the variables' logarithms ("x"), give log f ("y"), or both.
        feature_names: The names of the d inputs.
        target_name: The name of the output.
        domain: A polytope around the training rows' variables, or their logarithms. It is stored
            as `polytope`, and the method `domain` writes it as constraints.
        quadratic: The Q, shape (v, v), of a further term xᵀQx/2: positive semidefinite, or negative
            if concave. A fitted function's `quadratic_term` is accepted too.
        basis: The parameter features θ and their basis functions φ.
        linear: The linear and categorical features, whose contributions add to s.
        multiplicative: Whether the function is multiplied by exp(s). Otherwise s is added.
        calibration: The distribution of held-out residuals, for `predict_interval`.

    Raises:
        ValueError: If the shapes disagree, a matrix is not symmetric, or a value is out of range.

    Example:
        >>> norm = SpectrahedralFunction.from_matrices([[[1, 0], [0, -1]], [[0, 1], [1, 0]]])
        >>> norm([3, 4])
        5.0
        >>> norm.gradient([3, 4]).round(3)
        array([0.6, 0.8])
    """

    curvature: Curvature
    log: Log

    def __init__(
        self,
        blocks: ArrayLike,
        *,
        curvature: Curvature = "convex",
        temperatures: ArrayLike | None = None,
        log: Log = False,
        feature_names: Sequence[str] | None = None,
        target_name: str | None = None,
        domain: Polytope | None = None,
        quadratic: ArrayLike | QuadraticTerm | None = None,
        basis: ParameterBasis | None = None,
        linear: Sequence[LinearFeature | CategoricalFeature] = (),
        multiplicative: bool = False,
        calibration: IntervalCalibration | None = None,
    ) -> None:
        check_choice("curvature", curvature, ("convex", "concave"))
        check_choice("log", log, (False, True, "x", "y"))
        check_boolean("multiplicative", multiplicative)
        state = vars(self)
        state["curvature"] = str(curvature)
        state["log"] = str(log) if isinstance(log, str) else bool(log)
        state["log_x"] = log in (True, "x")
        state["log_y"] = log in (True, "y")
        state["basis"] = validation.validate_basis(basis)
        state["linear"] = tuple(map(validation.validate_linear_feature, linear))
        # In log f, adding s is multiplying by exp(s), and `in_logs` then needs no special case.
        state["multiplicative"] = bool(multiplicative and self.linear and not self.log_y)
        state["blocks"] = validation.validate_blocks(blocks, self.basis_size)
        indices = self.parameter_indices + [feature.index for feature in self.linear]
        validation.check_feature_indices(indices, self.n_features)
        variable_count = len(self.variable_indices)
        state["temperatures"] = validation.validate_temperatures(temperatures, self.n_terms)
        state["feature_names"] = validation.validate_feature_names(feature_names, self.n_features)
        state["target_name"] = validation.validate_target_name(target_name)
        state["calibration"] = validation.validate_calibration(calibration)
        state["polytope"] = validation.validate_domain(domain, variable_count)
        state["quadratic_term"] = validation.validate_quadratic(
            quadratic, variable_count, self.basis_size, self.sign
        )

    @classmethod
    def from_matrices(
        cls,
        A: ArrayLike,
        B: ArrayLike | None = None,
        *,
        block_size: int | None = None,
        **settings: Any,
    ) -> Self:
        """Return λmax(A₁x₁ + … + A_d x_d + B), Definition 1 of *Spectrahedral Regression*.

        Args:
            A: Symmetric matrices, shape (d, m, m).
            B: A symmetric matrix, shape (m, m). The default is zero.
            block_size: The k of matrices that are block diagonal; smaller blocks are faster to
                evaluate and export to simpler cones. The default is m.
            **settings: The constructor's other arguments.
        """
        return cls(validation.split_diagonal_blocks(A, B, block_size)[None], **settings)

    def in_logs(self) -> Self:
        """Return the function between the logarithms that `log` takes: convex or concave."""
        return self.replace(log=False) if self.log else self

    def fix_features(self, fixed: Mapping[Hashable, object]) -> Self:
        """Return the function of the remaining features, with the matching slice of the domain.

        Args:
            fixed: Values in raw units, or levels, by feature name or index.

        Raises:
            ValueError: If a name or value is invalid, or no variable remains.

        Example:
            >>> norm = SpectrahedralFunction.from_matrices([[[1, 0], [0, -1]], [[0, 1], [1, 0]]])
            >>> norm.fix_features({0: 3})([4])
            5.0
        """
        values = transforms.encode_fixed_values(self, fixed)
        return self.replace(**transforms.fix_features(self, values), calibration=self.calibration)

    @property
    def n_terms(self) -> int:
        """The number of terms, T."""
        return self.blocks.shape[0]

    @property
    def size(self) -> int:
        """The size of each term's matrix, m."""
        return self.blocks.shape[2] * self.block_size

    @property
    def block_size(self) -> int:
        """The size of each block, k."""
        return self.blocks.shape[3]

    @property
    def smooth(self) -> bool:
        """Whether any term takes a soft maximum over several blocks."""
        return self.size > self.block_size and bool(self.temperatures.any())

    @property
    def cone(self) -> Literal["lp", "qp", "socp", "sdp", "gp"] | None:
        """The strictest `cone` setting that allows this structure, or None if none does."""
        if self.smooth:
            return "gp" if self.block_size == 1 and not self.quadratic_term else None
        if self.block_size == 1:
            return "qp" if self.quadratic_term else "lp"
        return "socp" if self.block_size == 2 else "sdp"

    @property
    def quadratic(self) -> np.ndarray | None:
        """The Hessian Q of the quadratic term in the variables, shape (v, v), or None.

        With parameter features it has shape (K, v, v): one matrix for each basis function.
        """
        if self.quadratic_term is None:
            return None
        if self.basis is None:
            return self.sign * (self.quadratic_factor[:-1] @ self.quadratic_factor[:-1].T)
        matrices, transform = self.quadratic_term
        return transform[:-1] @ matrices @ transform[:-1].T

    @property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The corners (lower, upper) of the training rows' box, each of shape (d,), in raw units.

        They are infinite for a function that was not fitted. For a categorical feature they are
        the first and the last level's index.
        """
        return self.get_raw_bounds()

    def inequalities(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the domain as G @ z ≤ h, where z is x, with the logarithms that `log` takes."""
        return get_inequalities(self)

    def tangents(self, X: DataLike) -> tuple[np.ndarray, np.ndarray | float]:
        """Return the slopes, shape (n, d), and intercepts, shape (n,), of tangent planes at X.

        They lie below a convex function and above a concave one, so they serve as cuts in a linear
        programme. A plane has no slope along parameter, categorical and multiplicative features,
        and holds only for its own row's values of these.
        """
        cvxpy_form.check_raw_curvature(self, "tangents")
        rows, is_single = self.convert_rows(X)
        slopes = np.atleast_2d(self.gradient(X))
        slopes[:, self.nonconvex_indices] = 0
        intercepts = self.evaluate_encoded(rows) - np.einsum("ij,ij->i", slopes, rows)
        return (slopes[0], float(intercepts[0])) if is_single else (slopes, intercepts)

    def get_pieces(self) -> pd.DataFrame:
        """Return the affine pieces that are active in the domain, one in each row.

        On the domain, f is their maximum, or their minimum if it is concave.

        Returns:
            The columns `slope_<name>` for each feature and `intercept`; with one feature, also the
            `lower` and `upper` ends of the piece's interval. A categorical feature has a column
            `slope_<name>=<level>` with each level's offset.

        Raises:
            ValueError: If the function is not piecewise linear in raw units.

        Example:
            >>> f = SpectrahedralFunction.from_matrices([[[-1, 0], [0, 2]]], block_size=1)
            >>> f.get_pieces()[["slope_x0", "lower", "upper"]].to_numpy().tolist()
            [[-1.0, -inf, 0.0], [2.0, 0.0, inf]]
        """
        pieces.check_piecewise_linear(self, "a table of pieces")
        if self.log:
            raise InputError(
                "the function is piecewise linear only in logarithms; use in_logs().get_pieces(), "
                "or export to .lp"
            )
        function = self._absorb_linear_features("a table of pieces")
        return pieces.tabulate_pieces(function, self.replace(linear=(), feature_names=None))

    def find_optimum(self, fixed: Mapping[Hashable, object] | None = None) -> Optimum:
        """Minimise a convex function, or maximise a concave one, over its domain. Needs CVXPY.

        The problem is solved in standardised variables, so units do not matter, and the answer is
        checked against the dual bound.

        Args:
            fixed: Values in raw units, or levels, by feature name or index. Every parameter
                feature needs one.

        Returns:
            `x`, all d features in raw units, and `value`, which is f(x).

        Raises:
            ValueError: If a fixed value is invalid or outside the domain, or no optimum exists.
            RuntimeError: If the solver's answer fails the check.

        Example:
            >>> f = SpectrahedralFunction.from_matrices([[[-2]]], [[3]], quadratic=[[2]])
            >>> optimum = f.find_optimum()
            >>> optimum.x.round(6), round(optimum.value, 6)
            (array([1.]), 2.0)
        """
        values = transforms.encode_fixed_values(self, {} if fixed is None else fixed)
        row = np.array([[values.get(index, np.nan) for index in range(self.n_features)]])
        check_fixed_inputs(self, row)
        optimization.check_parameters_fixed(self, values)
        free = [index for index in self.variable_indices if index not in values]
        if free:
            # Linear features only shift or scale the function, so they do not move its optimum.
            others = {feature.index: feature.lower for feature in self.linear} | values
            core = self.replace(**transforms.fix_features(self, others)).in_logs()
            row[0, free] = optimization.optimize_coordinates(core)
            row[0, free] = np.exp(row[0, free]) if self.log_x else row[0, free]
        return optimization.select_linear_features(self, row)

    def domain(self, x: Symbolic) -> list[Symbolic]:
        """Return constraints that hold every training row: `bounds`, cut by slabs.

        They are linear, in log x for a function of log x, where CVXPY and GPkit get them as
        monomials. A function that was not fitted has none.

        Args:
            x: What `to_cvxpy`, `to_pyomo`, `to_casadi` or `to_gpkit` takes as its inputs.

        Raises:
            ValueError: If an input that is a number lies outside the domain.
        """
        match detect_language(x):
            case "gpkit":
                return gpkit_form.create_domain(self, x)
            case "pyomo":
                return PyomoWriter(self).create_domain(x)
            case "casadi":
                return CasadiWriter(self).create_domain(x)
        import_optional("cvxpy", "cvxpy")
        return cvxpy_form.create_domain(self, x)

    def to_cvxpy(self, x: Symbolic, gp: bool = False) -> Symbolic:
        """Return a CVXPY expression that equals f, in the simplest cones that the blocks allow.

        Args:
            x: An expression of shape (d,) or (n, d); or d entries in a list or by name, each a
                scalar or a vector of length n. Parameter features are numbers or `cp.Parameter`s.
            gp: Write it for `solve(gp=True)`. Needs a fit with `log=True` and `cone="gp"`.

        Returns:
            An expression of shape () or (n,).

        Raises:
            ValueError: If the function is not convex or concave in x, or x has another shape.
        """
        import_optional("cvxpy", "cvxpy")
        return cvxpy_form.create_expression(self, x, gp)

    def to_gpkit(self, output: Symbolic, inputs: Symbolic) -> list[Symbolic]:
        """Return GPkit constraints for output ≥ f(inputs), or ≤ for a concave function.

        Needs a fit with `log=True` and `cone="gp"`. A variable with units enters as its magnitude
        in those units. Parameter and linear features must be numbers or levels.
        """
        return gpkit_form.create_constraints(self, output, inputs)

    def to_pyomo(self, variables: Symbolic, model: Symbolic = None) -> Symbolic:
        """Return a Pyomo expression for f, or a list of n of them. Blocks may be up to 2 × 2.

        Args:
            variables: A variable indexed by feature, or by row and feature; a list of n rows; or d
                entries in a list or by name, each a scalar or indexed by row.
            model: A model or block, which gets the variables and constraints of the epigraph, so
                that solvers meet no kinks. The expression is then at least a convex f (at most a
                concave one), and equals f where it is optimised or its constraint is active.
        """
        return PyomoWriter(self, model).create_expression(variables)

    def to_casadi(self, x: Symbolic, opti: Symbolic = None) -> Symbolic:
        """Return a CasADi expression for f, of shape (n, 1). Blocks may be up to 2 × 2.

        Args:
            x: A vector of d symbols, a matrix of shape (n, d), or d entries in a list or by name,
                each a scalar or a vector of length n.
            opti: An `Opti` problem, which serves as `model` does in `to_pyomo`.
        """
        return CasadiWriter(self, opti).create_expression(x)

    def save(self, path: StrPath) -> None:
        """Write the JSON model file that `spectraplex.load` reads, atomically.

        Raises:
            ValueError: If `path` exists and is not a model file.
        """
        serialization.save_model(self, "function", path)

    def export(self, path: StrPath) -> None:
        """Write the function, atomically, in the format that the suffix names.

        That is a Python module (.py), the problem of optimising it over its domain as a conic
        (.cbf) or a linear or quadratic programme (.lp), its pieces (.csv), or the model (.json).

        Raises:
            ValueError: If the suffix is unknown, or its format cannot hold this function.
        """
        match files.check_suffix(path, files.FUNCTION_SUFFIXES, "a function"):
            case ".json":
                self.save(path)
            case ".py":
                write_text(path, format_module(serialization.create_record(self)))
            case ".cbf":
                write_text(path, format_cbf(self._absorb_linear_features("a .cbf file")))
            case ".lp":
                pieces.check_piecewise_linear(self, "an .lp file", allow_quadratic=True)
                write_text(path, format_lp(self._absorb_linear_features("an .lp file")))
            case ".csv":
                # Every column name starts with a letter, so a spreadsheet reads none as a formula.
                text = self.get_pieces().to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC)
                files.write_table(path, text, '"slope_')

    def __str__(self) -> str:
        return format_formula(self) or repr(self)

    def __repr__(self) -> str:
        names = ("n_features", "size", "block_size", "n_terms", "smooth", "curvature", "log")
        settings = ", ".join(f"{name}={getattr(self, name)!r}" for name in names)
        return f"SpectrahedralFunction({settings})"

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"a SpectrahedralFunction is immutable; use .replace({name}=...)")

    def __reduce__(self) -> tuple[object, ...]:
        return partial(type(self), **self._get_arguments()), ()

    def _absorb_linear_features(self, description: str) -> Self:
        return self.replace(**transforms.absorb_linear_features(self, description))
