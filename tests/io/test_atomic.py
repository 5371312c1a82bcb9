import os
import signal
import subprocess
import sys

import pytest

from spectraplex.io.atomic import check_outputs, write_atomically, write_text

requires_posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files and signals")


def test_ctrl_c_leaves_the_old_file_and_nothing_else(save_file):
    path = save_file("old")

    def write_and_interrupt():
        with write_atomically(path) as temporary:
            temporary.write_text("half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_and_interrupt()
    assert path.read_text() == "old"
    assert list(path.parent.iterdir()) == [path]


def run_python(code, path):
    program = f"import os, sys\nfrom spectraplex.io.atomic import *\npath = sys.argv[1]\n{code}"
    return subprocess.run([sys.executable, "-c", program, path], capture_output=True, text=True)


@requires_posix
def test_a_kill_leaves_the_old_file(save_file):
    path = save_file("old")
    killed = run_python(
        "with write_atomically(path) as s: s.write_text('half'); os.kill(os.getpid(), 9)", path
    )
    assert killed.returncode == -signal.SIGKILL
    assert path.read_text() == "old"


@requires_posix
def test_a_write_that_exceeds_the_quota_leaves_the_old_file(save_file):
    path = save_file("old")
    cap = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))"
    failed = run_python(f"{cap}; write_text(path, 'x' * 5000)", path)
    assert f'cannot write "{path}"' in failed.stderr
    assert path.read_text() == "old"
    assert list(path.parent.iterdir()) == [path]


@requires_posix
def test_links_and_permissions_are_preserved(save_file):
    path = save_file("old")
    path.chmod(0o640)
    link = path.with_name("link")
    link.symlink_to(path)
    write_text(link, "new")
    assert link.is_symlink()
    assert path.read_text() == "new"
    assert path.stat().st_mode & 0o777 == 0o640


@requires_posix
def test_a_pipe_is_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    write_text(tmp_path / "pipe", "text")
    assert os.read(reader, 10) == b"text"
    os.close(reader)


def test_an_output_may_not_be_an_input_under_any_name(save_file):
    path = save_file("data")
    os.link(path, path.with_name("alias"))
    for output in (path, path.parent / "." / path.name, path.with_name("alias")):
        with pytest.raises(ValueError, match="also an input"):
            check_outputs([output], [path])


def test_unusable_outputs_are_rejected(tmp_path):
    with pytest.raises(ValueError, match="also another output"):
        check_outputs([tmp_path / "a", None, tmp_path / "a"])
    with pytest.raises(OSError, match="directory does not exist"):
        check_outputs([tmp_path / "missing" / "a"])
    with pytest.raises(OSError, match="is a directory"):
        check_outputs([tmp_path])
    assert not list(tmp_path.iterdir())


@requires_posix
@pytest.mark.parametrize(("mode", "expected"), [("a", "old1new2"), ("w", "1new2")])
def test_descriptor_is_written_at_its_offset(save_file, mode, expected):
    path = save_file("old")
    with open(path, mode) as file:
        link = path.with_name("stdout")
        link.symlink_to(f"/dev/fd/{file.fileno()}")
        os.write(file.fileno(), b"1")
        write_text(link, "new")
        os.write(file.fileno(), b"2")
    assert path.read_text() == expected


def test_new_file_has_the_default_permissions_of_its_directory(save_file):
    sibling = save_file("")
    with write_atomically(sibling.with_name("new.png")) as temporary:
        assert (temporary.parent, temporary.suffix) == (sibling.parent.resolve(), ".png")
    assert sibling.with_name("new.png").stat().st_mode == sibling.stat().st_mode
