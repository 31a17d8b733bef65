"""Masks the values that are the same for every caller, in all that a server says."""

import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from mcp_secure_params.core.errors import Refusal
from mcp_secure_params.core.masking import Masker
from mcp_secure_params.policy.context import Context
from mcp_secure_params.policy.files import REREAD_SECONDS, ValueFiles
from mcp_secure_params.policy.policy import Policy
from mcp_secure_params.policy.sources import RequestValues

# A server may still repeat a secret that was rotated out, so this many former values stay masked.
FORMER_VALUES = 16


class Constants:
    """The values of a policy that need no caller, and the `credentials` with which its server is reached."""

    def __init__(self, policy: Policy, credentials: Iterable[str], files: ValueFiles) -> None:
        """Raises SettingsError if a file cannot be read."""
        for _, source in policy.all_sources():
            source.check()
        self._policy, self._credentials, self._files = policy, list(credentials), files
        self._may_change = any(each.fixed is None and not each.from_caller for _, each in policy.all_sources())
        self._current: list[tuple[Any, bool]] = []
        """Each value, and whether it is a secret."""
        self._former: deque[tuple[Any, bool]] = deque(maxlen=FORMER_VALUES)
        self._masker, self._stale_at = Masker(self._credentials), 0.0
        self._read()

    @property
    def masker(self) -> Masker:
        if self._may_change and time.monotonic() > self._stale_at:
            self._read()
        return self._masker

    def _read(self) -> None:
        self._stale_at, values = time.monotonic() + REREAD_SECONDS, []
        for own in (self._policy.sources, *(rules.pins for rules in self._policy.tools.values())):
            request = RequestValues({**self._policy.sources, **own}, Context(), self._files, {})
            for name, source in own.items():
                with suppress(Refusal):  # it needs a caller, or its file is being rotated
                    values.append((request[name], source.secret))
        if values != self._current:
            self._former += [each for each in self._current if each not in values]
            self._current, known = values, [*values, *self._former]
            secrets = [value for value, secret in known if secret]
            self._masker = Masker([*self._credentials, *secrets], [value for value, secret in known if not secret])
