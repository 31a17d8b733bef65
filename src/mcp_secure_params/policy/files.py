"""Files that hold values. They may be rotated at any time, and there may be one for each tenant."""

import time
from collections import OrderedDict
from pathlib import Path

from mcp_secure_params.core.errors import SettingsError

# How stale a file's text may be.
REREAD_SECONDS = 0.25
# As for secureArguments; it also stops a path such as /dev/zero.
MAX_FILE_CHARACTERS = 1024 * 1024
# The texts of this many files are kept, which is more than are used within REREAD_SECONDS.
KEPT_FILES = 1024


class ValueFiles:
    """The recent texts of files, so that a call need not read one."""

    def __init__(self) -> None:
        self._known: OrderedDict[Path, tuple[str, float]] = OrderedDict()

    def text(self, path: Path) -> str | None:
        """The file's text, or None while it cannot be read: a value that was taken away is not used again."""
        text, stale_at = self._known.get(path, (None, 0.0))
        if time.monotonic() < stale_at:
            return text
        self._known.pop(path, None)
        try:
            text = read_value(path)
        except SettingsError:
            return None
        self._known[path] = text, time.monotonic() + REREAD_SECONDS
        if len(self._known) > KEPT_FILES:
            self._known.popitem(last=False)
        return text


def read_value(path: Path) -> str:
    """The text of a file, without the white space around it. Raises SettingsError."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_FILE_CHARACTERS + 1).strip()
    except OSError as error:
        problem = f"cannot be read: {error.strerror}"
    except UnicodeError:
        problem = "is not UTF-8 text"
    else:
        if 0 < len(text) <= MAX_FILE_CHARACTERS:
            return text
        problem = f"is past the limit of {MAX_FILE_CHARACTERS} characters" if text else "is empty"
    raise SettingsError(f"the file {path}, which holds a bound value, {problem}")
