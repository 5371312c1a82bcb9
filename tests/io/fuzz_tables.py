"""Feed the table reader damaged files, and report whatever raises anything but our own errors.

It is too slow for CI. From the repository's root:

    python tests/io/fuzz_tables.py SECONDS SEED [MORE SAMPLE FILES]
"""

import contextlib
import io
import random
import sys
import tempfile
import time
import traceback
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
from test_table import EQUIVALENT_FILES

from spectraplex.cli.tables import ColumnRoles, read_fit_input
from spectraplex.core.exceptions import InputError
from spectraplex.io.options import ReadOptions
from spectraplex.io.table import read_table
from spectraplex.io.table_output import OutputTable

FRAGMENTS = [
    *(letter.encode() for letter in ",;\t| \n\r\"'#.-+eEdD0159xy=\0\x0b\x1b\x85\u2028\ufeff−é１²"),
    *(b"\xff\xfe", b"\xef\xbb\xbf", b"\x81", b"\r\n", b'""', b"1e999", b"1e308", b"-1e308", b"NA"),
    *(b"1,234", b"1.234", b"Total", b"mean", b"x,y\n", b"9" * 400, b"," * 50, b"\n" * 400),
]


def generate_samples():
    yield from (
        text.encode() if isinstance(text, str) else text for text in EQUIVALENT_FILES.values()
    )
    frame = pd.DataFrame({"id": range(12), "x": np.arange(12) / 7, "y": np.arange(12) ** 2})
    frame = frame.assign(day=pd.Timestamp("2020-01-02"), note="a", flag=True, lag=pd.Timedelta(1))
    for _ in range(5):
        yield frame.to_csv().encode()
        yield frame.assign(nested=[[1]] * 12, raw=b"\xff").to_parquet(compression=None)
        frame.to_excel(book := io.BytesIO())
        yield book.getvalue()


def mutate_bytes(content, rng):
    if zipfile.is_zipfile(io.BytesIO(content)) and rng.random() < 0.8:
        with zipfile.ZipFile(io.BytesIO(content)) as old:
            with zipfile.ZipFile(packed := io.BytesIO(), "w") as new:
                chosen = rng.choice(old.namelist() + 8 * ["xl/worksheets/sheet1.xml"])
                for name in old.namelist():
                    part = old.read(name)
                    new.writestr(name, mutate_bytes(part, rng) if name == chosen else part)
            return packed.getvalue()
    content = bytearray(content)
    in_place = content.startswith((b"PAR1", b"<")) and rng.random() < 0.8
    for _ in range(rng.choice([1, 1, 2, 3, 8])):
        start, other = (rng.randrange(len(content) + 1) for _ in range(2))
        piece = rng.choice(
            [rng.choice(FRAGMENTS)] * 3 + [rng.randbytes(1), content[other:][:30], b""]
        )
        length = len(piece) if in_place else rng.choice([0, 0, 1, 1, 2, 9, 99])
        content[start : start + length] = piece
    return bytes(content)


def read_and_write(path, rng):
    reading = ReadOptions(
        decimal=rng.choice([None, None, None, ".", ","]),
        encoding=rng.choice([None] * 12 + ["latin-1", "utf-16", "utf-7"]),
        no_header=rng.random() < 0.1,
        drop_missing=rng.random() < 0.5,
    )
    table = read_table(str(path), ["x", "y", "drag"], reading)
    target = rng.choice(table.names) if rng.random() < 0.3 else table.names[-1]
    with contextlib.suppress(ExpectedError), classify_errors():
        data = read_fit_input(str(path), ColumnRoles(target, []), reading)
        assert np.isfinite(data.frame.to_numpy()).all()
        assert len(data.frame) == data.row_count > 0
    table.get_text(0)
    output = path.with_suffix(rng.choice([".csv", ".csv", ".tsv", ".txt", ".parquet", ".xlsx"]))
    OutputTable(table, {}, {"prediction": np.zeros(len(table))}).write(output)


class ExpectedError(Exception):
    pass


@contextlib.contextmanager
def classify_errors():
    """A library's ValueError that we only passed on, or prefixed, is not a clear error."""
    try:
        yield
    except ValueError as error:
        first = error
        while first.__cause__ is not None:
            first = first.__cause__
        if isinstance(first, InputError):
            raise ExpectedError from error
        raise


def main(seconds, seed, *paths):
    warnings.simplefilter("error", RuntimeWarning)
    rng, faults, count = random.Random(seed), set(), 0
    groups = [
        list(generate_samples()),
        *([[Path(path).read_bytes() for path in paths]] if paths else []),
    ]
    directory, end = Path(tempfile.mkdtemp(prefix="fuzz-")), time.monotonic() + float(seconds)
    print(f"the file being read, and those that fail, are in {directory}", flush=True)
    while time.monotonic() < end:
        count += 1
        (directory / "current").write_bytes(mutate_bytes(rng.choice(rng.choice(groups)), rng))
        try:
            with contextlib.redirect_stderr(io.StringIO()), classify_errors():
                read_and_write(directory / "current", rng)
        except ExpectedError:
            pass
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # a panic in Rust is no Exception
            frames = traceback.extract_tb((error.__cause__ or error).__traceback__)
            own_frames = [frame for frame in frames if "spectraplex" in Path(frame.filename).parts]
            fault = (
                f"{type(error).__name__} in {own_frames[-1].name if own_frames else 'the checks'}"
            )
            if fault not in faults:
                faults.add(fault)
                (directory / "current").rename(directory / str(count))
                print(f"{count}: {fault}: {str(error)[:200]!r}", flush=True)
    print(f"{count} files, {len(faults)} kinds of fault")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
