from pathlib import Path

import numpy as np
import pandas as pd
import pytest

# Higham's example (2002). The nearest correlation matrix has the entries 0.7607 and 0.1573.
INVALID = pd.DataFrame([[1, 1, 0], [1, 1, 1], [0, 1, 1]], list("abc"), list("abc"))


def test_workbook_is_repaired_with_its_labels(run):
    INVALID.loc[["c", "a", "b"]].to_excel("m.xlsx", startrow=2, sheet_name="risk")
    result = run("complete m.xlsx --output out.xlsx --json").json
    assert result["distance"] == pytest.approx(0.52779046)
    assert result["largest_changes"][0]["change"] == pytest.approx(-0.2393, abs=1e-4)
    repaired = pd.read_excel("out.xlsx", "risk", index_col=0, engine="openpyxl")
    assert list(repaired.index) == ["c", "a", "b"]
    assert repaired.loc["a"].tolist() == pytest.approx([1, 0.7607, 0.1573], abs=1e-4)
    assert "a, c: from 0 to 0.1573" in run("complete m.xlsx --output out.npy").out
    np.testing.assert_allclose(np.load("out.npy"), repaired.sort_index())


def test_missing_entry_is_filled_in(run):
    Path("m.csv").write_text(";a;b;c\na;1;;\nb;0,5;1;\nc;;0,4;1\n")
    assert run("complete m.csv --output out.csv --json").json["missing"] == 2
    completed = pd.read_csv("out.csv", sep=";", decimal=",", index_col=0)
    assert completed.loc["a", "c"] == pytest.approx(0.5 * 0.4)


@pytest.mark.parametrize(
    ("options", "expected"),
    [("--fixed mask.csv", 0.5**0.5), ("--upper 0.6 --lower -0.5", 0.6), ("--upper upper.npy", 0.7)],
)
def test_constraints(run, options, expected):
    INVALID.to_csv("m.csv")
    (INVALID == 0).iloc[[1, 0, 2], [1, 0, 2]].to_csv("mask.csv")
    np.save("upper.npy", np.where(np.eye(3), np.nan, 0.7))
    assert run(f"complete m.csv {options} --output out.npy").status == 0
    assert np.load("out.npy")[0, 1] == pytest.approx(expected, abs=1e-4)


def test_invalid_input(run):
    Path("m.csv").write_text(",a,b\na,1,0.5\nb,0.6,1\n")
    assert 'entry ["a", "b"] is 0.5' in run("complete m.csv").error_message
    assert "requires --max-rank" in run("complete m.csv --floor diagonal").error_message
    assert (
        "also an input"
        in run("complete m.csv --weights state.npy --output state.npy").error_message
    )
