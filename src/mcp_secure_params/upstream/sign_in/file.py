"""The file that holds one user's tokens for one server."""

import hashlib
import os
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from urllib.parse import urlsplit

import msgspec

from mcp_secure_params.transport.messages import TransportError

# Every later release must go on reading this version.
VERSION = 1
# Another process holds the lock for one request to the issuer, and several may be waiting.
LOCK_SECONDS = 60

_DEFAULT_PORTS = {"http": 80, "https": 443}


class SignInError(TransportError):
    """A sign-in cannot be read, kept or renewed. The message has the cause, and no token."""


class SignIn(msgspec.Struct, frozen=True, kw_only=True):
    """The tokens, and all that it takes to renew or revoke them."""

    version: int = VERSION
    server: str
    access_token: str
    refresh_token: str | None
    renew_at: float | None
    """When to replace the access token, as a Unix time, if its issuer said how long it lasts."""
    resource: str | None
    token_endpoint: str
    revocation_endpoint: str | None
    client_id: str
    client_secret: str | None
    client_authentication: str | None
    """The client's `token_endpoint_auth_method`."""

    def __repr__(self) -> str:
        return f"SignIn({self.server})"


class _AnyVersion(msgspec.Struct):
    """What the file has in every version."""

    version: int


class SignInFile:
    """The place of the sign-in to the server at a URL, whether or not there is one."""

    def __init__(self, url: str) -> None:
        self.server = _server_of(url)
        # Not under XDG_CONFIG_HOME, which most hosts do not pass on to the proxy.
        folder = Path(os.path.expanduser("~"), ".mcp-secure-params", "sign-ins")
        self.path = folder / f"{hashlib.sha256(self.server.encode()).hexdigest()[:32]}.json"

    def stamp(self) -> tuple[int, int] | None:
        """Something that changes whenever the file does, or None if there is none."""
        try:
            status = os.stat(self.path)
        except OSError:
            return None
        return status.st_ino, status.st_mtime_ns

    def read(self) -> SignIn | None:
        try:
            with self.path.open("rb") as stream:
                status, data = os.fstat(stream.fileno()), stream.read()
        except FileNotFoundError:
            return None
        except OSError as error:
            raise SignInError(f"cannot read {self.path}: {error.strerror}") from None
        if sys.platform != "win32" and (status.st_mode & 0o077 or status.st_uid != os.geteuid()):
            raise SignInError(f"{self.path} must be yours alone; run chmod 600 on it, or run login again")
        try:
            if msgspec.json.decode(data, type=_AnyVersion).version != VERSION:
                raise SignInError(f"{self.path} is from a later release; upgrade this one, or run login again")
            if (sign_in := msgspec.json.decode(data, type=SignIn)).server == self.server:
                return sign_in
        except msgspec.DecodeError:
            pass
        raise SignInError(f"{self.path} is damaged, or is another server's; run login again")

    def write(self, sign_in: SignIn) -> None:
        """Replace the file in one step, so that reading it needs no lock. The caller holds `locked`."""
        descriptor, temporary = tempfile.mkstemp(dir=self.path.parent)  # which only the user can read
        try:
            with open(descriptor, "wb") as stream:
                stream.write(msgspec.json.format(msgspec.json.encode(sign_in)))
                stream.flush()
                os.fsync(descriptor)
            os.replace(temporary, self.path)
        finally:
            Path(temporary).unlink(missing_ok=True)

    @asynccontextmanager
    async def locked(self) -> AsyncIterator[None]:
        """Keep other processes from changing the sign-in. A refresh token that is used twice may end it."""
        from filelock import AsyncFileLock  # slow to import, and rarely needed

        try:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            async with AsyncFileLock(self.path.with_suffix(".lock"), timeout=LOCK_SECONDS, mode=0o600):
                yield
        except OSError as error:  # filelock's Timeout is one too
            raise SignInError(f"cannot write {self.path}: {error.strerror or 'another process holds it'}") from None


def _server_of(url: str) -> str:
    """The origin and the path, in one spelling. A query holds options or a key, and is the same server's."""
    parts = urlsplit(url)
    host = parts.netloc.rpartition("@")[2].lower().removesuffix(f":{_DEFAULT_PORTS.get(parts.scheme)}")
    return f"{parts.scheme}://{host}{parts.path.rstrip('/')}"
