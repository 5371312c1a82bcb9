"""The options of the table reader. This module imports no NumPy."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    sheet: str | None = None
    "A workbook's sheet, by name or number. By default, the one that has the named columns."
    separator: str | None = None
    "The cell separator of a text file: one character, tab or whitespace. By default, detected."
    skip_rows: int | None = None
    "The number of rows above the header. By default, the header is found by the column names."
    decimal: Literal[".", ","] | None = None
    "The decimal mark, for ambiguous cells such as 1,234."
    encoding: str | None = None
    "The encoding of a text file that is not UTF-8, UTF-16 or Windows-1252."
    no_header: bool = False
    "The table has no header; its columns are named 1, 2 and so on."
    hash_rows: Literal["data", "comments"] | None = None
    "How to read rows that start with # and otherwise look like data."
    drop_missing: bool = False
    "Drop the rows that have a missing value in a column in use."
    keep_totals: bool = False
    "Read rows that look like totals as data."
