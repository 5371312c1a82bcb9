"""NumPy's .npy and .npz files, without pickle."""

import contextlib
import math
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np

from spectraplex.core.exceptions import InputError
from spectraplex.core.formatting import (
    escape_control_characters,
    format_names,
    normalize_name,
    quote_name,
)
from spectraplex.core.memory import check_memory
from spectraplex.io.atomic import write_atomically

_CORRUPTION_ERRORS = (
    EOFError,
    RuntimeError,
    SyntaxError,
    TypeError,
    tokenize.TokenError,
    zipfile.BadZipFile,
    zlib.error,
)


def read_npy(path: Path) -> np.ndarray:
    with _wrap_read_errors(path), open(path, "rb") as file:
        return _read_array(file)


def read_npz(path: Path, names: tuple[str, ...]) -> dict[str, np.ndarray]:
    """Return the named arrays of an archive, ignoring letter case."""
    with _wrap_read_errors(path), zipfile.ZipFile(path) as archive:
        stored_names = [member.removesuffix(".npy") for member in archive.namelist()]
        members = {normalize_name(name): name for name in stored_names} | {
            name: name for name in stored_names
        }
        arrays = {}
        for name in names:
            member = members.get(name) or members.get(normalize_name(name))
            if member is None:
                raise InputError(
                    f"it has no array {quote_name(name)}, only "
                    f"{format_names(stored_names) or 'nothing'}; save one "
                    f"with numpy.savez(path, {escape_control_characters(name)}=...)"
                )
            with archive.open(archive.namelist()[stored_names.index(member)]) as file:
                arrays[name] = _read_array(file)
        return arrays


def write_npy(path: Path, array: np.ndarray) -> None:
    with write_atomically(path) as temporary, open(temporary, "wb") as file:
        np.save(file, array, allow_pickle=False)


def _read_array(file: IO[bytes]) -> np.ndarray:
    npy = np.lib.format
    try:
        version = npy.read_magic(file)
        read_header = npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0
        shape, _, dtype = read_header(file)
    except ValueError as error:
        raise EOFError(error) from None
    if dtype.hasobject:
        raise InputError(
            "it contains pickled Python objects, which could run code; save an array of numbers"
        )
    check_memory(
        dtype.itemsize * math.prod(shape), f"an array of shape {shape}", "keep fewer measurements"
    )
    file.seek(0)
    try:
        return npy.read_array(file, allow_pickle=False)
    except ValueError as error:
        raise EOFError(error) from None


@contextlib.contextmanager
def _wrap_read_errors(path: Path) -> Iterator[None]:
    source = escape_control_characters(str(path))
    try:
        yield
    except OSError as error:
        reason = error.strerror or error
        raise InputError(f"{source}: it cannot be read ({reason}); check the path") from None
    except _CORRUPTION_ERRORS as error:
        raise InputError(
            f"{source}: it is truncated, damaged or not a NumPy file ({error}); write it again "
            "with numpy.save or numpy.savez"
        ) from None
    except ValueError as error:
        raise InputError(f"{source}: {error}") from None
