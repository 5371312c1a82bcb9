"""`spectraplex samples`."""

import io
from pathlib import Path

from spectraplex.cli.messages import print_lines
from spectraplex.core.exceptions import InputError
from spectraplex.core.formatting import quote_name
from spectraplex.io.atomic import write_atomically


def run_samples(directory: Path = Path(), /) -> None:
    """Write small simulated data files to try the other commands on.

    Args:
        directory: The output directory. No file is replaced.
    """
    files = _create_files()
    directory.mkdir(parents=True, exist_ok=True)
    for name, (content, _) in files.items():
        if (directory / name).exists() and (directory / name).read_bytes() != content:
            raise InputError(
                f"{quote_name(directory / name)} exists already; name another directory"
            )
    for name, (content, _) in files.items():
        with write_atomically(directory / name) as temporary:
            temporary.write_bytes(content)
    print_lines([(name, f"spectraplex {command}") for name, (_, command) in files.items()])


def _create_files() -> dict[str, tuple[bytes, str]]:
    """Return the content of each file, and a command that reads it."""
    import numpy as np

    from spectraplex.cli import simulated

    rng = np.random.default_rng(0)
    state = np.array([1, 0, 0, 0, 0, 0, 0, 1j]) / np.sqrt(2)
    Z, y, _ = simulated.make_measurements(rng, row_count=200, size=12, rank=2)
    archive = io.BytesIO()
    vector = io.BytesIO()
    np.savez(archive, X=Z, y=y)
    np.save(vector, state)
    tables = (
        simulated.make_drag_table(rng, 400),
        simulated.make_support_table(rng, 300),
        simulated.make_counts_table(rng, state, shots=1000),
    )
    drag, support, counts = (t.to_csv(index=False, float_format="%.6g").encode() for t in tables)
    return {
        "drag.csv": (drag, "fit drag.csv --target drag --log --output drag.json"),
        "support.csv": (support, "body support.csv --target support --output body.json"),
        "measurements.npz": (archive.getvalue(), "recover measurements.npz --output matrix.npy"),
        "counts.csv": (counts, "tomography counts.csv"),
        "state.npy": (vector.getvalue(), "tomography counts.csv --reference state.npy"),
    }
