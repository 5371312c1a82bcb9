"""Writing the model file that docs/model-file.md specifies. loading.py reads it."""

import contextlib
import hashlib
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from spectraplex.convex.definition import FunctionDefinition, LinearFeature
from spectraplex.convex.intervals import IntervalCalibration
from spectraplex.convex.model.evaluation import NumericFunction
from spectraplex.core.exceptions import InputError
from spectraplex.core.formatting import quote_name
from spectraplex.io.atomic import StrPath, is_stream, write_text

FORMAT = "spectraplex"
# Raise this only when an older reader would misread a file, and keep reading every older version.
VERSION = 2
# About ten million coefficients, a thousand times what a large fit has.
MAX_FILE_BYTES = 256_000_000

# The start of a model file, without white space, and the bytes that are searched for it.
_HEADER = f'{{"format":"{FORMAT}"'.encode()
_HEADER_BYTES = 100

type ModelKind = Literal["function", "body"]
type JsonObject = dict[str, Any]


def save_model(function: NumericFunction, kind: ModelKind, path: StrPath) -> None:
    """Write the function, or the body whose support function it is, with one key on each line."""
    check_model_output(path)
    header = {"format": FORMAT, "version": get_version(function), "kind": kind}
    entries = header | create_record(function) | {"checksum": compute_checksum(function, kind)}
    if calibration := function.calibration:
        # Older readers ignore this key, so it has a checksum of its own.
        checksum = compute_calibration_checksum(calibration)
        entries["calibration"] = (_convert_fields(calibration) or {}) | {"checksum": checksum}
    lines = (f'  "{key}": {json.dumps(value)}' for key, value in entries.items())
    text = "{\n" + ",\n".join(lines) + "\n}\n"
    if len(text) > MAX_FILE_BYTES:
        raise InputError(
            f"the model file would take {len(text) / 1e6:.0f} MB, and the limit is "
            f"{MAX_FILE_BYTES / 1e6:.0f} MB; fit fewer terms or smaller blocks"
        )
    write_text(path, text)


def check_model_output(path: StrPath) -> None:
    """Raise InputError if `path` is a regular file that is neither empty nor a model file."""
    path = Path(path)
    if is_stream(path) or not path.is_file():
        return
    with path.open("rb") as file:
        if has_model_header(file.read(_HEADER_BYTES)):
            return
    # Another program may have reordered the keys, or changed the encoding.
    with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
        is_small = path.stat().st_size <= MAX_FILE_BYTES
        if is_small and json.loads(path.read_bytes())["format"] == FORMAT:
            return
    raise InputError(
        f"{quote_name(path)} exists and is not a spectraplex model file, so a model does not "
        "replace it; choose another name, or delete the file"
    )


def has_model_header(content: bytes | bytearray) -> bool:
    """Return whether `content` starts as `save_model` starts a file, or is a prefix of that."""
    header = re.sub(rb"\s|^\xef\xbb\xbf", b"", content[:_HEADER_BYTES])
    return header.startswith(_HEADER) or (
        len(content) < _HEADER_BYTES and _HEADER.startswith(header)
    )


def get_version(function: FunctionDefinition) -> int:
    """Return the lowest format version that holds the function."""
    return 2 if function.quadratic_term or function.basis or function.linear else 1


def create_record(function: FunctionDefinition) -> JsonObject:
    """Return all that defines the function, as lists, numbers and strings."""
    record = {
        "feature_names": function.feature_names,
        "target_name": function.target_name,
        "curvature": function.curvature,
        "log_x": function.log_x,
        "log_y": function.log_y,
        "temperatures": function.temperatures.tolist(),
        "blocks": function.blocks.tolist(),
        "domain": _convert_fields(function.polytope),
    }
    if get_version(function) == 1:
        return record
    return record | {
        "quadratic": _convert_fields(function.quadratic_term),
        "basis": _convert_fields(function.basis),
        "linear": [_convert_fields(feature) for feature in function.linear],
        "multiplicative": function.multiplicative,
    }


def compute_checksum(function: FunctionDefinition, kind: ModelKind) -> str:
    """Return a digest of the values, not of their spelling, so that a file may be reformatted."""
    words = [kind, function.curvature, function.target_name or "", *(function.feature_names or ())]
    arrays: list[ArrayLike] = [[function.log_x, function.log_y], function.blocks.shape]
    arrays += [function.temperatures, function.blocks, *(function.polytope or ())]
    if get_version(function) > 1:
        arrays += [*(function.quadratic_term or ()), *(function.basis or ())]
        for feature in function.linear:
            if isinstance(feature, LinearFeature):
                arrays += feature
            else:
                words += feature.levels
                arrays += [feature.index, feature.offsets]
        arrays.append([function.multiplicative])
    return _compute_digest(words, arrays)


def compute_calibration_checksum(calibration: IntervalCalibration) -> str:
    return _compute_digest([], calibration)


def _compute_digest(words: Iterable[str], arrays: Iterable[ArrayLike]) -> str:
    digest = hashlib.sha256("".join(f"{word}\0" for word in words).encode(errors="surrogatepass"))
    for array in arrays:
        # Adding zero turns -0 into 0, as many JSON writers do.
        digest.update(np.add(array, 0.0).astype("<f8").tobytes())
    return digest.hexdigest()


def _convert_fields(record: NamedTuple | None) -> JsonObject | None:
    """Return the fields of a named tuple, with arrays as lists."""
    if record is None:
        return None
    return {
        key: value.tolist() if isinstance(value, np.ndarray) else value
        for key, value in record._asdict().items()
    }
