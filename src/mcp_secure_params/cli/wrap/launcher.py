"""The words with which a host starts this program, now and after a restart."""

import json
import os
import shutil
import sys
import sysconfig
from collections.abc import Collection, Sequence
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from mcp_secure_params.cli.arguments import UsageError
from mcp_secure_params.cli.terminal import PROGRAM

# The entry's variables and working directory are for the server's Python, and must not choose our modules.
_AS_MODULE = ["-E", "-P", "-m", "mcp_secure_params"]
_INSTALL = "install it with `uv tool install` or `pipx install`, and wrap with that"


def launcher(env: Collection[str], server: Sequence[Any]) -> list[str]:
    """The launcher for an entry with the variables `env`, whose server has the command line `server`.

    It is a full path, because a host that was started from the desktop has a short PATH.
    """
    scripts = sysconfig.get_path("scripts")
    has_own_python = "PYTHONPATH" in env or "PYTHONHOME" in env
    if _is_in_a_cache():
        # uv puts our programs first on the PATH, where the server's `python` would be ours.
        if server and os.path.basename(program := str(server[0])) == program and shutil.which(program, path=scripts):
            raise UsageError(f"under uvx, the proxy would start its own {program}; give its full path, or {_INSTALL}")
        return [*_through_uv(), *(["python", *_AS_MODULE] if has_own_python else [PROGRAM])]
    script = shutil.which(PROGRAM, path=scripts)
    return [script] if script and not has_own_python else [sys.executable, *_AS_MODULE]


def is_installation(words: Sequence[Any]) -> bool:
    """Whether a launcher names one installation, which may since have moved."""
    return len(words) == 1 or list(words[1:]) == _AS_MODULE


def _is_in_a_cache() -> bool:
    """Whether this installation is one that uvx or `pipx run` made, and may delete. Both tag their cache as such."""
    return any((folder / "CACHEDIR.TAG").is_file() for folder in Path(sys.prefix).parents)


def _through_uv() -> list[str]:
    # Never by our bare name, under which an index could serve a stranger's package.
    origin = json.loads(distribution(PROGRAM).read_text("direct_url.json") or "{}")
    uv = os.environ.get("UV") or shutil.which("uv")
    if not (uv and origin):
        raise UsageError(f"this program runs from a cache, where a host would soon not find it; {_INSTALL}")
    source = origin["url"]
    if checkout := origin.get("vcs_info"):
        source = f"{checkout['vcs']}+{source}@{checkout['commit_id']}"
    if folder := origin.get("subdirectory"):
        source += f"#subdirectory={folder}"
    return [uv, "tool", "run", "--from", source]
