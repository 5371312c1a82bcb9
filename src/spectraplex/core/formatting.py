"""Lookup and formatting of users' column names."""

import difflib
import unicodedata
from collections.abc import Sequence

# Longer lists are truncated in messages.
_MAX_LISTED_NAMES = 12


def escape_control_characters(text: str) -> str:
    """Return `text` with line breaks and terminal control codes escaped."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def quote_name(name: object) -> str:
    return f'"{escape_control_characters(str(name))}"'


def format_names(names: Sequence[object]) -> str:
    """Return quoted names for a message, truncated if there are many."""
    more = f" and {len(names) - _MAX_LISTED_NAMES} more" if len(names) > _MAX_LISTED_NAMES else ""
    return ", ".join(map(quote_name, names[:_MAX_LISTED_NAMES])) + more


def normalize_name(name: str) -> str:
    """Return `name` with its case, whitespace and Unicode form normalised."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def find_column(name: str, columns: Sequence[str]) -> int:
    """Return the index of the exact match for `name`, or else of the normalised match."""
    matches = [i for i, column in enumerate(columns) if column == name] or [
        i for i, column in enumerate(columns) if normalize_name(column) == normalize_name(name)
    ]
    if len(matches) > 1:
        raise ValueError(
            f"{len(matches)} columns are named {quote_name(name)}; give each its own name"
        )
    if not matches:
        raise ValueError(f"there is no column {quote_name(name)}; {suggest_name(name, columns)}")
    return matches[0]


def suggest_name(name: str, choices: Sequence[str]) -> str:
    """Return the hint for a name that is not in `choices`."""
    spellings = {normalize_name(choice): choice for choice in choices}
    nearest = difflib.get_close_matches(normalize_name(name), spellings, n=1)
    if nearest:
        return f"did you mean {quote_name(spellings[nearest[0]])}?"
    return f"choose from {format_names(choices)}"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
