import copy
import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from qiskit.primitives import BitArray

from benchmarks.baselines.tomography import simulate_pauli_counts
from spectraplex.tomography import fit_state

COUNTS, _ = simulate_pauli_counts(3, shots=20)
FRAME = pd.DataFrame(
    [(basis, *cell) for basis, row in COUNTS.items() for cell in row.items()],
    columns=["basis", "outcome", "count"],
)
ONE_QUBIT = {"X": {"0": 5}, "Y": {"0": 3, "1": 2}, "Z": {"1": 3, "0": 3}}
FORMATS = {
    "frame": lambda: FRAME,
    "polars": lambda: pl.from_pandas(FRAME),
    "integers": lambda: pd.read_csv(io.StringIO(FRAME.to_csv())),
    "floats": lambda: FRAME.astype({"outcome": float, "count": "float32"}),
    "stripped": lambda: FRAME.assign(outcome=FRAME.outcome.astype(int).astype(str)),
    "letter case": lambda: FRAME.assign(basis=FRAME.basis.str.lower()).rename(columns=str.title),
    "shuffled": lambda: FRAME.sample(frac=1, random_state=0).iloc[:, ::-1],
    "two runs": lambda: pd.concat([FRAME.assign(count=1), FRAME.assign(count=FRAME["count"] - 1)]),
    "registers": lambda: {
        basis: {f"{bits[0]} {bits[1:]}": n for bits, n in row.items()}
        for basis, row in COUNTS.items()
    },
    "hexadecimal": lambda: {
        basis: {hex(int(bits, 2)): n for bits, n in row.items()} for basis, row in COUNTS.items()
    },
    "bit arrays": lambda: {basis: BitArray.from_counts(row, 3) for basis, row in COUNTS.items()},
    "pyarrow": lambda: pa.Table.from_pandas(FRAME),
    "zeros": lambda: {b: {f"{o:03b}": 0 for o in range(8)} | row for b, row in COUNTS.items()},
}


@pytest.mark.parametrize("input_format", FORMATS)
def test_every_input_format_gives_the_same_state(input_format):
    np.testing.assert_array_equal(
        fit_state(FORMATS[input_format]()).matrix, fit_state(COUNTS).matrix
    )


def test_input_is_not_modified():
    counts, readout = copy.deepcopy(ONE_QUBIT), np.array([[[0.9, 0.2], [0.1, 0.8]]])
    readout.flags.writeable = False
    fit_state(counts, readout=readout)
    assert counts == ONE_QUBIT


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ({}, "no measurements"),
        ({"X": {}}, "no measurements"),
        ({"XQ": {"00": 1}}, 'basis is "XQ"; use text with the letters X, Y and Z'),
        ({"XZ": {"00": 1}, "X": {"0": 1}}, 'basis is "X"; use one letter per qubit'),
        ({"XZ": {"02": 1}}, 'outcome of basis "XZ" is "02"'),
        ({"XZ": {"0x4": 1}}, 'is "0x4"'),
        ({("0", "X"): {"0": 1}}, "fit_process"),
        (FRAME.assign(preparation="000"), "fit_process"),
        ({"II": 1}, "other than the identity"),
        ({"XZ": {3: 1}}, "is 3; use one 0 or 1"),
        ({"XZ": {"00 00": 1}}, 'is "00 00"'),
        ({"X": {"0": -2}}, 'count of "0" in basis "X" is -2'),
        ({"X": {"0": np.nan}}, "finite"),
        ({"X": {"0": "many"}}, '"many"'),
        ({"X": {"0": 0}}, "every count is zero"),
        ({"HV": 0}, "every count is zero"),
        ({"HV": 3, "HX": 4}, "H, V, D, A, R and L"),
        ({"XZ": 480}, "between -1 and 1"),
        ({"X" * 13: {"0": 1}}, "limit is 12"),
        ({"H" * 400: 1}, "limit is 12"),
        (FRAME.rename(columns={"count": "counts"}), 'did you mean "counts"'),
        (FRAME.assign(basis=FRAME.basis.where(FRAME.index != 7)), '"basis" is missing in row 7'),
        (
            FRAME.assign(outcome=FRAME.outcome.where(FRAME.index != 9)),
            '"outcome" is missing in row 9',
        ),
        (pd.DataFrame({"pauli": ["X"], "expectation": 0.5, "shots": 0}), 'column "shots" is 0'),
    ],
)
def test_invalid_counts(counts, message):
    with pytest.raises(ValueError, match=message):
        fit_state(counts)


@pytest.mark.parametrize("counts", [np.ones((3, 2)), "counts.csv", {"X": {"0": 1}, "Z": [1, 2]}])
def test_unsupported_types(counts):
    with pytest.raises(TypeError, match="dictionary"):
        fit_state(counts)


@pytest.mark.parametrize(
    ("counts", "readout", "message"),
    [
        (ONE_QUBIT, [np.eye(2)] * 2, "one 2 × 2 assignment matrix per qubit"),
        (ONE_QUBIT, [[[0.9, 0.1], [0.2, 0.8]]], "transpose"),
        (ONE_QUBIT, [[[0.5, 0.5], [0.5, 0.5]]], "singular"),
        ({"H": 1}, [np.eye(2)], "no outcome bits"),
    ],
)
def test_invalid_readout(counts, readout, message):
    with pytest.raises(ValueError, match=message):
        fit_state(counts, readout=readout)


def test_state_beyond_available_memory_is_refused(monkeypatch):
    monkeypatch.setattr("spectraplex.core.memory.get_available_memory", lambda: 1e9)
    with pytest.raises(ValueError, match=r"12 qubits.* GB.*fewer qubits"):
        fit_state({"X" * 12: {"0": 1}})


@pytest.mark.parametrize("missing", [None, np.nan, pd.NA, np.ma.masked, ""])
def test_missing_count_is_refused(missing):
    with pytest.raises(ValueError, match='count of "1" in basis "X"'):
        fit_state(ONE_QUBIT | {"X": {"0": 5, "1": missing}})


@pytest.mark.parametrize("time", [2.0, "2", pd.Timedelta(seconds=2)])
def test_unused_numeric_column_is_reported(time):
    with pytest.warns(UserWarning, match='column "time" is not used'):
        fit_state(FRAME.assign(time=time))
