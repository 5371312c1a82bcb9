"""`spectraplex optimize` and `spectraplex export`, which read only a model file."""

from collections.abc import Hashable
from pathlib import Path
from typing import Annotated

import cyclopts

import spectraplex as sx
from spectraplex.cli.messages import print_json, print_lines
from spectraplex.cli.options import split_list
from spectraplex.core.exceptions import InputError, Parameter
from spectraplex.core.formatting import find_column, quote_name
from spectraplex.io.atomic import check_outputs

FixedValues = Annotated[list[str] | None, cyclopts.Parameter(metavar="NAME=VALUE")]


def run_optimize(model: Path, /, *, fix: FixedValues = None, json: bool = False) -> None:
    """Minimise a convex model, or maximise a concave one, over its domain.

    Args:
        model: A model file that fit wrote.
        fix: Hold features at these values. Repeat the option, or separate pairs with commas.
        json: Print the result as JSON.
    """
    function = load_function(model)
    names = get_feature_names(function)
    fixed = _parse_fixed_values(fix, function)
    try:
        optimum = function.find_optimum(fixed)
    except RuntimeError as error:  # The solver's answer failed its check.
        raise InputError(str(error)) from error
    goal = "minimum" if function.curvature == "convex" else "maximum"
    x = dict(zip(names, optimum.x.tolist(), strict=True))
    if json:
        print_json({"goal": goal, "value": optimum.value, "x": x})
        return
    lines = [(f"{goal} of {function.target_name or 'y'}", f"{optimum.value:.8g}")]
    for index, (name, value) in enumerate(x.items()):
        text = value if isinstance(value, str) else f"{value:.{_count_digits(function, index)}g}"
        lines.append((name, f"{text} (fixed)" if name in fixed or index in fixed else text))
    print_lines(lines)


def run_export(model: Path, /, *, output: Path, fix: FixedValues = None) -> None:
    """Write a model in a format that other programs read.

    Args:
        model: A model file that fit or body wrote.
        output: For a function, a Python module that needs only NumPy (.py), a conic programme
            (.cbf), a linear or quadratic programme (.lp) or its affine pieces (.csv). For a body,
            a mesh (.stl, .obj, .ply) or an outline (.csv, .svg).
        fix: Export the function of the other features, with these held at the given values.
    """
    check_outputs([output], [model])
    loaded = sx.load(model)
    if fix:
        if isinstance(loaded, sx.Spectratope):
            raise InputError(Parameter("fix"), " applies to a function, but the model is a body")
        loaded = loaded.fix_features(_parse_fixed_values(fix, loaded))
    loaded.export(output)


def load_function(path: Path) -> sx.SpectrahedralFunction:
    """Return the function of a model file, or the support function of its body."""
    model = sx.load(path)
    return model.function if isinstance(model, sx.Spectratope) else model


def get_feature_names(function: sx.SpectrahedralFunction) -> list[str]:
    return list(function.feature_names or (f"x{i + 1}" for i in range(function.n_features)))


def describe_function(function: sx.SpectrahedralFunction) -> dict[str, object]:
    """Return the fields of `--json` that describe the structure."""
    names = ("size", "block_size", "n_terms", "smooth", "cone", "curvature", "log")
    return {name: getattr(function, name) for name in names}


def _parse_fixed_values(
    items: list[str] | None, function: sx.SpectrahedralFunction
) -> dict[Hashable, object]:
    """Return the values of NAME=VALUE pairs, by feature name, or by index if there are none."""
    names = get_feature_names(function)
    fixed: dict[Hashable, object] = {}
    for item in split_list(items):
        name, _, text = map(str.strip, item.rpartition("="))
        index = find_column(name, names) if name else None
        # A table without a header has the names 1, 2, …, which an index would be mistaken for.
        key = names[index] if function.feature_names and index is not None else index
        if key in fixed:
            raise InputError(Parameter("fix"), f" names {quote_name(name)} more than once")
        try:
            fixed[key] = text if index in function.categorical else float(text if name else "")
        except ValueError:
            raise InputError(
                Parameter("fix", item), " is invalid; use NAME=NUMBER, with a decimal point"
            ) from None
    return fixed


def _count_digits(function: sx.SpectrahedralFunction, feature: int) -> int:
    """Return enough significant digits for a narrow range, such as that of a timestamp."""
    lower, upper = (float(bounds[feature]) for bounds in function.bounds)
    ratio = max(abs(lower), abs(upper)) / (upper - lower or 1)
    return min(5 + len(f"{ratio:.0f}"), 17)
