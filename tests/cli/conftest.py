import json
import shlex
import shutil
from typing import NamedTuple

import pytest

from spectraplex.cli import main


class CommandResult(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out, parse_constant=pytest.fail)

    @property
    def error_message(self):
        """The only error message of a command that rejected its input."""
        assert (self.status, self.out) == (2, "")
        (message,) = (line for line in self.err.splitlines() if "error: " in line)
        return message


@pytest.fixture(scope="session")
def samples(tmp_path_factory):
    directory = tmp_path_factory.mktemp("samples")
    assert main(["samples", str(directory)]) == 0
    return directory


@pytest.fixture
def run(samples, tmp_path, monkeypatch, capsys):
    """Return a function that runs a command in a copy of the sample directory."""
    monkeypatch.chdir(shutil.copytree(samples, tmp_path / "work"))

    def run_command(line):
        capsys.readouterr()
        return CommandResult(main(shlex.split(line)), *capsys.readouterr())

    return run_command
