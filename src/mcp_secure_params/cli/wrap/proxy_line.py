"""The proxy's command line, as it stands in an entry."""

import re
from dataclasses import dataclass, replace
from typing import Any

Option = tuple[str, ...]
"""A flag and, unless it is a switch, its value."""

_US = re.compile(r"(?:.*[/\\])?mcp[-_]secure[-_]params(?:\.exe|@\S+)?", re.IGNORECASE)
_SWITCHES = ("--no-auth", "--check", "--read-only", "--shared")
_PINS = ("--bind", "--bind-secret", "--expose")
_BOUNDS = ("--one-of", "--under", "--urls")
_SINGLE = ("--on-collision", "--audit", "--policy", "--profile")


@dataclass(frozen=True, slots=True)
class ProxyLine:
    """The words that start the proxy, its options, and its server."""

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

    @property
    def command(self) -> list[Any]:
        """The server's own words."""
        return self.server[1:] if self.server[:1] == ["--"] else self.server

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
        in_place = [each for old in self.options for each in [new for new in options if _replaces(new, old)] or [old]]
        return replace(self, options=list(dict.fromkeys([*in_place, *options])))


def _replaces(new: Option, old: Option) -> bool:
    flags = {new[0], old[0]}
    if not flags <= {*_PINS, *_BOUNDS}:
        return new[0] == old[0] and new[0] in _SINGLE
    # Bounds of different kinds hold together, while a pinned parameter has no other rule.
    is_same_parameter = new[-1].partition("=")[0].strip() == old[-1].partition("=")[0].strip()
    return is_same_parameter and (len(flags) == 1 or not flags.isdisjoint(_PINS))
