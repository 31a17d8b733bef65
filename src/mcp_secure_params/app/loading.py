"""Finds the `SecureServer` that `MODULE:NAME` names."""

import functools
import importlib
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from mcp_secure_params.core.errors import SettingsError
from mcp_secure_params.core.names import quote
from mcp_secure_params.core.suggestions import suggestion
from mcp_secure_params.server.server import SecureServer, being_imported
from mcp_secure_params.transport.targets import App


@functools.cache
def load(app: App) -> SecureServer[object]:
    """Import the app's module, once for each process. Raises SettingsError."""
    module = _import(app)
    if not hasattr(module, app.name):
        servers = [name for name, value in vars(module).items() if isinstance(value, SecureServer)]
        raise SettingsError(f"{app.module} has no {quote(app.name)}{suggestion(app.name, servers)}")
    server = getattr(module, app.name)
    if not isinstance(server, SecureServer):
        kind = type(server).__name__
        raise SettingsError(f"{app} is a {kind}, and not a SecureServer; for any other server, use `proxy`")
    return server


def _import(app: App) -> ModuleType:
    directory, name = app.directory, app.module
    if name.endswith(".py"):
        path = Path(directory, name)
        directory, name = str(path.parent), path.stem
    if directory not in sys.path:
        sys.path.insert(0, directory)
    token = being_imported.set(True)
    try:
        with _printing_to_stderr():
            module = importlib.import_module(name)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise SettingsError(f"there is no module {quote(name)} in {directory} or on Python's path") from None
        traceback.print_exc()
        raise SettingsError(f"importing {app.module} raised {type(error).__name__}") from None
    finally:
        being_imported.reset(token)
    _check_not_shadowed(module, Path(directory, f"{name}.py"))
    return module


def _check_not_shadowed(module: ModuleType, file: Path) -> None:
    """Python keeps one module of a name, so of two files named `server.py` it would serve the first one twice."""
    found = getattr(module, "__file__", None)
    if file.is_file() and not (found and file.samefile(found)):
        raise SettingsError(f"{file} has the same name as another module, {found or module.__name__}; rename it")


@contextmanager
def _printing_to_stderr() -> Iterator[None]:
    """Our stdout may be a client's channel. Once that is served, the transport keeps others from writing to it."""
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(stdout, 1)
        os.close(stdout)
