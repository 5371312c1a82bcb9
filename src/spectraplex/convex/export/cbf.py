"""The Conic Benchmark Format: the problem of optimising a function over its domain."""

import itertools
import json
import textwrap
from collections.abc import Iterator, Sequence

import numpy as np

from spectraplex.convex.definition import FunctionDefinition, decompose_2x2
from spectraplex.convex.export.constraints import get_inequalities

# The format allows 512 bytes in a line.
_COMMENT_WIDTH = 100
# Stands for a variable's index in an affine expression.
_CONSTANT = -1

type Affine = dict[int, float]


class _ConicProgram:
    """Affine expressions, each a mapping from variable to coefficient, that must lie in cones."""

    def __init__(self, variable_count: int) -> None:
        self.variable_count = variable_count
        self.cones: list[tuple[str, list[Affine]]] = []
        self.matrices: list[tuple[np.ndarray, int]] = []

    def add_variable(self) -> int:
        self.variable_count += 1
        return self.variable_count - 1

    def add_constraint(self, cone: str, *rows: Affine) -> None:
        if cone == "L+" and self.cones and self.cones[-1][0] == cone:
            self.cones[-1][1].extend(rows)
        else:
            self.cones.append((cone, list(rows)))

    def bound_eigenvalue(self, pencil: np.ndarray, bound: int) -> None:
        """Require λmax(pencil at x) ≤ the variable `bound`; pencil has shape (d + 1, k, k)."""
        if pencil.shape[-1] == 1:
            self.add_constraint("L+", _create_affine(-pencil[:, 0, 0]) | {bound: 1.0})
        elif pencil.shape[-1] == 2:
            center, first, second = decompose_2x2(pencil)
            self.add_constraint(
                "Q",
                _create_affine(-center) | {bound: 1.0},
                _create_affine(first),
                _create_affine(second),
            )
        else:
            self.matrices.append((pencil, bound))

    def iterate_matrix_entries(self) -> Iterator[tuple[int, int, int, int, float]]:
        """Yield the lower triangle of each bound·I − pencil, as (matrix, variable, i, j, value)."""
        for index, (pencil, bound) in enumerate(self.matrices):
            for i, j in np.transpose(np.tril_indices(pencil.shape[-1])).tolist():
                entry = _create_affine(-pencil[:, i, j]) | {bound: float(i == j)}
                yield from ((index, key, i, j, value) for key, value in entry.items() if value)


def format_cbf(function: FunctionDefinition) -> str:
    """Return the programme for a function that has named variables and no other features.

    Variables 0 … d − 1 are the inputs, and variable d, the objective, bounds the function.
    """
    d = function.n_features
    is_convex = function.curvature == "convex"
    program = _ConicProgram(d + 1)
    terms = [
        _bound_term(program, pencil.swapaxes(0, 1), temperature)
        for pencil, temperature in zip(
            function.convex_blocks[:, :, 0], function.temperatures.tolist(), strict=True
        )
    ]
    if function.quadratic_term:
        terms.append(_bound_quadratic(program, function.quadratic_factor))
    program.add_constraint("L+", {d: function.sign} | dict.fromkeys(terms, -1.0))
    for normal, limit in zip(*get_inequalities(function), strict=True):
        program.add_constraint("L+", _create_affine(np.append(-normal, limit)))

    rows = list(itertools.chain.from_iterable(rows for _, rows in program.cones))
    scalars = [(i, key, value) for i, row in enumerate(rows) for key, value in row.items() if value]
    matrices = list(program.iterate_matrix_entries())
    cones = "".join(f"{cone} {len(rows)}\n" for cone, rows in program.cones)
    sections = [
        _format_comments(function),
        # The first version has no exponential cone, but every reader knows it.
        f"VER\n{3 if 'EXP' in dict(program.cones) else 1}\n",
        f"OBJSENSE\n{'MIN' if is_convex else 'MAX'}\n",
        f"VAR\n{program.variable_count} 1\nF {program.variable_count}\n",
        _format_section("PSDCON", [(pencil.shape[-1],) for pencil, _ in program.matrices]),
        f"CON\n{len(rows)} {len(program.cones)}\n{cones}",
        _format_section("OBJACOORD", [(d, 1.0)]),
        *_format_coordinates("ACOORD", "BCOORD", scalars),
        *_format_coordinates("HCOORD", "DCOORD", matrices),
    ]
    return "\n".join(filter(None, sections))


def _bound_term(program: _ConicProgram, pencils: np.ndarray, temperature: float) -> int:
    """Add a variable that is at least the term."""
    term = program.add_variable()
    if temperature == 0 or len(pencils) == 1:
        for pencil in pencils:
            program.bound_eigenvalue(pencil, term)
        return term
    # τ·log Σ exp(λ/τ) ≤ t says that the weights τ·exp((λ − t)/τ) sum to at most τ.
    weights = []
    for pencil in pencils:
        eigenvalue = program.add_variable()
        weight = program.add_variable()
        program.bound_eigenvalue(pencil, eigenvalue)
        program.add_constraint(
            "EXP", {weight: 1.0}, {_CONSTANT: temperature}, {eigenvalue: 1.0, term: -1.0}
        )
        weights.append(weight)
    program.add_constraint("L+", {_CONSTANT: temperature} | dict.fromkeys(weights, -1.0))
    return term


def _bound_quadratic(program: _ConicProgram, factor: np.ndarray) -> int:
    """Add a variable t ≥ ‖u‖²/2, with u = (x, 1) @ factor, as ‖(t − ½, u)‖ ≤ t + ½."""
    term = program.add_variable()
    sides = [{term: 1.0, _CONSTANT: 0.5}, {term: 1.0, _CONSTANT: -0.5}]
    program.add_constraint("Q", *sides, *map(_create_affine, factor.T))
    return term


def _create_affine(coefficients: np.ndarray) -> Affine:
    """Return the expression with these d slopes and, last, this constant."""
    *slopes, constant = coefficients.tolist()
    return dict(enumerate(slopes)) | {_CONSTANT: constant}


def _format_coordinates(linear: str, constant: str, entries: Sequence[tuple]) -> tuple[str, str]:
    """Return the two sections for entries whose second field is a variable or the constant."""
    return (
        _format_section(linear, [entry for entry in entries if entry[1] != _CONSTANT]),
        _format_section(
            constant, [(entry[0], *entry[2:]) for entry in entries if entry[1] == _CONSTANT]
        ),
    )


def _format_section(keyword: str, entries: Sequence[tuple]) -> str:
    lines = "".join(" ".join(map(str, entry)) + "\n" for entry in entries)
    return f"{keyword}\n{len(entries)}\n{lines}" if entries else ""


def _format_comments(function: FunctionDefinition) -> str:
    """Name each variable. JSON's escapes keep a name on its line, and in ASCII."""
    assert function.feature_names is not None
    side = "at least" if function.curvature == "convex" else "at most"
    target = json.dumps(function.target_name)
    lines = [
        f"A {function.curvature} function fitted by spectraplex. Later variables are auxiliary.",
        *(f"variable {i} is {json.dumps(name)}" for i, name in enumerate(function.feature_names)),
        f"variable {function.n_features}, the objective, is {side} {target}",
    ]
    return "".join(f"# {part}\n" for line in lines for part in textwrap.wrap(line, _COMMENT_WIDTH))
