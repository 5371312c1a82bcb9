"""Reading a model file, and diagnosing one that cannot be read."""

import json
import os
from typing import Any

import numpy as np

from spectraplex.convex.definition import (
    CategoricalFeature,
    LinearFeature,
    ParameterBasis,
    Polytope,
    QuadraticTerm,
)
from spectraplex.convex.intervals import IntervalCalibration
from spectraplex.convex.model import serialization
from spectraplex.convex.model.function import SpectrahedralFunction
from spectraplex.convex.model.serialization import FORMAT, VERSION, JsonObject, ModelKind
from spectraplex.convex.model.spectratope import Spectratope
from spectraplex.convex.model.validation import Log
from spectraplex.core.exceptions import InputError
from spectraplex.core.formatting import quote_name
from spectraplex.core.memory import check_memory
from spectraplex.io.atomic import StrPath

# A number takes about 20 bytes as text, and 160 as bytes, text, a float, a list and arrays.
_MEMORY_PER_FILE_BYTE = 8
_READ_BYTES = 1 << 20
_NOT_A_MODEL = "is not a spectraplex model file; pass one that `save` or the command line wrote"
_HINT = "restore it from a copy, or fit again"
_LOG_SETTINGS: dict[tuple[bool, bool], Log] = {
    (False, False): False,
    (True, False): "x",
    (False, True): "y",
    (True, True): True,
}


def load(path: StrPath) -> SpectrahedralFunction | Spectratope:
    """Read the function or body that `save` wrote. Nothing in the file is executed.

    Args:
        path: A model file of any release.

    Returns:
        A `SpectrahedralFunction`, or a `Spectratope` if a body was saved.

    Raises:
        ValueError: If the file is truncated, edited, not a model, too large or of a newer release.

    Example:
        >>> import tempfile
        >>> import spectraplex as sx
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     sx.SpectrahedralFunction.from_matrices([[[2]]]).save(f"{directory}/f.json")
        ...     sx.load(f"{directory}/f.json")([3])
        6.0
    """
    name = quote_name(os.fspath(path))
    entries = _parse_json(_read_file(path, name), name)
    version = entries.get("version")
    if type(version) is int and version > VERSION:
        raise InputError(
            f"{name} comes from a newer spectraplex: its format version is {version}, and this "
            f"release reads up to {VERSION}; upgrade spectraplex"
        )
    try:
        return _create_model(entries)
    except KeyError as error:
        cause = f"{quote_name(error.args[0])} is missing"
    except (TypeError, ValueError) as error:
        cause = str(error)
    raise InputError(f"{name} has been edited or damaged: {cause:.300}; {_HINT}")


def _read_file(path: StrPath, name: str) -> bytearray:
    limit = serialization.MAX_FILE_BYTES
    content = bytearray()
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        if size <= limit:
            check_memory(_MEMORY_PER_FILE_BYTE * size, f"loading {name}", "use a smaller model")
        # A pipe reports no size.
        while max(size, len(content)) <= limit:
            if not (chunk := file.read(_READ_BYTES)):
                return content
            content += chunk
    raise InputError(
        f"{name} is larger than {limit / 1e6:.0f} MB, the limit for a model file; check that it is "
        "the right file"
    )


def _parse_json(content: bytearray, name: str) -> JsonObject:
    try:
        entries = json.loads(content)
    except (ValueError, RecursionError) as error:
        if not serialization.has_model_header(content):
            raise InputError(f"{name} {_NOT_A_MODEL}") from None
        at_end = isinstance(error, json.JSONDecodeError) and not error.doc[error.pos :].strip()
        if at_end or not content.rstrip().endswith(b"}"):
            cause = f"is truncated: it ends after {len(content)} bytes, before the model does"
        else:
            cause = f"has been edited or damaged, and is no longer JSON ({error})"
        raise InputError(f"{name} {cause}; {_HINT}") from None
    if not isinstance(entries, dict) or entries.get("format") != FORMAT:
        raise InputError(f"{name} {_NOT_A_MODEL}")
    return entries


def _create_model(entries: JsonObject) -> SpectrahedralFunction | Spectratope:
    if _get_choice(entries, "version", *range(1, VERSION + 1)) == 1:
        entries |= {"quadratic": None, "basis": None, "linear": [], "multiplicative": False}
    kind: ModelKind = _get_choice(entries, "kind", "function", "body")
    log_x = _get_choice(entries, "log_x", False, True)
    log_y = _get_choice(entries, "log_y", False, True)
    if not isinstance(entries["linear"], list):
        raise ValueError('"linear" is not a list')
    function = SpectrahedralFunction(
        _get_numbers(entries, "blocks"),
        curvature=entries["curvature"],
        temperatures=_get_numbers(entries, "temperatures"),
        log=_LOG_SETTINGS[log_x, log_y],
        feature_names=entries["feature_names"],
        target_name=entries["target_name"],
        domain=_get_record(entries, "domain", Polytope),
        quadratic=_get_record(entries, "quadratic", QuadraticTerm),
        basis=_get_record(entries, "basis", ParameterBasis),
        linear=[_create_linear_feature(item) for item in entries["linear"]],
        multiplicative=_get_choice(entries, "multiplicative", False, True),
        calibration=_get_record(
            {"calibration": None} | entries, "calibration", IntervalCalibration
        ),
    )
    if function.calibration:
        expected = serialization.compute_calibration_checksum(function.calibration)
        if entries["calibration"]["checksum"] not in (None, expected):
            raise ValueError("its calibration does not match its checksum")
    if entries["checksum"] not in (None, serialization.compute_checksum(function, kind)):
        raise ValueError("its values do not match its checksum")
    return Spectratope(function) if kind == "body" else function


def _get_choice[Choice](entries: JsonObject, key: str, *choices: Choice) -> Choice:
    value = entries[key]
    if type(value) is not type(choices[0]) or value not in choices:
        raise ValueError(f'"{key}" is not {" or ".join(map(json.dumps, choices))}')
    return value


def _get_numbers(entries: JsonObject, key: str) -> np.ndarray:
    try:
        # Without the dtype, one long string would make every cell as long.
        return np.array(entries[key], dtype=float)
    except TypeError, ValueError, OverflowError:
        raise ValueError(f'"{key}" is not a regular array of numbers') from None


def _get_record(entries: JsonObject, key: str, record_type: Any) -> Any:
    """Return the named tuple that the object at `key` holds, or None for null."""
    if (fields := entries[key]) is None:
        return None
    if not isinstance(fields, dict):
        raise ValueError(f'"{key}" is neither an object nor null')
    return record_type._make(
        fields[name] if name in ("index", "indices", "levels") else _get_numbers(fields, name)
        for name in record_type._fields
    )


def _create_linear_feature(fields: object) -> LinearFeature | CategoricalFeature:
    if not isinstance(fields, dict):
        raise ValueError('an item of "linear" is not an object')
    record_type = CategoricalFeature if "levels" in fields else LinearFeature
    return _get_record({"linear": fields}, "linear", record_type)
