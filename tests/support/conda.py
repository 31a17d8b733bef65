"""The programs from conda-forge that `make test-system` installs."""

import shutil

import pytest

from tests.support.processes import ROOT

CONDA_PROGRAMS = ROOT / ".venv-conda/bin"


def conda_program(name):
    """The path of `mongod` or `kubectl`."""
    path = CONDA_PROGRAMS / name
    if not path.exists() and not shutil.which("micromamba"):
        pytest.skip(f"{name} comes from conda-forge: put micromamba on PATH", allow_module_level=True)
    assert path.exists(), f"{path} is missing: run `make test-system`"
    return path
