"""Atomic writes: an output is either complete or unchanged."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from spectraplex.core.exceptions import InputError
from spectraplex.core.formatting import quote_name

type StrPath = str | os.PathLike[str]


@contextlib.contextmanager
def write_atomically(path: StrPath) -> Iterator[Path]:
    """Yield a temporary path with the suffix of `path`, which replaces `path` on success.

    A symbolic link is followed, and a replaced file keeps its permissions. A stream (see
    `is_stream`) cannot be replaced, so the complete content is appended to it.
    """
    path = Path(path)
    with _wrap_os_errors(path):
        if is_stream(path):
            with tempfile.TemporaryDirectory(prefix="spectraplex-") as directory:
                temporary = Path(directory, path.name)
                yield temporary
                descriptor = _find_descriptor(path)
                destination = path if descriptor is None else os.dup(descriptor)
                with open(temporary, "rb") as source, open(destination, "ab") as stream:
                    shutil.copyfileobj(source, stream)
            return
        with _create_temporary_file(path) as temporary:
            yield temporary
            # Without fsync, a crash could leave the new name on data that never reached the disk.
            with open(temporary, "rb+") as file:
                os.fsync(file.fileno())
            os.replace(temporary, os.path.realpath(path))


def write_text(path: StrPath, text: str) -> None:
    """Write UTF-8 text atomically, without translating its line endings."""
    with write_atomically(path) as temporary:
        temporary.write_text(text, encoding="utf-8", newline="")


def check_outputs(outputs: Iterable[StrPath | None], inputs: Iterable[StrPath | None] = ()) -> None:
    """Raise if an output is not writable, or is also an input or another output."""
    reserved = [(Path(path), "an input") for path in inputs if path is not None]
    for path in (Path(path) for path in outputs if path is not None):
        with _wrap_os_errors(path):
            if is_stream(path):
                continue
            for other, role in reserved:
                if _is_same_file(path, other):
                    raise InputError(
                        f"the output {quote_name(path)} is also {role}; choose another name for it"
                    )
            with _create_temporary_file(path):
                reserved.append((path, "another output"))


def is_stream(path: StrPath) -> bool:
    """Return whether `path` is a device, a pipe or an open descriptor such as /dev/stdout."""
    path = Path(path)
    return path.is_char_device() or path.is_fifo() or _find_descriptor(path) is not None


def _find_descriptor(path: Path) -> int | None:
    """Return the file descriptor that `path` names through /dev/fd, if any."""
    while path.exists():
        if os.path.realpath(path.parent) == os.path.realpath("/dev/fd"):
            return int(path.name)
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None


@contextlib.contextmanager
def _create_temporary_file(path: Path) -> Iterator[Path]:
    """Yield a hidden file beside `path`, since a rename is atomic only within one file system.

    `tempfile` would restrict its permissions to the owner, and the output would inherit them.
    """
    target = Path(os.path.realpath(path))
    if target.is_dir():
        raise IsADirectoryError("it is a directory; name a file")
    if not target.parent.is_dir():
        raise FileNotFoundError("its directory does not exist; create the directory first")
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError("it is read-only; choose another name")
    temporary = target.with_name(f".spectraplex-{os.urandom(8).hex()}{path.suffix}")
    try:
        temporary.touch(exist_ok=False)
        if target.exists():
            shutil.copymode(target, temporary)
        yield temporary
    finally:
        temporary.unlink(missing_ok=True)


def _is_same_file(path: Path, other: Path) -> bool:
    if path.exists() and other.exists():
        return path.samefile(other)
    return os.path.realpath(path) == os.path.realpath(other)


@contextlib.contextmanager
def _wrap_os_errors(path: Path) -> Iterator[None]:
    """Make an OSError name `path` instead of the temporary file."""
    try:
        yield
    except OSError as error:
        raise type(error)(f"cannot write {quote_name(path)}: {error.strerror or error}") from error
