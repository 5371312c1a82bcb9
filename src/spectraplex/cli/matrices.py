"""Printing and writing a recovered matrix."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from spectraplex.core.exceptions import InputError
from spectraplex.core.formatting import quote_name
from spectraplex.io.atomic import write_atomically
from spectraplex.io.npy import write_npy

_MAX_PRINTED_EIGENVALUES = 8


def check_matrix_suffix(path: Path | None) -> None:
    if path is not None and path.suffix.lower() not in (".npy", ".csv", ""):
        raise InputError(f'cannot write a matrix as {quote_name(path)}; use ".npy" or ".csv"')


def write_matrix(path: Path, matrix: np.ndarray, labels: Sequence[str] | None) -> None:
    """Write a NumPy file, or a CSV file with `labels` as its header and first column."""
    if path.suffix.lower() != ".csv":
        write_npy(path, matrix)
        return
    import pandas as pd

    from spectraplex.io.header import escape_formula

    names = None if labels is None else list(map(escape_formula, labels))
    with write_atomically(path) as temporary:
        pd.DataFrame(matrix, names, names).to_csv(temporary, header=bool(names), index=bool(names))


def format_spectrum(eigenvalues: np.ndarray) -> tuple[str, str]:
    text = "  ".join(f"{value:.4g}" for value in eigenvalues[:_MAX_PRINTED_EIGENVALUES])
    omitted_count = len(eigenvalues) - _MAX_PRINTED_EIGENVALUES
    return "spectrum", (
        f"{text}  and {omitted_count} more" if omitted_count > 0 else text
    ) or "zero"
