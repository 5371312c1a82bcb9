import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from numba.core import caching, config

import spectraplex as sx
from spectraplex.backends import jit

# The evaluation kernel is cached like the solver's, and compiles in a fraction of the time.
PROGRAM = """
import spectraplex as sx
print(sx.SpectrahedralFunction.from_matrices([[[1, 0], [0, -1]], [[0, 1], [1, 0]]])([3, 4]))
print(sx.__file__)
"""
KERNEL_SOURCE = """
from spectraplex.backends.jit import kernel

@kernel
def double(x):
    return 2 * x
"""


def start_process(program=PROGRAM, **variables):
    environment = {name: value for name, value in os.environ.items() if "CACHE" not in name}
    return subprocess.Popen(
        [sys.executable, "-c", program],
        env=environment | {name: str(value) for name, value in variables.items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


@pytest.fixture
def load_kernel(tmp_path, monkeypatch):
    """A function that imports a small kernel as a new process would, cached under tmp_path."""
    (tmp_path / "kernels.py").write_text(KERNEL_SOURCE)
    monkeypatch.setattr(config, "CACHE_DIR", "")

    def load():
        jit._compute_fingerprint.cache_clear()
        return runpy.run_path(str(tmp_path / "kernels.py"), run_name="runpy")["double"]

    return load


def is_cached(dispatcher):
    assert dispatcher(21) == 42
    return bool(dispatcher.stats.cache_hits)


def test_concurrent_processes_fill_the_cache_even_with_the_jit_disabled(tmp_path):
    processes = [start_process(NUMBA_CACHE_DIR=tmp_path, NUMBA_DISABLE_JIT=i) for i in (0, 1)]
    outputs, notices = zip(*(process.communicate() for process in processes), strict=True)
    output, notice = start_process(NUMBA_CACHE_DIR=tmp_path).communicate()
    assert [text.split()[:1] for text in (*outputs, output)] == 3 * [["5.0"]], notices
    assert "compiling" in "".join(notices)
    assert notice == ""


def test_read_only_cache_directory(tmp_path):
    """A file replaces each cache directory, which stops the superuser too."""
    source = Path(sx.__file__).parent
    copy = shutil.copytree(source, tmp_path / source.name, ignore=lambda *_: ["__pycache__"])
    for module in copy.rglob("__init__.py"):
        module.with_name("__pycache__").touch()
    (tmp_path / "home").touch()
    before = set(tmp_path.rglob("*"))
    output, notice = start_process(PYTHONPATH=tmp_path, HOME=tmp_path / "home").communicate()
    assert output.splitlines() == ["5.0", str(copy / "__init__.py")], notice
    assert set(tmp_path.rglob("*")) == before


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
@pytest.mark.parametrize("length", [0, 40])
def test_truncated_cache_file_is_rebuilt(load_kernel, tmp_path, pattern, length):
    assert not is_cached(load_kernel())
    (path,) = tmp_path.rglob(pattern)
    os.truncate(path, length)
    assert [is_cached(load_kernel()) for _ in range(2)] == [False, True]


def test_code_of_another_signature_is_not_loaded(load_kernel, tmp_path):
    assert [load_kernel()(value) for value in (1, 0.25)] == [2, 0.5]
    integer_code, float_code = sorted(tmp_path.rglob("*.nbc"))
    shutil.copy(float_code, integer_code)
    assert not is_cached(load_kernel())


def test_cache_key_covers_callees_and_the_lane_count(load_kernel, tmp_path, monkeypatch):
    assert [is_cached(load_kernel()) for _ in range(2)] == [False, True]
    (tmp_path / "callee.py").write_text(KERNEL_SOURCE)
    assert not is_cached(load_kernel())
    monkeypatch.setattr(jit, "LANE_COUNT", 2 * jit.LANE_COUNT)
    assert not is_cached(load_kernel())


@pytest.mark.parametrize(("features", "expected"), [("", 16), ("+avx2,+avx512f", 32)])
def test_lane_count_follows_the_target_and_not_the_host(monkeypatch, features, expected):
    monkeypatch.setattr(config, "CPU_FEATURES", features)
    monkeypatch.setattr(jit.event, "register", lambda *_: None)
    assert runpy.run_path(jit.__file__)["LANE_COUNT"] == expected


def test_renamed_private_attribute_is_an_error(load_kernel, monkeypatch):
    class RenamedCache(caching.FunctionCache):
        def __init__(self, function):
            super().__init__(function)
            self._index_file = vars(self).pop("_cache_file")

    monkeypatch.setattr(caching, "FunctionCache", RenamedCache)
    with pytest.raises(ImportError, match=r"no attribute RenamedCache\._cache_file"):
        load_kernel()
