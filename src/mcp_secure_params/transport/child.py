"""Starts a server as a child process, such that neither it nor its descendants outlive us."""

import asyncio
import os
import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from mcp_secure_params.transport.messages import TransportError
from mcp_secure_params.transport.targets import Command

# How long a server has to exit after its input closes, and again after SIGTERM.
GRACE_SECONDS = 1.0
# A stream buffers twice this before it stops reading, so large messages take few turns of the loop.
CHUNK_BYTES = 256 * 1024

# Waits for a pipe that only we hold, so it wakes even if we die of SIGKILL.
_GUARD = 'read _; kill -s TERM -- "-$1" || exit; sleep 1; kill -s KILL -- "-$1"'


class Child:
    """A running server, with pipes to its three standard streams."""

    def __init__(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdin and process.stdout and process.stderr
        self._process = process
        self.stdin, self.stdout, self.stderr = process.stdin, process.stdout, process.stderr
        self._guard = _start_guard(process.pid)

    @classmethod
    async def start(cls, command: Command) -> "Child":
        env = {name: value for name, value in os.environ.items() if name not in command.withheld} | dict(command.env)
        # Windows finds npx.cmd and its kind only by their full name.
        program = shutil.which(command.argv[0], path=env.get("PATH")) if sys.platform == "win32" else None
        if command.cwd and not os.path.isdir(command.cwd):
            raise TransportError(f"cannot start {command}: there is no directory {command.cwd}")
        argv = [program or command.argv[0], *command.argv[1:]]
        options: dict[str, Any] = {
            **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
            "env": env,
            "cwd": command.cwd,
            "limit": CHUNK_BYTES,
            "start_new_session": sys.platform != "win32",
        }
        try:
            if sys.platform == "win32" and argv[0].lower().rstrip(". ").endswith((".cmd", ".bat")):
                process = await asyncio.create_subprocess_shell(batch_command_line(argv), **options)
            else:
                process = await asyncio.create_subprocess_exec(*argv, **options)
        except FileNotFoundError:
            raise TransportError(f"cannot start {command}: no such command; install it or give its full path") from None
        except (OSError, ValueError) as error:
            raise TransportError(f"cannot start {command}: {getattr(error, 'strerror', error)}") from None
        return cls(process)

    @property
    def status(self) -> int | None:
        """The exit status, or None while it runs."""
        return self._process.returncode

    async def stop(self) -> None:
        """Close its input, then ask it to end, then kill it and whatever it left behind."""
        try:
            self.stdin.close()
            if not await self.exits_within(GRACE_SECONDS):
                self._signal(kill=False)
                await self.exits_within(GRACE_SECONDS)
        finally:
            self._signal(kill=True)
            if self._guard:
                self._guard.kill()
                self._guard.communicate()
        await self.exits_within(GRACE_SECONDS)

    async def exits_within(self, seconds: float) -> bool:
        # Process.wait also waits for the pipes, which a descendant may hold open.
        deadline = asyncio.get_running_loop().time() + seconds
        while self.status is None and asyncio.get_running_loop().time() < deadline:
            await asyncio.sleep(0.005)
        return self.status is not None

    def _signal(self, *, kill: bool) -> None:
        if sys.platform == "win32":
            if self.status is None:
                subprocess.run(["taskkill", "/T", "/F", "/PID", str(self._process.pid)], capture_output=True)
        else:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL if kill else signal.SIGTERM)


def batch_command_line(argv: Sequence[str]) -> str:
    """The line with which cmd.exe runs a batch file, such that every argument stays text.

    Windows always runs a batch file through cmd.exe, which reads `&`, `|`, `^` and `%NAME%` in the arguments.
    """
    if any("\n" in word or "\r" in word for word in argv):
        raise ValueError("an argument of a .cmd or .bat file cannot hold a line break")
    return " ".join(map(_batch_word, argv))


def _batch_word(word: str) -> str:
    if re.fullmatch(r"[A-Za-z0-9@+./:_-]+", word):
        return word
    # A backslash before a quote would escape it for the program. A doubled quote keeps cmd.exe inside the quotes.
    word = re.sub(r'(\\+)(?="|\Z)', r"\1\1", word).replace('"', '""')
    # Nothing escapes % on a command line. But %cd:~,% expands to nothing, and parts a % from the name after it.
    return '"' + word.replace("%", "%%cd:~,%") + '"'


def _start_guard(group: int) -> subprocess.Popen[bytes] | None:
    if sys.platform == "win32" or not os.path.exists("/bin/sh"):
        return None
    return subprocess.Popen(
        ["/bin/sh", "-c", _GUARD, "guard", str(group)],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env={"PATH": os.defpath},
        start_new_session=True,
    )
