"""Errors and warnings whose messages keep their parameters and locations as fields.

A message is a sequence of parts: plain text, `Parameter`s and `Location`s. The command line formats
each `Parameter` as an option, and a back end offsets each `Location` by its partition's first row.
Neither edits text.
"""

import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from types import EllipsisType
from typing import Self

from spectraplex.core.formatting import quote_name

_PACKAGE_DIRECTORY = f"{Path(__file__).parent.parent}{os.sep}"


@dataclass(frozen=True)
class Parameter:
    """A parameter in a message: `name`, or `name=value` if a value is given."""

    name: str
    value: object | EllipsisType = ...

    def __str__(self) -> str:
        if self.value is ...:
            return self.name
        value = quote_name(self.value) if isinstance(self.value, str) else self.value
        return f"{self.name}={value}"


@dataclass(frozen=True)
class Location:
    """An invalid element of an input array, such as `column "drag" is 0 in row 17`.

    Attributes:
        parameter: The name of the array.
        index: The element's zero-based index. Its first item is the row.
        value: The element, formatted.
        column_name: The label of its column, if there is one.
    """

    parameter: str
    index: tuple[int, ...]
    value: str
    column_name: str | None = None

    def __str__(self) -> str:
        if len(self.index) not in (1, 2):
            subscript = f"[{', '.join(map(str, self.index))}]" if self.index else ""
            return f"{self.parameter}{subscript} is {self.value}"
        subject = self.parameter
        if self.column_name is not None:
            subject = f"column {quote_name(self.column_name)}"
        elif len(self.index) == 2:
            subject = f"column {self.index[1]} of {self.parameter}"
        return f"{subject} is {self.value} in row {self.index[0]}"


type MessagePart = str | Parameter | Location


class Message(str):
    """The text of an error or warning, which keeps the parts that it was joined from."""

    parts: tuple[MessagePart, ...]

    def __new__(cls, *parts: MessagePart) -> Self:
        message = super().__new__(cls, "".join(map(str, parts)))
        nested = (part.parts if isinstance(part, Message) else (part,) for part in parts)
        message.parts = tuple(part for group in nested for part in group)
        return message

    def render(self, format_part: Callable[[MessagePart], str]) -> str:
        """Return the text with each part formatted by `format_part`."""
        return "".join(map(format_part, self.parts))


class StructuredError(Exception):
    """An error whose fields come from the first `Location` or `Parameter` of its message.

    Attributes:
        parameter: The name of the invalid parameter or array.
        value: Its invalid value.
        row: The zero-based row of the invalid element.
        column: The label of its column, or else the zero-based index.

    Each is None where it does not apply.
    """

    def __init__(self, *parts: MessagePart) -> None:
        self.message = Message(*parts)
        super().__init__(self.message)
        self.parameter: str | None = None
        self.value: object = None
        self.row: int | None = None
        self.column: str | int | None = None
        match next((part for part in self.message.parts if not isinstance(part, str)), None):
            case Parameter(name, value):
                self.parameter = name
                self.value = None if value is ... else value
            case Location(parameter, index, value, column_name):
                self.parameter = parameter
                self.value = value
                self.row = index[0] if index else None
                self.column = column_name or (index[1] if len(index) == 2 else None)

    def offset_rows(self, first_row: int) -> Self:
        """Return this error for rows that start at `first_row` of the whole input."""
        return type(self)(
            *(
                replace(part, index=(part.index[0] + first_row, *part.index[1:]))
                if isinstance(part, Location) and part.index
                else part
                for part in self.message.parts
            )
        )


class InputError(StructuredError, ValueError):
    """An input or parameter has an invalid value."""


class InputTypeError(StructuredError, TypeError):
    """An input or parameter has an unsupported type."""


class ShapeWarning(UserWarning):
    """The data do not have the requested curvature."""


class IdentifiabilityWarning(UserWarning):
    """Clearly different matrices fit the measurements equally well."""


class OutlierWarning(UserWarning):
    """Some rows are gross outliers."""


def emit_warning(category: type[Warning], *parts: MessagePart) -> None:
    """Issue a warning with a structured message, attributed to the caller of this package."""
    warnings.warn(category(Message(*parts)), skip_file_prefixes=(_PACKAGE_DIRECTORY,))


def warn_not_converged(*parts: MessagePart) -> None:
    """Issue scikit-learn's `ConvergenceWarning`, which is slow to import."""
    from sklearn.exceptions import ConvergenceWarning

    emit_warning(ConvergenceWarning, *parts)
