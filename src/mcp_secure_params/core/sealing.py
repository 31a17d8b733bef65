"""Authenticated encryption for state that passes through a client, and keyed fingerprints."""

import base64
import hashlib
import hmac
import json
import os
import time
from typing import Any

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from mcp_secure_params.core.errors import Reason, Refusal

KEY_VARIABLE = "MCP_SECURE_PARAMS_KEY"
# The key is used as it is given, with no stretching, so it must be too long to guess.
MIN_KEY_LENGTH = 32

_VERSION = "sp1."
_SALT_BYTES = 24
_NONCE = bytes(12)  # safe, since each token has a key of its own
_CANONICAL = json.JSONEncoder(sort_keys=True, separators=(",", ":"), default=repr)


def _canonical(value: Any) -> bytes:
    return _CANONICAL.encode(value).encode()


class Sealer:
    """Seals a payload to a context: it opens only under the same key, in an equal context, and before it expires."""

    def __init__(self, key: str | None = None) -> None:
        """Replicas share `key`. Without one, what is sealed opens only in this process."""
        if key is not None and len(key.strip()) < MIN_KEY_LENGTH:
            raise ValueError(
                f"{KEY_VARIABLE} must have at least {MIN_KEY_LENGTH} characters; make one with: openssl rand -hex 32"
            )
        secret = os.urandom(32) if key is None else os.fsencode(key.strip())
        self._sealing_key = hmac.digest(secret, b"seal", "sha256")
        self._keyed_hash = hashlib.blake2b(key=hmac.digest(secret, b"fingerprint", "sha256"), digest_size=16)

    def seal(self, payload: Any, context: Any, seconds: float) -> str:
        """A URL-safe token for `payload`. Both it and `context` are JSON values; the context is not in the token."""
        salt = os.urandom(_SALT_BYTES)
        plain = json.dumps([round(time.time() + seconds, 3), payload], separators=(",", ":")).encode()
        sealed = self._cipher(salt).encrypt(_NONCE, plain, _canonical(context))
        return _VERSION + base64.urlsafe_b64encode(salt + sealed).decode().rstrip("=")

    def open(self, token: Any, context: Any, what: str) -> Any:
        """The payload of `token`. The refusal names `what` was presented, and not which check it failed."""
        if isinstance(token, str) and token.startswith(_VERSION):
            try:
                raw = base64.b64decode(token[len(_VERSION) :] + "=" * (-len(token) % 4), b"-_", validate=True)
                plain = self._cipher(raw[:_SALT_BYTES]).decrypt(_NONCE, raw[_SALT_BYTES:], _canonical(context))
            except (ValueError, InvalidTag):
                pass
            else:
                expires, payload = json.loads(plain)
                if time.time() < expires:
                    return payload
        raise Refusal(Reason.INVALID_STATE, f"The {what} is invalid, has expired, or was made for another call")

    def fingerprint(self, value: Any) -> str:
        """Equal for equal values, and useless for guessing them without the key."""
        hash = self._keyed_hash.copy()
        hash.update(_canonical(value))
        return hash.hexdigest()

    def _cipher(self, salt: bytes) -> AESGCM:
        # A key for each token lifts AES-GCM's bound on the number of messages under random nonces.
        return AESGCM(hmac.digest(self._sealing_key, salt, "sha256"))
