"""The programs from conda-forge that `make test-system` installs."""

from tests.support.processes import ROOT

CONDA_PROGRAMS = ROOT / ".venv-conda/bin"


def conda_program(name):
    """The path of `mongod` or `kubectl`."""
    path = CONDA_PROGRAMS / name
    assert path.exists(), f"{path} is missing: run `make test-system`"
    return path
