"""Reading Parquet files, whole or by row group."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from spectraplex.core.exceptions import InputError
from spectraplex.core.formatting import escape_control_characters, normalize_name
from spectraplex.core.memory import check_memory
from spectraplex.io.cells import CellColumn, CellTable, check_column_count, prefix_errors

PARQUET_SIGNATURE = b"PAR1"
# An Arrow value, and two copies as float64.
_BYTES_PER_CELL = 24
# Consecutive row groups are read together up to this uncompressed size.
_PARTITION_BYTES = 1 << 27


@dataclass(frozen=True)
class ParquetPartition:
    """Consecutive row groups of a file.

    Attributes:
        first_row: The zero-based index of their first row in the file.
        keys: The values of the Hive partition columns, from directories named KEY=VALUE.
    """

    path: str
    row_groups: list[int]
    first_row: int
    keys: dict[str, object] = field(default_factory=dict)

    def read(self, names: Sequence[str] = ()) -> CellTable:
        source = escape_control_characters(self.path)
        with prefix_errors(source):
            return read_parquet(self.path, source, self, names)


def is_parquet_file(path: str) -> bool:
    with open(path, "rb") as file:
        return file.read(len(PARQUET_SIGNATURE)) == PARQUET_SIGNATURE


def list_partitions(paths: str | list[str], directory: str) -> list[ParquetPartition]:
    """Split a directory, or files in it, by row group. Partition columns are below `directory`."""
    import pyarrow.dataset

    partitions = []
    with prefix_errors(escape_control_characters(directory)), _wrap_arrow_errors():
        dataset = pyarrow.dataset.dataset(paths, partitioning="hive", partition_base_dir=directory)
    for fragment in dataset.get_fragments():
        with prefix_errors(escape_control_characters(fragment.path)), _wrap_arrow_errors():
            row_groups = [group for group in fragment.row_groups if group.num_rows]
        keys = pyarrow.dataset.get_partition_keys(fragment.partition_expression)
        first_row = 0
        byte_count = _PARTITION_BYTES
        for group in row_groups:
            byte_count += group.total_byte_size
            if byte_count > _PARTITION_BYTES:
                partitions.append(ParquetPartition(fragment.path, [], first_row, keys))
                byte_count = group.total_byte_size
            partitions[-1].row_groups.append(group.id)
            first_row += group.num_rows
    return partitions


def concatenate_partitions(partitions: Sequence[ParquetPartition], source: str) -> CellTable:
    """Return the rows of all partitions, numbered from 1. Columns are matched by name."""
    if not partitions:
        raise InputError(f"{source}: it has no Parquet file with rows")
    parts = []
    for partition in partitions:
        part = partition.read()
        parts.append(pa.table([column.cells for column in part.columns], part.names))
    try:
        table = pa.concat_tables(parts, promote_options="permissive")
    except pa.ArrowException as error:
        raise InputError(f"{source}: its files have incompatible columns ({error})") from None
    columns = [CellColumn(_normalize_strings(cells)) for cells in table.columns]
    names = table.column_names
    return CellTable(source, names, names, columns, 1 + np.arange(len(table)))


def read_parquet(
    file: str | pa.NativeFile,
    source: str,
    partition: ParquetPartition | None = None,
    names: Sequence[str] = (),
) -> CellTable:
    """Return all rows of a file, or those of `partition`. A named pandas index is a column.

    If `names` are given, other numeric columns are not read. Text columns may label totals.
    """
    import pyarrow.parquet

    with _wrap_arrow_errors(), pyarrow.parquet.ParquetFile(file) as reader:
        partition = partition or ParquetPartition("", list(range(reader.num_row_groups)), 0)
        row_count = sum(reader.metadata.row_group(i).num_rows for i in partition.row_groups)
        selected = [
            column.name
            for column in reader.schema_arrow
            if not names
            or normalize_name(column.name) in map(normalize_name, names)
            or not pa.types.is_primitive(column.type)
        ]
        check_column_count(len(selected))
        check_memory(
            _BYTES_PER_CELL * row_count * len(selected),
            f"reading {row_count:,} rows",
            "keep fewer rows or columns",
        )
        table = reader.read_row_groups(partition.row_groups, selected if names else None)
        table.validate(full=True)
        indices = partition.first_row + np.arange(row_count)
        extra_columns = {key: pa.repeat(value, row_count) for key, value in partition.keys.items()}
        # pandas stores a RangeIndex in the metadata only.
        for index in (reader.schema_arrow.pandas_metadata or {}).get("index_columns", ()):
            if isinstance(index, dict) and index["name"] is not None:
                extra_columns[str(index["name"])] = [index["start"] + index["step"] * indices]
        for name, cells in extra_columns.items():
            if name not in table.column_names:
                table = table.append_column(name, cells)
        columns = [CellColumn(_normalize_strings(cells)) for cells in table.columns]
    header = table.column_names
    return CellTable(source, list(map(str.strip, header)), header, columns, indices + 1)


def _normalize_strings(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Decode dictionaries, and convert every string type to `pa.string()` without nulls."""
    if pa.types.is_dictionary(cells.type):
        cells = cells.cast(cells.type.value_type)
    if cells.type in (pa.string(), pa.large_string(), pa.string_view()):
        return cells.cast(pa.string()).fill_null("")
    return cells


@contextlib.contextmanager
def _wrap_arrow_errors() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError, json.JSONDecodeError) as error:
        raise InputError(f"it is damaged or not Parquet ({error}); write it again") from None
