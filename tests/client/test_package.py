"""The package's own names."""

import subprocess
import sys

import pytest

import mcp_secure_params


def test_importing_the_package_does_not_import_the_sdk():
    subprocess.run([sys.executable, "-c", "import sys, mcp_secure_params; assert 'mcp' not in sys.modules"], check=True)


def test_every_public_name_resolves_and_no_other():
    for name in mcp_secure_params.__all__:
        assert name in dir(mcp_secure_params) and getattr(mcp_secure_params, name)
    with pytest.raises(AttributeError, match="SecureCleint"):
        mcp_secure_params.SecureCleint  # noqa: B018
