"""`except`: any value but those that match some patterns."""

import glob
import posixpath
import unicodedata
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from mcp_secure_params.core.notation.node import Node
from mcp_secure_params.core.protocol import Json
from mcp_secure_params.core.suggestions import some_of
from mcp_secure_params.policy.rules.rule import Call, OutOfBounds, Rule, Stage, text_of
from mcp_secure_params.policy.templates import TEMPLATES, Template, Values, as_number, names_in, spelt

# Longer than any path or URL that a system takes.
MAX_LENGTH = 8192
# More than any integer type holds. Writing out 1e999999999 would take minutes.
MAX_DIGITS = 400


@dataclass(frozen=True)
class Except(Rule):
    """None of `patterns`, in any letter case. In a path they match at any depth, and cover what lies below."""

    patterns: tuple[Template, ...]

    stage = Stage.EXCEPT

    @property
    def scoping(self) -> bool:
        return False

    @property
    def uses(self) -> frozenset[str]:
        return names_in(self.patterns)

    def shown(self) -> Json:
        constants = [each.constant for each in self.patterns if each.constant is not None]
        return {"description": f"Must not be {some_of(constants)}."} if constants else {}

    async def check(self, value: Any, call: Call) -> Any:
        text = _folded(text_of(spelt(value), MAX_LENGTH))
        spellings = {text, posixpath.normpath(text.replace("\\", "/"))}
        number = None if isinstance(value, str) else as_number(value)
        if number is not None and number == number.to_integral_value() and number.adjusted() < MAX_DIGITS:
            spellings.add(str(int(number)))  # to a server, 22.0 is 22
        paths = [_segments(_folded(path)) for path in call.relative_paths(value)]
        for pattern in self._filled(call.values):
            is_that_number = number is not None and number == as_number(pattern)
            is_match = any(fnmatchcase(each, pattern) for each in spellings)
            if is_that_number or is_match or any(_covers(pattern, each) for each in paths):
                raise OutOfBounds("is among the values that are not allowed")
        return value

    def _filled(self, values: Values) -> list[str]:
        return [
            _folded(pattern.fill(each, lambda text: glob.escape(_folded(text)), "text"))
            for pattern in self.patterns
            for each in pattern.alternatives(values)
        ]


def _folded(text: str) -> str:
    """The spelling that `text` shares with all that a file system or a database may take for the same."""
    if not text.isascii():
        visible = "".join(char for char in text if unicodedata.category(char) != "Cf")  # macOS ignores the others
        text = unicodedata.normalize("NFKC", visible).upper().casefold()
    return text.partition("\0")[0].strip().lower()


def _segments(path: str) -> list[str]:
    # Windows drops dots and spaces from the end of a name.
    return [segment.rstrip(". ") for segment in path.split("/") if segment not in ("", ".")]


def _covers(pattern: str, segments: list[str]) -> bool:
    """Whether `pattern` matches a run of `segments`. With a `/` at its start, the run must be the first."""
    if pattern == ".":  # the folder itself, and not all that lies below it
        return not segments
    ends = {0} if pattern.startswith("/") else set(range(len(segments) + 1))
    for part in (part for part in pattern.split("/") if part not in ("", ".")):
        if part == "**":
            ends = set(range(min(ends), len(segments) + 1)) if ends else ends
        else:
            ends = {at + 1 for at in ends if at < len(segments) and fnmatchcase(segments[at], part)}
    return bool(ends)


def _except(patterns: tuple[Template, ...], node: Node) -> Except:
    if not patterns:
        raise node.error("needs at least one pattern")
    return Except(patterns)


EXCEPT = TEMPLATES.then(_except).about("Patterns that the value must not match, in any letter case, once resolved.")
