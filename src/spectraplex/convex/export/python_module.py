"""Writing a function as a Python module that needs only NumPy."""

import ast
import inspect
import json
import textwrap
from collections.abc import Mapping
from functools import cache

from spectraplex.convex import array_api, definition, gradient
from spectraplex.convex.export import (
    constraints,
    cvxpy_atoms,
    cvxpy_form,
    cvxpy_inputs,
    inputs,
    runtime,
)

# In older releases, lambda_max fails with a current SciPy.
MIN_CVXPY_VERSION = "1.6"

_EMBEDDED_MODULES = (
    array_api,
    definition,
    gradient,
    inputs,
    constraints,
    cvxpy_atoms,
    cvxpy_inputs,
    cvxpy_form,
    runtime,
)
# The functions here stand in for those that the embedded modules import from spectraplex.core.
_HEADER = (
    f'''"""A function fitted by spectraplex. It needs only NumPy and Python 3.10 or later.

    predict(X), gradient(X)    X has shape (n, d) or (d,), with the columns of `feature_names`
    to_cvxpy(x), domain(x)     these need CVXPY {MIN_CVXPY_VERSION} or later
    in_logs()                  an object with the same methods, for a fit in logarithms

`predict` follows the array API standard, so JAX and PyTorch can differentiate it.
"""

from __future__ import annotations

import itertools
import json
import math
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, cached_property, partial
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
'''
    + '''

def InputError(*parts):
    return ValueError("".join(parts))


def Parameter(name, value):
    return f"{name}={value!r}"


def Location(array_name, index, value, column_name):
    return f"column {column_name or index[1]!r} of {array_name} is {value} in row {index[0]}"


def quote_name(name):
    return repr(name)


def format_names(names):
    return ", ".join(map(repr, names[:12])) + ", ..." * (len(names) > 12)


def find_label_indices(labels, names):
    """Return the index in `labels` of each name, or None if default labels match by position."""
    labels = [str(label) for label in labels]
    if names is None or labels == list(names):
        return None
    if labels == [str(i) for i in range(len(labels))] and not set(names) <= set(labels):
        return None
    if list(names) == [str(i) for i in range(len(names))] and not any(map(str.isdecimal, labels)):
        return None
    for name in names:
        if labels.count(name) != 1:
            raise ValueError(f"X needs one column {name!r}, and has {format_names(labels)}")
    return [labels.index(name) for name in names]
'''
)
_FOOTER = """
feature_names = model.feature_names
target_name = model.target_name
predict = model.predict
gradient = model.gradient
in_logs = model.in_logs
to_cvxpy = model.to_cvxpy
domain = model.domain
"""
# Leaves 12 of a line's 100 columns for the indent, the quotes and a few escapes.
_LINE_LENGTH = 88


def format_module(record: Mapping[str, object]) -> str:
    """Return the source of a module for the entries of a model file."""
    # As string literals of JSON, names cannot become code and large models compile quickly.
    text = json.dumps(record)
    lines = (text[start : start + _LINE_LENGTH] for start in range(0, len(text), _LINE_LENGTH))
    literals = textwrap.indent("\n".join(map(repr, lines)), "    ")
    return f"{_HEADER}{_read_definitions()}\nmodel = Model(json.loads(\n{literals}\n)){_FOOTER}"


@cache
def _read_definitions() -> str:
    """Return the source of the embedded modules, each from after its imports."""
    parts = []
    for source in map(inspect.getsource, _EMBEDDED_MODULES):
        imports = [n for n in ast.parse(source).body if isinstance(n, ast.Import | ast.ImportFrom)]
        parts.append("".join(source.splitlines(keepends=True)[imports[-1].end_lineno :]).strip())
    return "".join(f"\n\n{part}\n" for part in parts) + "\n"
