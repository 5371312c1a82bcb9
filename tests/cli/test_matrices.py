from pathlib import Path

import numpy as np
import pandas as pd
import pytest


def test_a_table_and_an_archive_give_the_true_matrix(run):
    Z, truth = np.random.default_rng(0).standard_normal((40, 3)), np.diag([4.0, 1, 0])
    y = ((Z @ truth) * Z).sum(axis=1)
    pd.DataFrame(Z, columns=["=a", "b", "c"]).assign(y=y).to_csv("t.csv")
    np.savez("t.npz", X=Z[:, :, None] * Z[:, None], y=y)
    result = run("recover t.csv --target y --output matrix.csv --json").json
    assert result["eigenvalues"][:2] == pytest.approx([4, 1], abs=1e-4)
    written = pd.read_csv("matrix.csv", index_col=0)
    assert list(written.index) == list(written.columns) == ["'=a", "b", "c"]
    np.testing.assert_allclose(written, truth, atol=1e-4)
    assert "spectrum" in run("recover t.npz --output matrix.npy").out
    np.testing.assert_allclose(np.load("matrix.npy"), truth, atol=1e-4)


def test_complex_rows_need_their_convention(run):
    A, x = np.random.default_rng(0).standard_normal((30, 4)).view(complex), np.array([1, 1j])
    np.savez("t.npz", X=A, y=np.abs(A @ x) ** 2)
    assert "--sensing" in run("recover t.npz").error_message
    for option, signal in (("--sensing", x), ("--no-sensing", x.conj())):
        assert run(f"recover t.npz {option} --output matrix.npy").status == 0
        np.testing.assert_allclose(np.load("matrix.npy"), np.outer(signal, signal.conj()), 0, 1e-4)


def test_options_are_passed_to_the_estimator(run):
    result = run("recover measurements.npz --trace 3 --json").json
    assert sum(result["eigenvalues"]) == pytest.approx(3)
    assert (
        "--budget cannot be combined with --alpha"
        in run("recover t.npz --budget 1 --alpha 1").error_message
    )
    assert "--target" in run("recover drag.csv").error_message
    assert 'no array "z"' in run("recover measurements.npz --target z").error_message


def test_tomography_finds_the_simulated_fidelity(run):
    result = run("tomography counts.csv --reference state.npy --output rho.npy --json").json
    assert result["fidelity"] == pytest.approx(0.95 + 0.05 / 8, abs=0.01)
    assert np.load("rho.npy")[7, 0] == pytest.approx(0.475j, abs=0.02)


def test_counts_in_a_workbook(run):
    clean = run("tomography counts.csv --json").json["eigenvalues"]
    table = pd.read_csv("counts.csv")  # which strips the outcomes of their zeros
    table = table.assign(basis=table.basis.str.lower()).rename(columns=str.title).iloc[:, ::-1]
    table.to_excel("counts.xlsx", startrow=2)
    assert run("tomography counts.xlsx --json").json["eigenvalues"] == pytest.approx(clean)


@pytest.mark.parametrize(
    "text",
    [
        "projector,count\nH,500\nV,500\nd,1000\nA,0\nR,500\nL,500\n",
        "pauli;expectation\nX;1,0\nY;0\nZ;0\n",
    ],
)
def test_other_measurements(run, text):
    Path("t.csv").write_text(text)
    np.save("plus.npy", np.ones(2) / np.sqrt(2))
    assert run("tomography t.csv --reference plus.npy --json").json["fidelity"] > 0.99


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("Run 1\nbasis,outcome,count\nX,0,5\nQ,1,5\n", ["t.csv", "row 4", "Q"]),
        ("basis,outcome,count\nX,0,5\nX,1,-5\n", ["t.csv", "row 3", "-5"]),
        ("basis,outcomes,count\nX,0,5\n", ['did you mean "outcomes"']),
        ("basis,outcome,count\nX,0,5\nX,1,\n", ["t.csv", 'row 3, column "count" is empty']),
        ("a,b\n1,2\n", ['expected "basis"']),
    ],
)
def test_invalid_counts(run, text, parts):
    Path("t.csv").write_text(text)
    error_message = run("tomography t.csv --drop-missing").error_message
    assert all(part in error_message for part in parts), error_message


def test_unused_numeric_column_is_reported(run):
    pd.read_csv("counts.csv", dtype=str).assign(time="1,5", note="a").to_csv("t.csv", index=False)
    result = run("tomography t.csv")
    assert result.status == 0
    assert '"time"' in result.err
    assert '"note"' not in result.err


def test_loss_and_diagonal_floor(run):
    rng = np.random.default_rng(0)
    Z = rng.standard_normal((300, 6))
    noise = np.linspace(0.5, 1, 6)
    y = Z.sum(axis=1) ** 2 + Z**2 @ noise
    y[:5] *= 20
    np.savez("t.npz", X=Z, y=y)
    result = run(
        "recover t.npz --loss huber --floor diagonal --max-rank 1 --plot p.png --json"
    ).json
    assert result["floor"] == pytest.approx(noise, abs=0.01)


def test_qutrit_with_operators_exposure_and_background(run):
    rng = np.random.default_rng(0)
    kets = rng.standard_normal((30, 6)).view(complex)
    kets /= np.linalg.norm(kets, axis=1, keepdims=True)
    state = np.array([1, 1j, -1]) / np.sqrt(3)
    seconds = rng.uniform(1, 5, 30)
    counts = rng.poisson(1e4 * seconds * abs(kets.conj() @ state) ** 2 + 500)
    np.save("kets.npy", kets)
    np.save("qutrit.npy", state)
    pd.DataFrame({"count": counts, "Time": seconds}).to_csv("t.csv", sep=";", decimal=",")
    line = "tomography t.csv --operators kets.npy --reference qutrit.npy --background 500"
    assert "--exposure Time" in run(line).err
    result = run(f"{line} --exposure time --max-rank 1 --json").json
    assert (result["qubits"], result["dimension"]) == (None, 3)
    assert result["fidelity"] > 0.999
    assert result["rate"] == pytest.approx(1e4, rel=0.02)


def test_circular_convention_and_purity_interval(run):
    Path("t.csv").write_text("projector,count\nH,500\nV,500\nD,500\nA,500\nR,900\nL,100\n")
    result = run("tomography t.csv --output default.npy --interval --json").json
    assert result["purity_interval"][0] < 0.82 < result["purity_interval"][1]
    assert run("tomography t.csv --output other.npy --right-circular H+iV").status == 0
    assert np.load("default.npy")[1, 0] == pytest.approx(-0.4j, abs=0.01)
    assert np.load("other.npy")[1, 0] == pytest.approx(0.4j, abs=0.01)


def test_process(run):
    kets = {"0": [1, 0], "1": [0, 1], "+": [1, 1], "-": [1, -1], "r": [1, 1j], "l": [1, -1j]}
    kets = {letter: ket / np.linalg.norm(ket) for letter, ket in kets.items()}
    gate = np.array([[1, 1], [1j, -1j]]) / np.sqrt(2)
    rows = [
        (letter, basis, bit, round(1000 * abs(np.vdot(kets[outcome], gate @ ket)) ** 2))
        for letter, ket in kets.items()
        for basis, outcomes in {"X": "+-", "Y": "rl", "Z": "01"}.items()
        for bit, outcome in enumerate(outcomes)
    ]
    pd.DataFrame(rows, columns=["Preparation", "basis", "outcome", "count"]).to_excel("t.xlsx")
    np.save("gate.npy", gate)
    result = run(
        "tomography t.xlsx --reference gate.npy --max-rank 1 --output choi.npy --plot p.png --json"
    ).json
    assert (result["qubits"], np.load("choi.npy").shape) == (1, (4, 4))
    assert result["fidelity"] > 0.999
    assert "--exposure applies to a state" in run("tomography t.xlsx --exposure 1").error_message


def test_rank_is_chosen_from_the_data(run):
    assert run("recover measurements.npz --max-rank auto --json").json["rank"] == 2


def test_batch_of_matrices(run):
    rng = np.random.default_rng(0)
    Z = rng.standard_normal((30, 3))
    factors = rng.standard_normal((4, 3, 3))
    np.savez("t.npz", X=Z, y=((Z @ factors) ** 2).sum(axis=2).T)
    assert "4 matrices" in run("recover t.npz --output batch.npy --plot batch.png").out
    np.testing.assert_allclose(np.load("batch.npy"), factors @ factors.mT, atol=1e-5)
    assert len(run("recover t.npz --json").json["eigenvalues"]) == 4
    assert ".npy" in run("recover t.npz --output batch.csv").error_message
