"""Users' frames and dictionaries as columns, whose errors locate the invalid cell."""

import functools
import itertools
import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from numbers import Integral, Real
from typing import Any

import numpy as np

from spectraplex.core.exceptions import (
    InputError,
    InputTypeError,
    Location,
    MessagePart,
    Parameter,
    emit_warning,
)
from spectraplex.core.formatting import find_column, format_names, normalize_name, quote_name
from spectraplex.core.labels import get_column_names, get_row_labels
from spectraplex.psd.tomography.experiment import check_problem_size

type Layouts = Mapping[tuple[str, ...], Sequence[str]]

TEXT_COLUMNS = ("preparation", "basis", "outcome", "projector", "pauli")
# The required columns of each layout, and its optional ones.
STATE_LAYOUTS: Layouts = {
    ("basis", "outcome", "count"): ("exposure", "background"),
    ("projector", "count"): ("exposure", "background"),
    ("pauli", "expectation"): ("shots",),
}
PROCESS_LAYOUTS: Layouts = {("preparation", "basis", "outcome", "count"): ()}
# What pandas and Polars name a saved row index.
_INDEX_NAMES = ("", "unnamed: 0")
_BINARY = re.compile(r"(?:0b)?([01]+)(\.0*)?")
_HEXADECIMAL = re.compile(r"0x[0-9a-f]+")


@dataclass(frozen=True)
class InputColumn:
    """The cells of one column.

    Attributes:
        locate: Describes a cell in a message, from its index and its formatted value.
        repeats: The number of consecutive rows that each cell stands for, if that is not 1.
    """

    cells: Sequence[object]
    locate: Callable[[int, str], MessagePart]
    repeats: Sequence[int] | None = None

    def create_error(self, index: int | np.integer, *hint: MessagePart) -> InputError:
        cell = self.cells[int(index)]
        text = f"{cell:g}" if isinstance(cell, float) else str(cell)
        value = quote_name(cell) if isinstance(cell, str) else text.replace("nan", "missing")
        return InputError(self.locate(int(index), value), "; ", *hint)

    def parse_numbers(self) -> np.ndarray:
        """Return finite floats. A missing cell is an error."""
        is_real = all(issubclass(kind, Real) for kind in set(map(type, self.cells)))
        cells = self.cells if is_real else map(_parse_number, self.cells)
        numbers = np.fromiter(cells, float, len(self.cells))
        if not np.isfinite(numbers).all():
            raise self.create_error(np.isfinite(numbers).argmin(), "enter a finite real number")
        return self._expand_rows(numbers)

    def parse_counts(self, *, strict: bool = False) -> np.ndarray:
        """Return floats that are >= 0, or > 0 if `strict`."""
        numbers = InputColumn(self.cells, self.locate).parse_numbers()
        if numbers.min() < 0 or (strict and numbers.min() == 0):
            hint = "it must be > 0" if strict else "it must be >= 0, with no background subtracted"
            raise self.create_error(numbers.argmin(), hint)
        return self._expand_rows(numbers)

    def parse_words(self, alphabet: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the distinct words as sorted rows of digits, and each row's index among them."""
        words = {cell: "".join(str(cell).split()).upper() for cell in dict.fromkeys(self.cells)}
        length = len(next(iter(words.values())))
        letters = alphabet.upper()
        for cell, word in words.items():
            if not word or word.strip(letters) or not isinstance(cell, str):
                hint = f"use text with the letters {', '.join(alphabet[:-1])} and {alphabet[-1]}"
            elif len(word) != length:
                hint = f"use one letter per qubit, of which the first row has {length}"
            else:
                continue
            raise self.create_error(next(i for i, c in enumerate(self.cells) if c is cell), hint)
        check_problem_size(length, 0)
        indices = {word: index for index, word in enumerate(sorted(set(words.values())))}
        codes = "".join(indices).translate(dict(zip(letters.encode(), itertools.count())))
        digits = np.frombuffer(codes.encode(), np.uint8).reshape(-1, length).astype(np.intp)
        return digits, self._encode_cells(lambda cell: indices[words[cell]])

    def parse_outcomes(self, qubit_count: int) -> np.ndarray:
        """Return each bit string or hexadecimal key as an integer."""
        outcomes = self._encode_cells(lambda cell: _parse_outcome(cell, qubit_count))
        if outcomes.min() < 0:
            hint = f"use one 0 or 1 per letter of the basis, such as {1:0{qubit_count}b}"
            raise self.create_error(outcomes.argmin(), hint)
        return outcomes

    def _encode_cells(self, encode_cell: Callable[[object], int]) -> np.ndarray:
        codes = map(functools.cache(encode_cell), self.cells)
        return self._expand_rows(np.fromiter(codes, np.intp, len(self.cells)))

    def _expand_rows(self, values: np.ndarray) -> np.ndarray:
        return values if self.repeats is None else values.repeat(self.repeats)


def read_columns(counts: object, layouts: Layouts, **extras: object) -> dict[str, InputColumn]:
    """Return the columns of one of `layouts`, by name.

    Each of `extras` that is not None supplies a column: as a number, one number for each row of a
    frame or key of a dictionary, a dictionary with the same keys, or a column name.
    """
    extras = {name: value for name, value in extras.items() if value is not None}
    if isinstance(counts, Mapping):
        columns = _read_mapping(counts, layouts)
    elif hasattr(counts, "columns"):
        columns = _read_frame(counts, layouts, extras)
    else:
        raise InputTypeError(
            Parameter("counts"),
            f" is a {type(counts).__name__}; pass a DataFrame, a dictionary such as "
            '{"XZ": {"01": 480, "10": 520}, …}, or an array together with ',
            Parameter("operators"),
        )
    if not all(len(column.cells) for column in columns.values()):
        raise InputError("there are no measurements; pass at least one row")
    for name, value in extras.items():
        if name not in columns:
            columns[name] = _read_extra(name, value, counts, next(iter(columns.values())))
    return columns


def _read_frame(
    frame: Any, layouts: Layouts, extras: Mapping[str, object]
) -> dict[str, InputColumn]:
    names = get_column_names(frame) or ()
    present = set(map(normalize_name, names))
    layout = max(layouts, key=lambda required: len(present.intersection(required)) / len(required))
    if not present.intersection(layout):
        expected = "; or ".join(map(format_names, layouts))
        raise InputError(f"the columns are {format_names(names)}; expected {expected}")
    if "preparation" in present.difference(layout):
        raise InputError('the column "preparation" describes a process; use fit_process')
    sources = {name: name for name in layout}
    sources |= {name: name for name in layouts[layout] if name in present and name not in extras}
    sources |= {name: value for name, value in extras.items() if isinstance(value, str)}
    indices = {name: find_column(source, names) for name, source in sources.items()}

    row_labels = get_row_labels(frame)
    is_pandas = row_labels is not None

    def get_row_number(row: int) -> int:
        label = row if row_labels is None else row_labels[row]
        return int(label) if isinstance(label, Integral) else row

    def read_column(index: int) -> InputColumn:
        cells = np.asarray(frame.iloc[:, index] if is_pandas else frame[names[index]]).tolist()
        return InputColumn(
            cells,
            lambda row, value: Location("counts", (get_row_number(row),), value, names[index]),
        )

    for index, name in enumerate(names):
        if index in indices.values() or normalize_name(name) in _INDEX_NAMES:
            continue
        cells = read_column(index).cells
        if any(isinstance(c, timedelta) or math.isfinite(_parse_number(c)) for c in cells):
            hint: list[MessagePart] = []
            if "exposure" in layouts[layout]:
                hint = ["; if it is the integration time, set ", Parameter("exposure", name)]
            emit_warning(UserWarning, f"the numeric column {quote_name(name)} is not used", *hint)
    return {name: read_column(index) for name, index in indices.items()}


def _read_mapping(counts: Mapping, layouts: Layouts) -> dict[str, InputColumn]:
    keys = list(counts)
    # Qiskit's BitArray converts itself to a dictionary.
    values = [v.get_counts() if hasattr(v, "get_counts") else v for v in counts.values()]
    is_nested = [isinstance(value, Mapping) for value in values]

    def read_keys(cells: Sequence[object], noun: str, repeats: list[int] | None) -> InputColumn:
        return InputColumn(cells, lambda _, value: f"{noun} is {value}", repeats)

    if not any(is_nested) and layouts is not PROCESS_LAYOUTS:
        numbers = InputColumn(values, lambda i, v: f"the value of {quote_name(keys[i])} is {v}")
        if layouts is STATE_LAYOUTS and not _has_polarization_letters(keys):
            return {"pauli": read_keys(keys, "a key", None), "expectation": numbers}
        return {"projector": read_keys(keys, "a key", None), "count": numbers}
    if not all(is_nested):
        raise InputTypeError(
            f"the value of {quote_name(keys[is_nested.index(False)])} is not a dictionary; pass "
            'the counts of each setting, such as {"01": 480, "10": 520}'
        )
    repeats = list(map(len, values))
    outcomes = list(itertools.chain.from_iterable(values))

    def get_key(row: int) -> str:
        return quote_name(keys[np.searchsorted(np.cumsum(repeats), row, side="right")])

    columns = {
        "basis": read_keys(keys, "a basis", repeats),
        "outcome": InputColumn(outcomes, lambda i, v: f"an outcome of basis {get_key(i)} is {v}"),
        "count": InputColumn(
            list(itertools.chain.from_iterable(value.values() for value in values)),
            lambda i, v: f"the count of {quote_name(outcomes[i])} in basis {get_key(i)} is {v}",
        ),
    }
    is_pair = [isinstance(key, tuple) and len(key) == 2 for key in keys]
    if layouts is not PROCESS_LAYOUTS:
        if any(is_pair):
            raise columns["basis"].create_error(
                is_pair.index(True), "for a process, use fit_process"
            )
        return columns
    if not all(is_pair):
        hint = 'use a preparation and a basis, such as ("0+", "XZ")'
        raise read_keys(keys, "a key", None).create_error(is_pair.index(False), hint)
    return columns | {
        "preparation": read_keys([key[0] for key in keys], "a preparation", repeats),
        "basis": read_keys([key[1] for key in keys], "a basis", repeats),
    }


def _read_extra(name: str, value: Any, counts: object, first: InputColumn) -> InputColumn:
    """Return an exposure or background that has one cell for each cell of `first`."""
    # A Series is matched to a dictionary by its labels.
    if isinstance(value, Mapping) or (isinstance(counts, Mapping) and hasattr(value, "iloc")):
        keys = first.cells if first.repeats is None else list(counts)  # type: ignore[call-overload]
        cells = [value.get(key, math.nan) for key in keys]
        return InputColumn(
            cells, lambda i, v: f"the {name} of {quote_name(keys[i])} is {v}", first.repeats
        )
    array = np.ma.filled(np.ma.asarray(value, object), math.nan)
    if isinstance(value, str) or array.shape not in ((), (len(first.cells),)):
        raise InputError(
            Parameter(name),
            f" must be one number or {len(first.cells):,} numbers, a dictionary with the keys of "
            "the counts, or the name of a column of a table",
        )
    return InputColumn(
        np.broadcast_to(array, len(first.cells)).tolist(),
        lambda row, text: Location(name, (row,) * array.ndim, text),
        first.repeats,
    )


def _has_polarization_letters(keys: Collection[object]) -> bool:
    return not set("HVDARL").isdisjoint("".join(map(str, keys)).upper())


def _parse_outcome(cell: object, qubit_count: int) -> int:
    """Return the outcome, or -1. A cell that was read as a number has lost its leading zeros."""
    text = "".join(str(cell).split()).lower()
    if _HEXADECIMAL.fullmatch(text):
        return int(text, 16) if int(text, 16) < 2**qubit_count else -1
    digits = _BINARY.fullmatch(text)
    return int(digits[1], 2) if digits and len(digits[1]) <= qubit_count else -1


def _parse_number(cell: Any) -> float:
    try:
        # Simulators return complex expectation values. complex() converts a masked value to 0.
        number = math.nan if cell is np.ma.masked else complex(cell)
    except TypeError, ValueError:
        return math.nan
    return number.real if abs(number.imag) <= 1e-9 else math.nan
