"""The CPLEX LP format: the problem of optimising a function over its domain."""

import json
import re
import textwrap
from collections.abc import Iterable

import numpy as np

from spectraplex.convex.definition import FunctionDefinition
from spectraplex.convex.export.constraints import get_slabs

# Readers accept at least 255 characters in a line, and in a name.
_LINE_WIDTH = 100
_MAX_NAME_LENGTH = 40
# Solvers drop coefficients below 1e-9. A feature whose range is beyond this factor of 1, or of
# its distance from the origin, enters through a standardised variable.
_MAX_SCALE = 1e4


def format_lp(function: FunctionDefinition) -> str:
    """Return the programme for affine pieces and a quadratic term, in named variables only.

    The first d columns are the inputs, and the objective's optimal value is the function's.
    """
    assert function.feature_names is not None
    inputs = [_create_column_name(*item) for item in enumerate(function.feature_names)]
    columns, substitution, rows = _standardize_inputs(function, inputs)
    terms = [f"term{index}" for index in range(len(function.blocks))]
    relation = ">=" if function.curvature == "convex" else "<="
    for term, pieces in zip(terms, (substitution @ function.blocks[..., 0, 0]).mT, strict=True):
        for index, piece in enumerate(pieces):
            left = _format_sum([1.0, *-piece[:-1]], [term, *columns])
            rows.append(f"{term}_piece{index}: {left} {relation} {piece[-1]}")
    for index, (normal, lower, upper) in enumerate(zip(*get_slabs(function), strict=True)):
        *slopes, constant = substitution[:, :-1] @ normal
        rows.append(f"slab{index}_lower: {_format_sum(slopes, columns)} >= {lower - constant}")
        rows.append(f"slab{index}_upper: {_format_sum(slopes, columns)} <= {upper - constant}")
    objective = " + ".join([*(f"0 {name}" for name in inputs), *terms])
    free = terms + [name for name in columns if name not in inputs]
    if function.quadratic_term:
        roots = [f"root{index}" for index in range(function.quadratic_factor.shape[1])]
        for root, (*slopes, constant) in zip(
            roots, (substitution @ function.quadratic_factor).T, strict=True
        ):
            left = _format_sum([-1.0, *slopes], [root, *columns])
            rows.append(f"{root}_definition: {left} = {-constant}")
        squares = _format_sum([function.sign] * len(roots), [f"{root}^2" for root in roots])
        objective += f" + [ {squares} ] / 2"
        free += roots
    bounds = [
        f"{lower} <= {name} <= {upper}" if function.polytope else f"{name} free"
        for name, lower, upper in zip(inputs, *function.get_coordinate_bounds(), strict=True)
    ]
    # JSON's escapes keep a name on its line, and in ASCII.
    comments = [
        f"A {function.curvature} function fitted by spectraplex.",
        f"The objective is {json.dumps(function.target_name)}.",
        *(
            f"{name} is {json.dumps(label)}"
            for name, label in zip(inputs, function.feature_names, strict=True)
        ),
    ]
    sections = [
        *_wrap_lines(comments, "\\ "),
        "Minimize" if function.curvature == "convex" else "Maximize",
        *_wrap_lines([f"objective: {objective}"], " "),
        "Subject To",
        *_wrap_lines(rows, " "),
        "Bounds",
        *(f" {line}" for line in bounds + [f"{name} free" for name in free]),
        "End\n",
    ]
    return "\n".join(sections)


def _standardize_inputs(
    function: FunctionDefinition, inputs: list[str]
) -> tuple[list[str], np.ndarray, list[str]]:
    """Return the columns w, the matrix of (x, 1) = (w, 1) @ matrix, and the rows that link them."""
    columns = list(inputs)
    substitution = np.eye(len(inputs) + 1)
    rows = []
    for index, (lower, upper) in enumerate(zip(*function.get_coordinate_bounds(), strict=True)):
        width = upper - lower
        if 0 < width < np.inf and max(width, max(1, abs(lower)) / width) > _MAX_SCALE:
            columns[index] = f"scaled{index}"
            substitution[[index, -1], index] = width, lower
            scale = max(1, 1 / width)
            left = _format_sum([scale, -scale * width], [inputs[index], columns[index]])
            rows.append(f"scaled{index}_definition: {left} = {scale * lower}")
    return columns, substitution, rows


def _create_column_name(index: int, feature_name: str) -> str:
    """Return a unique name that is no keyword and has only letters, digits and underscores."""
    suffix = re.sub(r"[^A-Za-z0-9]+", "_", feature_name).strip("_")[:_MAX_NAME_LENGTH]
    return f"x{index}" if suffix in ("", f"x{index}") else f"x{index}_{suffix}"


def _format_sum(coefficients: Iterable[float], names: list[str]) -> str:
    pairs = zip(coefficients, names, strict=True)
    return " ".join(f"{'-' if a < 0 else '+'} {abs(a)} {name}" for a, name in pairs if a)


def _wrap_lines(lines: list[str], prefix: str) -> list[str]:
    wrapper = textwrap.TextWrapper(_LINE_WIDTH, prefix, prefix, break_on_hyphens=False)
    return [part for line in lines for part in wrapper.wrap(line)]
