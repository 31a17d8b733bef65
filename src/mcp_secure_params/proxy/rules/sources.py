"""Where bound values come from: text, files that may rotate, and the claims of a caller's token."""

import time
from collections import deque
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from mcp_secure_params.config.settings import Claim, File, Source, Text
from mcp_secure_params.core.errors import Reason, Refusal, SettingsError
from mcp_secure_params.core.masking import Masker
from mcp_secure_params.core.names import quote
from mcp_secure_params.policy.caller import Caller

# How stale a file's value may be.
REREAD_SECONDS = 0.25
# A server may still repeat a secret that was rotated out, so this many former values stay masked.
FORMER_VALUES = 16
# As for secureArguments; it also stops a path such as /dev/zero.
MAX_FILE_CHARACTERS = 1024 * 1024


class Sources:
    """Reads the values that are the same for every caller, and knows how to mask them."""

    def __init__(self, sources: Iterable[Source], credentials: Iterable[str]) -> None:
        """Raises SettingsError if a file cannot be read."""
        sources = list(sources)
        self._texts = [source for source in sources if isinstance(source, Text)]
        self._texts += [Text(credential, secret=True) for credential in credentials]
        self._files: dict[File, str | None] = {source: None for source in sources if isinstance(source, File)}
        self._former: deque[Text] = deque(maxlen=FORMER_VALUES)
        self._read_at = time.monotonic()
        for file in self._files:
            self._files[file] = _read(file.path)
        self._masker = self._new_masker()

    @property
    def masker(self) -> Masker:
        if self._files and time.monotonic() > self._read_at + REREAD_SECONDS:
            self._reread()
        return self._masker

    def value(self, name: str, source: Source, caller: Caller) -> Any:
        """The text or the claim for the parameter `name`. Raises a refusal if there is none."""
        if isinstance(source, Text):
            return source.text
        if isinstance(source, Claim):
            return claim_of(caller, source.path)
        if self._files[source] is None or time.monotonic() > self._read_at + REREAD_SECONDS:
            self._reread()
        if (text := self._files[source]) is None:
            raise Refusal(Reason.MISSING_VALUE, f"The proxy cannot read the file for {quote(name)}")
        return text

    def _reread(self) -> None:
        self._read_at = time.monotonic()
        for file, old in self._files.items():
            try:
                new = _read(file.path)
            except SettingsError:
                new = None  # a value that was taken away is not used again
            if new != old:
                self._files[file] = new
                if old is not None:
                    self._former.append(Text(old, file.secret))
                self._masker = self._new_masker()

    def _new_masker(self) -> Masker:
        texts = [*self._texts, *self._former, *(Text(text, f.secret) for f, text in self._files.items() if text)]
        return Masker([each.text for each in texts if each.secret], [each.text for each in texts if not each.secret])


def claim_of(caller: Caller, path: tuple[str, ...]) -> Any:
    value: Any = caller.claims
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    if value is None or value == "":
        raise Refusal(Reason.UNAUTHORIZED, f"The caller's token has no claim {quote('.'.join(path))}")
    return value


def _read(path: Path) -> str:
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
