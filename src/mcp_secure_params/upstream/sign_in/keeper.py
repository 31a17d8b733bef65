"""Keeps a sign-in's access token fresh, in step with every other process that uses it."""

import asyncio
import time
from collections import deque

from mcp_secure_params.core.masking import Masker
from mcp_secure_params.transport.targets import Url
from mcp_secure_params.upstream.background import log
from mcp_secure_params.upstream.sign_in.file import SignIn, SignInError, SignInFile
from mcp_secure_params.upstream.sign_in.issuer import renewed

# While an issuer fails, calls do not each wait for it.
RETRY_SECONDS = 5
# Tokens stay masked for this many renewals, which is long after they have expired.
MASKED_RENEWALS = 16


class Keeper:
    """The current token for one server. It follows the file, so `login` and `logout` need no restart."""

    def __init__(self, file: SignInFile) -> None:
        self._file = file
        self.masker: Masker | None = None
        """Masks the tokens that have been seen, if any have."""
        self.failure: str | None = None
        """Why the latest renewal failed, if it may succeed later."""
        self._stamp: tuple[int, int] | None = None
        self._sign_in: SignIn | None = None
        self._seen: deque[SignIn] = deque(maxlen=MASKED_RENEWALS)
        self._renewal: asyncio.Task[None] | None = None
        self._paused_until = 0.0

    async def token(self, rejected: str | None = None) -> str | None:
        """The access token, or None without a sign-in. It is renewed first if it is due, or is the `rejected` one."""
        if (sign_in := self._current()) and _is_due(sign_in, rejected) and time.monotonic() >= self._paused_until:
            if self._renewal is None or self._renewal.done():
                self._renewal = asyncio.create_task(self._renew(sign_in))
            await self.settled()
            sign_in = self._current()
        return sign_in.access_token if sign_in else None

    async def settled(self) -> None:
        """Wait for a renewal under way. Nothing cancels one, since the issuer may have replaced the refresh token."""
        if self._renewal:
            await asyncio.shield(self._renewal)

    def _current(self) -> SignIn | None:
        if (stamp := self._file.stamp()) != self._stamp:
            self._sign_in, self._stamp = self._file.read(), stamp
            if self._sign_in:
                self._seen.append(self._sign_in)
                secrets = {
                    s for each in self._seen for s in (each.access_token, each.refresh_token, each.client_secret)
                }
                self.masker = Masker(filter(None, secrets))
        return self._sign_in

    async def _renew(self, stale: SignIn) -> None:
        try:
            async with self._file.locked():
                if self._file.read() == stale:  # otherwise another process has renewed or removed it meanwhile
                    self._file.write(await renewed(stale))
            self.failure = None
        except SignInError as error:
            self.failure, self._paused_until = str(error), time.monotonic() + RETRY_SECONDS


def keeper_for(target: Url, *, has_listener: bool) -> Keeper | None:
    """None where a sign-in has no place: beside the target's own credentials, or behind a listener."""
    if target.has_credentials:
        return None
    file = SignInFile(target.url)
    if has_listener and file.stamp():
        log.warning("a listener does not lend your sign-in to its callers; give %s a token as a header", target)
    return None if has_listener else Keeper(file)


def _is_due(sign_in: SignIn, rejected: str | None) -> bool:
    expires_soon = sign_in.renew_at is not None and time.time() >= sign_in.renew_at
    return bool(sign_in.refresh_token) and (expires_soon or sign_in.access_token == rejected)
