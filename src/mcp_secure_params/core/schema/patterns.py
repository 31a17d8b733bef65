"""A schema's regular expressions, matched as the validator matches them and never by Python's backtracking engine.

Most patterns match in linear time. Lookaround and backreferences need backtracking, whose time is bounded.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import jsonschema_rs

from mcp_secure_params.core.errors import SchemaError
from mcp_secure_params.core.schema.limits import as_unicode

# This many steps take about 5 ms; the match then fails.
MAX_BACKTRACKS = 50_000
# A single step may scan the whole text, so steps alone do not bound the time. Most tokens are far shorter.
MAX_BACKTRACKED_LENGTH = 8192
# Processor time for all the texts in one value. A sound pattern takes about a microsecond on each.
MAX_BACKTRACKING_SECONDS = 0.25
# Compiling takes far longer than matching, and the tools of one server share their patterns.
CACHED_PATTERNS = 256

LINEAR = jsonschema_rs.RegexOptions()
BACKTRACKING = jsonschema_rs.FancyRegexOptions(backtrack_limit=MAX_BACKTRACKS)


@dataclass(slots=True)
class Allowance:
    """The processor time that is left for patterns that backtrack."""

    seconds: float = MAX_BACKTRACKING_SECONDS
    overrun: str | None = None
    """Why some text was not matched. No verdict then counts, since under `not` a failed match is a pass."""


_allowance: ContextVar[Allowance | None] = ContextVar("allowance", default=None)


@contextmanager
def one_allowance() -> Iterator[Allowance]:
    """All backtracking within the block shares one allowance."""
    token = _allowance.set(allowance := Allowance())
    try:
        yield allowance
    finally:
        _allowance.reset(token)


@lru_cache(CACHED_PATTERNS)
def matcher(pattern: str) -> Callable[[str], bool]:
    """Whether a text matches `pattern`. One that is past a limit does not."""
    try:
        linear = jsonschema_rs.Draft202012Validator({"pattern": pattern}, pattern_options=LINEAR)
    except ValueError:
        return _backtracking_matcher(pattern)
    return lambda text: linear.is_valid(as_unicode(text))


def _backtracking_matcher(pattern: str) -> Callable[[str], bool]:
    try:
        validator = jsonschema_rs.Draft202012Validator({"pattern": pattern}, pattern_options=BACKTRACKING)
    except ValueError:
        raise SchemaError(f"the pattern {pattern!r} is not a regular expression") from None

    def matches(text: str) -> bool:
        allowance = _allowance.get() or Allowance()
        if len(text) > MAX_BACKTRACKED_LENGTH:
            allowance.overrun = (
                f"is past the limit of {MAX_BACKTRACKED_LENGTH} characters for a pattern that backtracks"
            )
        elif allowance.seconds < 0:
            allowance.overrun = f"is past the limit of {MAX_BACKTRACKING_SECONDS} seconds for patterns that backtrack"
        if allowance.overrun:
            return False
        started = time.thread_time()
        matched = validator.is_valid(as_unicode(text))
        allowance.seconds -= time.thread_time() - started
        return matched

    return matches


class BoundedPattern:
    """Takes the place of the library's `pattern` keyword."""

    def __init__(self, parent_schema: dict[str, Any], value: Any, schema_path: list[str | int]) -> None:
        self._matches = matcher(value)

    def validate(self, instance: Any) -> None:
        if isinstance(instance, str) and not self._matches(instance):
            raise ValueError
