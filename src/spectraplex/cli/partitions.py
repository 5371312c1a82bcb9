"""Reading many files as one Dask frame, under the same rules as a single file."""

import bisect
import functools
import glob
import itertools
import os
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from spectraplex.cli import tables
from spectraplex.cli.tables import ColumnRoles, FitInput
from spectraplex.core.exceptions import InputError
from spectraplex.core.formatting import escape_control_characters
from spectraplex.core.optional import import_optional
from spectraplex.io.cells import CellTable
from spectraplex.io.options import ReadOptions
from spectraplex.io.parquet import (
    ParquetPartition,
    concatenate_partitions,
    is_parquet_file,
    list_partitions,
)
from spectraplex.io.table import STANDARD_INPUT, read_table

type FilePartition = str | ParquetPartition


def list_files(pattern: str) -> list[str]:
    """Return the files of a directory or a glob pattern, or else `[pattern]`.

    As in PyArrow, files and directories whose names start with "_" or "." are ignored.
    """
    if os.path.isdir(pattern):
        matches = glob.glob(os.path.join(glob.escape(pattern), "**"), recursive=True)
    elif os.path.exists(pattern) or glob.escape(pattern) == pattern:
        return [pattern]
    else:
        matches = glob.glob(pattern, recursive=True)
    root = _get_root_directory(pattern)
    paths = [
        path
        for path in filter(os.path.isfile, matches)
        if not any(name.startswith(("_", ".")) for name in Path(os.path.relpath(path, root)).parts)
    ]
    if not paths:
        raise InputError(f"{escape_control_characters(pattern)}: no file matches; check the path")
    return sorted(paths)


def read_partitioned_input(pattern: str, roles: ColumnRoles, options: ReadOptions) -> FitInput:
    """Validate every partition, and return a lazy frame. The first ones determine the features."""
    if pattern == STANDARD_INPUT:
        raise InputError("a cluster cannot read standard input; save the table as a file")
    dask = import_optional("dask", "dask")
    # A worker has its own working directory.
    paths = list(map(os.path.abspath, list_files(pattern)))
    partitions: Sequence[FilePartition] = paths
    if all(map(is_parquet_file, paths)):
        partitions = row_groups = list_partitions(
            paths, os.path.abspath(_get_root_directory(pattern))
        )
        # In the second partition a counter may restart, or an empty column be filled.
        head = concatenate_partitions(row_groups[:2], escape_control_characters(pattern))
        roles = tables.resolve_roles(head, roles)
    else:
        roles = tables.resolve_roles(read_table(paths[0], roles.names, options), roles)

    first_frame = _read_frame(partitions[0], roles, options)
    tables.warn_target_multiples(first_frame, roles)
    tasks = [dask.delayed(_count_rows)(part, roles, options) for part in partitions]
    row_counts, dropped_counts = zip(*dask.compute(*tasks), strict=True)
    offsets = [0, *itertools.accumulate(row_counts)]

    @functools.lru_cache(maxsize=1)
    def read_rows(index: int) -> CellTable:
        table = _read_partition(partitions[index], roles, options)
        return tables.read_frame(table, roles, options)[1]

    def locate_row(row: int) -> tuple[CellTable, int]:
        index = bisect.bisect(offsets, row) - 1
        return read_rows(index), row - offsets[index]

    frame = import_optional("dask.dataframe", "dask").from_map(
        _read_frame, partitions, args=[roles, options], meta=first_frame[:0]
    )
    dropped_count = tables.report_dropped_rows(sum(dropped_counts))
    return FitInput(frame, roles, offsets[-1], dropped_count, locate_row)


def _get_root_directory(pattern: str) -> Path:
    """Return the directory itself, or the part of a pattern before its first wildcard."""
    if os.path.isdir(pattern):
        return Path(pattern)
    parts = Path(pattern).parent.parts
    return Path(*itertools.takewhile(lambda name: glob.escape(name) == name, parts))


def _read_partition(part: FilePartition, roles: ColumnRoles, options: ReadOptions) -> CellTable:
    if isinstance(part, ParquetPartition):
        return part.read(roles.names)
    return read_table(part, roles.names, options)


def _read_frame(part: FilePartition, roles: ColumnRoles, options: ReadOptions) -> pd.DataFrame:
    return tables.read_frame(_read_partition(part, roles, options), roles, options)[0]


def _count_rows(part: FilePartition, roles: ColumnRoles, options: ReadOptions) -> tuple[int, int]:
    """Return the counts of remaining and of dropped rows."""
    table = _read_partition(part, roles, options)
    row_count = len(tables.read_frame(table, roles, options)[0])
    return row_count, len(table) - row_count
