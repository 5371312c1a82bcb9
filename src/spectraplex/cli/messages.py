"""Command output: results on standard output, and everything else on standard error."""

import dataclasses
import json
import math
from collections.abc import Mapping, Sequence

from spectraplex.core.formatting import escape_control_characters


def print_note(message: str) -> None:
    from spectraplex.core.progress import print_stderr  # It imports NumPy.

    print_stderr(f"spectraplex: {escape_control_characters(' '.join(message.splitlines()))}")


def print_lines(lines: Sequence[tuple[str, str]]) -> None:
    """Print labels and values in two columns. A value may have several lines."""
    lines = [(escape_control_characters(label), value) for label, value in lines]
    width = max(len(label) for label, _ in lines)
    for label, value in lines:
        for line in value.split("\n"):
            print(f"{label:<{width}}  {escape_control_characters(line)}")
            label = ""


def print_json(record: Mapping[str, object]) -> None:
    print(json.dumps(_convert_to_json(record), indent=2, allow_nan=False))


def _convert_to_json(value: object) -> object:
    """Return lists, dictionaries, strings and numbers. Infinity and NaN become null."""
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif hasattr(value, "_asdict"):
        value = value._asdict()
    elif hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, complex):
        value = [value.real, value.imag]
    if isinstance(value, Mapping):
        return {key: _convert_to_json(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_convert_to_json(entry) for entry in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
