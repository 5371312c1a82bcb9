import numpy as np
import pytest

from spectraplex.io.npy import read_npy, read_npz, write_npy


def test_round_trip_under_the_exact_name(tmp_path):
    write_npy(tmp_path / "state.NPY", np.eye(2) * 1j)
    np.testing.assert_array_equal(read_npy(tmp_path / "state.NPY"), np.eye(2) * 1j)


def test_arrays_are_found_in_any_letter_case(tmp_path):
    np.savez_compressed(tmp_path / "data.npz", x=[1], Y=[2], other=[3])
    assert read_npz(tmp_path / "data.npz", ("X", "y")) == {"X": [1], "y": [2]}
    with pytest.raises(ValueError, match='no array "w", only "x", "Y", "other"'):
        read_npz(tmp_path / "data.npz", ("w",))


def test_pickles_are_never_loaded(tmp_path):
    np.savez(tmp_path / "data.npz", X=np.array([{}]))
    with pytest.raises(ValueError, match="pickled"):
        read_npz(tmp_path / "data.npz", ("X",))


@pytest.mark.parametrize("byte_count", [0, 5, 40, 200])
def test_truncated_files(tmp_path, save_file, byte_count):
    np.save(tmp_path / "a.npy", np.ones(100))
    np.savez(tmp_path / "a.npz", X=np.ones(100))
    with pytest.raises(ValueError, match="truncated"):
        read_npy(save_file((tmp_path / "a.npy").read_bytes()[:byte_count]))
    with pytest.raises(ValueError, match="truncated"):
        read_npz(save_file((tmp_path / "a.npz").read_bytes()[:byte_count]), ("X",))


def test_an_array_beyond_memory_is_refused_by_its_header(tmp_path):
    with open(tmp_path / "a.npy", "wb") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**7, 10**7)}
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(ValueError, match="GB of memory"):
        read_npy(tmp_path / "a.npy")
