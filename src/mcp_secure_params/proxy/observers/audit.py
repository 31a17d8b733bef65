"""The audit trail: one JSON line for each tool call, in a file that several processes may share."""

import functools
import logging
import os
import time
from collections import deque
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from mcp_secure_params.core.errors import Reason, Refusal, SettingsError
from mcp_secure_params.core.limits import MIB
from mcp_secure_params.core.sealing import Sealer
from mcp_secure_params.proxy.calls import CallRecord
from mcp_secure_params.transport.messages import encode

logger = logging.getLogger(__name__)

# Fields may be added within a version. A change to the meaning of one needs the next.
VERSION = 1
# Room for every call that was in flight when the disk filled, and for some 50,000 refused after it.
MAX_BACKLOG_BYTES = 16 * MIB
# A deleted file is noticed at once. If another has already taken its path, that may take this long.
INSPECT_SECONDS = 0.01
# The same tenants and secrets recur, so the fingerprints of this many texts are kept, if they are no longer than this.
KEPT_FINGERPRINTS, MAX_KEPT_LENGTH = 4096, 1024

_WRITE = os.O_WRONLY | getattr(os, "O_BINARY", 0)


class AuditTrail:
    """An `Observer`. While a record waits to be written, it refuses every call."""

    def __init__(self, path: Path, sealer: Sealer) -> None:
        self._path, self._fingerprint = path, sealer.fingerprint
        self._kept_fingerprint = functools.lru_cache(KEPT_FINGERPRINTS)(sealer.fingerprint)
        self._backlog: deque[bytes] = deque()
        self._backlog_bytes = 0
        self._torn = False
        self._name, self._inspected = os.fsencode(path), 0.0
        try:
            self._file = self._open()
        except OSError as error:
            raise SettingsError(f"cannot write the audit trail to {path}: {error.strerror}") from None

    @property
    def healthy(self) -> bool:
        """Whether every record is written. Asking tries again, since a replica that is not ready gets no calls."""
        if self._backlog:
            with suppress(OSError):
                while self._backlog:
                    self._append(self._backlog[0])
                    self._backlog_bytes -= len(self._backlog.popleft())
                logger.warning("the audit trail can be written again, and calls are accepted")
        return not self._backlog

    def begin(self, call: CallRecord) -> None:
        if self._backlog and not self.healthy:
            raise Refusal(Reason.AUDIT_FAILED, "The audit trail cannot be written, so no call is accepted")

    def end(self, call: CallRecord, seconds: float) -> None:
        fingerprints = {}
        for name, value in call.values.items():
            is_short_text = type(value) is str and len(value) <= MAX_KEPT_LENGTH
            fingerprints[name] = self._kept_fingerprint(value) if is_short_text else self._fingerprint(value)
        record = {
            "version": VERSION,
            "time": datetime.fromtimestamp(call.started, UTC),
            "caller": call.caller.id,
            "server": call.server,
            "tool": call.tool,
            "decision": call.decision,
            "outcome": call.outcome,
            "reason": call.reason or call.would_refuse,
            "duration_ms": round(seconds * 1000, 3),
            "secure": fingerprints,
            "overridden": call.overridden,
        }
        line = encode(record) + b"\n"
        if self._backlog and not self.healthy:
            self._hold(line, "earlier records are waiting")
            return
        try:
            self._append(line)
        except OSError as error:
            self._hold(line, error.strerror)

    def reopen(self) -> None:
        """Move on to whatever file now has the path. If that fails, go on writing to the old one."""
        try:
            self._switch()
        except OSError as error:
            logger.error("cannot reopen %s, so the audit trail stays in the old file: %s", self._path, error.strerror)

    def close(self) -> None:
        if not self.healthy:
            logger.error("%d audit records never reached %s; they are in this log", len(self._backlog), self._path)
        with suppress(OSError):  # a pipe has nothing to sync
            os.fsync(self._file)
        os.close(self._file)
        self._file = -1  # a late record then goes to the log, and not to whatever reuses the descriptor

    def _open(self) -> int:
        return os.open(self._path, _WRITE | os.O_APPEND | os.O_CREAT, 0o600)

    def _switch(self) -> None:
        old, self._file = self._file, self._open()
        os.close(old)

    def _deleted(self) -> bool:
        # After an fstat, Linux journals a fresh timestamp with the next write, which triples the cost of a record.
        now = time.monotonic()
        if now < self._inspected + INSPECT_SECONDS and os.access(self._name, os.F_OK):
            return False
        self._inspected = now
        return not os.fstat(self._file).st_nlink

    def _append(self, line: bytes) -> None:
        if self._deleted():  # it would swallow records
            self._switch()
        data = b"\n" + line if self._torn else line
        # A single write, which no other process's record can get into the middle of.
        written = os.write(self._file, data)
        if written < len(data):
            self._torn = not self._blank(written) or self._torn
            raise OSError(0, "there was room for only part of it")
        self._torn = False

    def _blank(self, length: int) -> bool:
        """Turn the fragment just written into spaces. JSON ignores them, so the next record stays valid."""
        try:
            start = os.lseek(self._file, 0, os.SEEK_CUR) - length
            with open(os.open(self._path, _WRITE), "wb", buffering=0) as file:
                if not os.path.sameopenfile(file.fileno(), self._file):
                    return False
                file.seek(start)
                return file.write(b" " * length) == length
        except OSError:
            return False

    def _hold(self, line: bytes, cause: str | None) -> None:
        # Logged at once, since the backlog would not survive a crash.
        logger.error("cannot write to %s (%s); audit record: %s", self._path, cause, line.decode().rstrip())
        if self._backlog_bytes < MAX_BACKLOG_BYTES:
            self._backlog.append(line)
            self._backlog_bytes += len(line)
