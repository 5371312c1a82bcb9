"""Options that several commands share."""

import csv
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal

import cyclopts

from spectraplex.core.exceptions import InputError
from spectraplex.io.options import ReadOptions

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

MODEL_GROUP = cyclopts.Group("Model", sort_key=1)
_SOLVER_GROUP = cyclopts.Group("Solver", sort_key=2)
_TABLE_GROUP = cyclopts.Group("Table", sort_key=3)


def _parse_integer(_: type, tokens: Sequence[cyclopts.Token]) -> int:
    """Cyclopts would round 4.5 to 4."""
    try:
        return int(tokens[0].value)
    except ValueError:
        raise ValueError("Use an integer.") from None


def _parse_integer_or_auto(hint: type, tokens: Sequence[cyclopts.Token]) -> int | str:
    return "auto" if tokens[0].value.lower() == "auto" else _parse_integer(hint, tokens)


OptionalInt = Annotated[int | None, cyclopts.Parameter(converter=_parse_integer)]
IntOrAuto = Annotated[
    int | str | None, cyclopts.Parameter(converter=_parse_integer_or_auto, metavar="N|auto")
]
OptionalFlag = Annotated[bool | None, cyclopts.Parameter(negative_bool="no-", negative=None)]
NameList = Annotated[list[str] | None, cyclopts.Parameter(metavar="A,B")]
TableOptions = Annotated[ReadOptions, cyclopts.Parameter(name="*", group=_TABLE_GROUP)]
DEFAULT_READ_OPTIONS = ReadOptions()


@cyclopts.Parameter(name="*", group=_SOLVER_GROUP)
@dataclass(frozen=True, kw_only=True)
class StoppingArguments:
    tol: float | None = None
    "The relative tolerance of the stopping rule."
    max_iter: OptionalInt = None
    "The maximum number of iterations."
    verbose: OptionalFlag = None
    "Print every progress update, or none. By default, a terminal shows one status line."


@cyclopts.Parameter(name="*", group=_SOLVER_GROUP)
@dataclass(frozen=True, kw_only=True)
class SolverArguments(StoppingArguments):
    n_jobs: OptionalInt = None
    "The number of threads. By default, one per core."
    device: Literal["cpu", "cuda"] | None = None
    "The device that processes the rows; cpu by default."
    random_state: OptionalInt = None
    "The seed; 0 by default."


def get_explicit_options(*groups: DataclassInstance | None) -> dict[str, Any]:
    """Return the options that are set, so that the library's defaults apply otherwise."""
    items = (item for group in groups if group is not None for item in asdict(group).items())
    return {name: value for name, value in items if value is not None}


def split_list(lists: Sequence[str] | None) -> list[str]:
    """Return the items of comma-separated lists. An item with a comma is in double quotes."""
    try:
        records = list(csv.reader(lists or (), skipinitialspace=True))
    except csv.Error:
        raise InputError("a name with a line break must be in double quotes") from None
    return [item.strip() for record in records for item in record if item.strip()]
