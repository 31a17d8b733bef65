"""The proxy's command line, as it stands in an entry."""

import re
import shutil
import sys
import sysconfig
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

from mcp_secure_params.cli.terminal import PROGRAM

Option = tuple[str, ...]
"""A flag and, unless it is a switch, its value."""

_US = re.compile(r"(?:.*[/\\])?mcp[-_]secure[-_]params(?:\.exe|@\S+)?", re.IGNORECASE)
_SWITCHES = ("--no-auth", "--check")
_RULES = ("--bind", "--bind-secret", "--expose")
_SINGLE = ("--on-collision", "--audit")


@dataclass(frozen=True, slots=True)
class ProxyLine:
    launcher: list[Any]
    options: list[Option]
    server: list[Any]
    """A URL, or a command with or without `--` before it. It is empty if an option names the server."""

    @classmethod
    def parse(cls, words: list[Any]) -> "ProxyLine | None":
        """None unless `words` start the proxy, whoever wrote them."""
        starts = (at for at, word in enumerate(words) if word == "proxy" and at and _US.fullmatch(str(words[at - 1])))
        if (start := next(starts, None)) is None:
            return None
        options: list[Option] = []
        server: list[Any] = []
        rest = iter(words[start + 1 :])
        for word in rest:
            if word == "--":
                server += [word, *rest]
            elif not str(word).startswith("--"):
                server.append(word)
            elif word in _SWITCHES or "=" in word:
                options.append(tuple(word.split("=", 1)))
            else:
                options.append((word, str(next(rest, ""))))
        return cls(words[:start], options, server)

    def words(self) -> list[Any]:
        words = [*self.launcher, "proxy"]
        for option in self.options:
            # Alone, a value that starts with a dash would be read as a flag.
            words += ["=".join(option)] if option[-1].startswith("-") else option
        return [*words, *self.server]

    def values(self, flag: str) -> list[str]:
        return [option[-1] for option in self.options if option[0] == flag]

    def with_options(self, options: list[Option]) -> "ProxyLine":
        """Earlier options stay, so that adding one rule never drops another. A new rule for a name replaces the old."""
        merged = {_subject(option): option for option in [*self.options, *options]}
        return replace(self, options=list(merged.values()))


def launcher(env: Collection[str]) -> list[str]:
    """This installation, by its full path: a host that was started from the desktop has a short PATH."""
    script = shutil.which(PROGRAM, path=sysconfig.get_path("scripts"))
    if script and "PYTHONPATH" not in env and "PYTHONHOME" not in env:
        return [script]
    # The entry's variables and working directory are for the server's Python, and must not choose our modules.
    return [sys.executable, "-E", "-P", "-m", "mcp_secure_params"]


def _subject(option: Option) -> Option:
    if option[0] in _RULES:
        return "rule", option[-1].partition("=")[0].strip()
    return option[:1] if option[0] in _SINGLE else option
