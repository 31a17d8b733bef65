"""The credentials of a server that a command reaches or starts, which no report may show."""

import os
import re
from collections.abc import Sequence

from mcp_secure_params.core.credentials import credentials_in, credentials_of_child, places_in
from mcp_secure_params.core.masking import MASK, Masker
from mcp_secure_params.core.protocol import without
from mcp_secure_params.transport.targets import Target, Url


def masker_for(target: Target) -> Masker:
    if isinstance(target, Url):
        return Masker(credentials_in(target.url, target.headers))
    return Masker(credentials_of_child(target.argv, target.env, without(dict(os.environ), *target.withheld)))


def without_credentials(words: Sequence[str]) -> list[str]:
    """A command line to show. Masking by place keeps a password such as `postgres` from hiding other words."""
    shown = []
    for word, spans in places_in(words):
        for start, end in reversed(spans):
            word = word if is_reference(word[start:end]) else word[:start] + MASK + word[end:]
        shown.append(word)
    return shown


def is_reference(text: str) -> bool:
    """Whether `text` only names a variable, for a host to fill in."""
    variable = r"\$\{(?:\w+:)?[\w.][\w.-]*\}|\{env:\w+\}|\$[A-Z_][A-Z0-9_]*"
    return re.fullmatch(rf"(?:(?:Bearer|Basic|token) )?(?:{variable})", text) is not None
