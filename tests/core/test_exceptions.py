import copy
import pickle
import warnings

import pytest

from spectraplex.core.exceptions import (
    InputError,
    InputTypeError,
    Location,
    Message,
    Parameter,
    ShapeWarning,
    emit_warning,
)

LOCATION = Location("X", (17, 2), "0", "drag")
REASON = Message(Parameter("log", True), " requires positive values; set ", Parameter("log", "x"))


def get_fields(error):
    return error.parameter, error.value, error.row, error.column


@pytest.mark.parametrize(
    ("part", "text", "fields"),
    [
        (Parameter("tol"), "tol", ("tol", None, None, None)),
        (Parameter("tol", -1), "tol=-1", ("tol", -1, None, None)),
        (Parameter("cone", "l\np"), r'cone="l\np"', ("cone", "l\np", None, None)),
        (LOCATION, 'column "drag" is 0 in row 17', ("X", "0", 17, "drag")),
        (Location("X", (0, 0), "0"), "column 0 of X is 0 in row 0", ("X", "0", 0, 0)),
        (Location("y", (3,), "0"), "y is 0 in row 3", ("y", "0", 3, None)),
        (Location("A", (3, 1, 2), "0"), "A[3, 1, 2] is 0", ("A", "0", 3, None)),
        (Location("w", (), "0"), "w is 0", ("w", "0", None, None)),
        ("text", "text", (None, None, None, None)),
    ],
)
def test_text_and_fields_follow_from_the_first_structured_part(part, text, fields):
    error = InputError("invalid: ", part)
    assert str(error) == f"invalid: {text}"
    assert get_fields(error) == fields


def test_nested_messages_keep_their_parameters():
    def format_option(part):
        return f"--{part.name}" if isinstance(part, Parameter) else str(part)

    rendered = InputError(LOCATION, ", and ", REASON).message.render(format_option)
    assert rendered == 'column "drag" is 0 in row 17, and --log requires positive values; set --log'


def test_offset_rows_changes_only_the_row():
    error = InputTypeError(Location("X", (1, 0), '"in row 5"', "in row 7"), "; see row 1")
    offset = error.offset_rows(100)
    assert type(offset) is InputTypeError
    assert str(offset) == 'column "in row 7" is "in row 5" in row 101; see row 1'
    assert (offset.row, error.row) == (101, 1)


@pytest.mark.parametrize("error_type", [InputError, InputTypeError])
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda error: pickle.loads(pickle.dumps(error))])
def test_copies_keep_their_fields_and_parts(error_type, clone):
    error = error_type(LOCATION, ", and ", REASON, Parameter("tol"))
    copied = clone(error)
    assert (type(copied), str(copied)) == (error_type, str(error))
    assert get_fields(copied) == ("X", "0", 17, "drag")
    assert copied.message.parts == error.message.parts
    assert copied.offset_rows(3).row == 20


def test_warnings_keep_their_parts_and_name_the_caller():
    with warnings.catch_warnings(record=True, action="always") as caught:
        emit_warning(ShapeWarning, "use ", Parameter("curvature", "concave"))
    (warning,) = caught
    assert (warning.category, warning.filename) == (ShapeWarning, __file__)
    assert warning.message.args[0].parts == ("use ", Parameter("curvature", "concave"))
