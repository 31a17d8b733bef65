"""The credentials in a server's command line, URL, headers and environment, which no report may show."""

import re
from collections.abc import Iterator, Sequence

from mcp_secure_params.core.masking import MASK, Masker
from mcp_secure_params.transport.targets import Target, Url

_NAME = r"(?:auth|authorization|key|token|secret|cookie|password|passwd|pass|pwd|pat|credentials?)(?![a-z])"
_CREDENTIAL = re.compile(rf"{_NAME}$", re.IGNORECASE)
_FLAG = re.compile(rf"(?!--no-)--?[\w-]*{_NAME}", re.IGNORECASE)
# A URL's password, `token=VALUE` in a query or a flag, and `Authorization: VALUE`.
_INSIDE = re.compile(
    rf"://[^/\s:@]*:([^/\s]+)@|{_NAME}(?:=([^&;\s]+)|: *(?:(?:Bearer|Basic) +)?(?!//)(\S+))", re.IGNORECASE
)
# The proxy's own options take the name of a variable, and never its value.
_OUR_FLAGS = ("--bind-secret", "--header-env")
# USE_AUTH=true has no secret, and masking its value would garble a result.
_SWITCHES = ("true", "false", "yes", "no", "on", "off", "none", "0", "1")


def masker_for(target: Target) -> Masker:
    words, named = ([target.url], target.headers) if isinstance(target, Url) else (target.argv, target.env)
    words = [*words, "", *named.values()]
    secrets = [word[start:end] for word, spans in _located(words) for start, end in spans]
    for value in (value for name, value in named.items() if _CREDENTIAL.search(name)):
        secrets += [value, value.rpartition(" ")[2]]  # a server may quote a credential without its scheme
    return Masker(secret for secret in secrets if secret.lower() not in _SWITCHES)


def without_credentials(words: Sequence[str]) -> list[str]:
    """A command line to show. Masking by place keeps a password such as `postgres` from hiding other words."""
    shown = []
    for word, spans in _located(words):
        for start, end in reversed(spans):
            word = word if is_reference(word[start:end]) else word[:start] + MASK + word[end:]
        shown.append(word)
    return shown


def is_reference(text: str) -> bool:
    """Whether `text` only names a variable, for a host to fill in."""
    return (
        re.fullmatch(r"(?:(?:Bearer|Basic|token) )?(?:\$\{(?:\w+:)?[\w.][\w.-]*\}|\$[A-Z_][A-Z0-9_]*)", text)
        is not None
    )


def _located(words: Sequence[str]) -> Iterator[tuple[str, list[tuple[int, int]]]]:
    for before, word in zip(["", *words], words, strict=False):
        if before in _OUR_FLAGS:
            yield word, []
        elif _FLAG.fullmatch(before) and not word.startswith("-"):
            yield word, [(0, len(word))]
        else:
            yield word, [found.span(found.lastindex or 0) for found in _INSIDE.finditer(word)]
