"""Refusal of work that exceeds the available memory."""

import contextlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import psutil

from spectraplex.core.exceptions import InputError, MessagePart

# Querying the system takes longer than a fit of this size.
_NEGLIGIBLE_BYTES = 50e6
_CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")


class _CgroupFiles(NamedTuple):
    """The names in one version of the cgroup memory controller."""

    directory: str
    limit: str
    usage: str
    reclaimable: tuple[str, ...]  # keys of memory.stat for the page cache, memory maps included


# By the controller's name in /proc/self/cgroup: version 2, then version 1.
_CGROUP_FILES = {
    "": _CgroupFiles("", "memory.max", "memory.current", ("active_file", "inactive_file")),
    "memory": _CgroupFiles(
        "memory",
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        ("total_active_file", "total_inactive_file"),
    ),
}


def get_available_memory() -> float:
    """Return the bytes that this process can still allocate."""
    bounds = [psutil.virtual_memory().available, *_read_cgroup_headroom()]
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        limit, _ = process.rlimit(psutil.RLIMIT_AS)
        if limit != psutil.RLIM_INFINITY:
            bounds.append(limit - process.memory_info().vms)
    return max(min(bounds), 0)


def check_memory(required_bytes: float, description: str, *hint: MessagePart) -> None:
    """Raise InputError if the work in `description` exceeds the available memory."""
    if required_bytes > _NEGLIGIBLE_BYTES and required_bytes > (
        available := get_available_memory()
    ):
        raise InputError(
            description,
            f" needs about {required_bytes / 1e9:.3g} GB of memory, and {available / 1e9:.3g} GB "
            "is available; ",
            *hint,
        )


def _read_cgroup_headroom() -> Iterator[int]:
    """Yield the limit minus the unreclaimable usage, for this process's cgroup and its ancestors.

    psutil reports the whole machine, of which a container or a batch job may use only a part.
    """
    if not _CGROUP_MEMBERSHIP.exists():
        return
    for line in _CGROUP_MEMBERSHIP.read_text().splitlines():
        _, controllers, name = line.split(":", 2)
        group = PurePosixPath(name.lstrip("/"))
        for controller in _CGROUP_FILES.keys() & controllers.split(","):
            files = _CGROUP_FILES[controller]
            for ancestor in (group, *group.parents):
                directory = _CGROUP_ROOT / files.directory / ancestor
                # A container mounts only its own subtree, and "max" means no limit.
                with contextlib.suppress(OSError, ValueError):
                    limit = int((directory / files.limit).read_text())
                    yield limit - _read_unreclaimable_bytes(directory, files)


def _read_unreclaimable_bytes(directory: Path, files: _CgroupFiles) -> int:
    statistics = dict(map(str.split, (directory / "memory.stat").read_text().splitlines()))
    reclaimable = sum(int(statistics.get(key, 0)) for key in files.reclaimable)
    return int((directory / files.usage).read_text()) - reclaimable
