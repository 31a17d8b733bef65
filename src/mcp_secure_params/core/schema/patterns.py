"""A schema's regular expressions, matched as the validator matches them and never by Python's backtracking engine."""

from collections.abc import Callable
from functools import lru_cache

import jsonschema_rs

from mcp_secure_params.core.errors import SchemaError
from mcp_secure_params.core.schema.limits import as_unicode

# Only lookaround and backreferences backtrack at all. This many steps take about 10 ms; the match then fails.
MAX_BACKTRACKS = 100_000
# Compiling takes far longer than matching, and the tools of one server share their patterns.
CACHED_PATTERNS = 256

PATTERN_OPTIONS = jsonschema_rs.FancyRegexOptions(backtrack_limit=MAX_BACKTRACKS)


@lru_cache(CACHED_PATTERNS)
def matcher(pattern: str) -> Callable[[str], bool]:
    """Whether a name matches `pattern`."""
    try:
        validator = jsonschema_rs.Draft202012Validator({"pattern": pattern}, pattern_options=PATTERN_OPTIONS)
    except ValueError:
        raise SchemaError(f"the pattern {pattern!r} is not a regular expression") from None
    return lambda name: validator.is_valid(as_unicode(name))
