"""`urls`: a URL at one of some origins, under a path.

A URL is parsed as browsers parse it, and sent as they would write it, which is a form that other parsers agree on.
"""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote_to_bytes, urlsplit

from mcp_secure_params.core.errors import Reason, Refusal
from mcp_secure_params.core.names import quote
from mcp_secure_params.core.notation.node import Node
from mcp_secure_params.core.notation.shapes import list_of
from mcp_secure_params.core.protocol import Json
from mcp_secure_params.policy.rules.readings import CONTROL, decoded, may_climb
from mcp_secure_params.policy.rules.rule import Call, OutOfBounds, Rule, text_of
from mcp_secure_params.policy.templates import TEMPLATE, Template, Values, names_in

if TYPE_CHECKING:
    from ada_url import URL

# What common web servers accept in a request line.
MAX_URL = 8192
# The longest name in the DNS, and a port. It also bounds the time that IDNA takes.
MAX_AUTHORITY = 260

_START = re.compile(r"(?:https?|wss?|ftp)://([^/?#]+)", re.IGNORECASE | re.ASCII)
_WILDCARD = re.compile(r"\w+://\*\.")
_HOST_NAME = re.compile(r"[a-z0-9_-]+(\.[a-z0-9_-]+)*\.?")
_ESCAPED_SEPARATOR = re.compile(r"%(25)*(2f|5c)", re.IGNORECASE)


@dataclass(frozen=True)
class _Prefix:
    """One item of the setting, with its values filled in."""

    url: "URL"
    subdomains: bool
    """Whether it stands for the hosts below its own."""

    def below(self, url: "URL") -> str | None:
        """The rest of the path of `url`, if that starts with this prefix."""
        host = self.url.hostname
        at_host = url.hostname.endswith(f".{host}") if self.subdomains else url.hostname == host
        if not at_host or (url.protocol, url.port) != (self.url.protocol, self.url.port):
            return None
        own, given = self.path.split("/"), url.pathname.split("/")
        if list(map(unquote_to_bytes, given[: len(own)])) != list(map(unquote_to_bytes, own)):
            return None
        rest = "".join(f"/{segment}" for segment in given[len(own) :])
        return None if self.url.pathname.endswith("/") and not rest else rest

    @property
    def path(self) -> str:
        return self.url.pathname.removesuffix("/")


@dataclass(frozen=True)
class Urls(Rule):
    """A URL that starts with one of `prefixes`."""

    prefixes: tuple[Template, ...]

    @property
    def uses(self) -> frozenset[str]:
        return names_in(self.prefixes)

    def shown(self) -> Json:
        places = dict.fromkeys(prefix.constant or "the allowed address" for prefix in self.prefixes)
        return {"description": f"Must be a URL under {' or '.join(places)}"}

    def relative(self, value: Any, call: Call) -> str:
        _, rest = self._match(_parsed(value), call.values)
        # As the most lenient server reads it: Java's drop what follows a `;` in a segment.
        segments = (segment.partition(";")[0] for segment in re.split(r"[/\\]", decoded(rest) or ""))
        return "/".join(segment for segment in segments if segment not in ("", "."))

    async def check(self, value: Any, call: Call) -> str:
        url = _parsed(text_of(value, MAX_URL))
        prefix, rest = self._match(url, call.values)
        if may_climb(url.pathname) or CONTROL.search(decoded(rest) or ""):
            raise OutOfBounds("must not have an escaped '..' or control character in its path")
        if prefix.path and _ESCAPED_SEPARATOR.search(rest):
            raise OutOfBounds("must not have an escaped slash or backslash in its path")
        # The prefix is sent as the policy spells it, since a server may tell `%3B` from `;`.
        url.pathname = prefix.path + rest
        return url.href

    @cached_property
    def _constants(self) -> dict[str | None, _Prefix]:
        """The prefixes that use no value, parsed once."""
        return {each.constant: _prefix(each, {}) for each in self.prefixes if each.constant is not None}

    def _match(self, url: "URL", values: Values) -> tuple[_Prefix, str]:
        """The first prefix that `url` starts with, and the rest of its path."""
        for template in self.prefixes:
            for alternative in template.alternatives(values):
                try:
                    prefix = self._constants.get(template.constant) or _prefix(template, alternative)
                except OutOfBounds as fault:
                    names = ", ".join(map(quote, sorted(template.names)))
                    raise Refusal(Reason.INVALID_VALUE, f"The URL from the secure value {names} {fault}") from None
                if (rest := prefix.below(url)) is not None:
                    return prefix, rest
        raise OutOfBounds("must be a URL under one of the allowed addresses")


def _parsed(text: str) -> "URL":
    """The URL in `text`, unless parsers differ on where it leads."""
    from ada_url import URL

    if not (start := _START.match(text)):
        raise OutOfBounds("must be a whole URL, such as https://example.com/page")
    if CONTROL.search(text) or "\\" in text or "@" in start[1]:
        raise OutOfBounds("must not have a user name, a password, a backslash or a control character")
    try:
        if len(start[1]) <= MAX_AUTHORITY and _has_plain_host(url := URL(text), text):
            return url
    except ValueError:
        pass
    raise OutOfBounds("must be a valid URL, with its host written in the usual way")


def _has_plain_host(url: "URL", text: str) -> bool:
    """Whether Python finds the same host in `text`. It does not for `0x7f.1`, `%61.com` or `faß.de`."""
    host = urlsplit(text).hostname or ""
    if url.hostname.startswith("["):
        return ":" in host
    return bool(_HOST_NAME.fullmatch(url.hostname)) and host.encode("idna").decode() == url.hostname


def _prefix(template: Template, values: Values) -> _Prefix:
    text = template.url(values)
    # A `*` in a value is no wildcard.
    subdomains = not template.whole and bool(_WILDCARD.match(text))
    if subdomains:
        text = text.replace("*.", "", 1)
    if "*" in text and not template.whole:
        raise OutOfBounds("may have a * only as in https://*.example.com; all that is under its path is allowed")
    if "?" in text or "#" in text:
        raise OutOfBounds("must not have a query or a fragment")
    return _Prefix(_parsed(text), subdomains)


def _checked(template: Template, node: Node) -> Template:
    # A whole value is not known yet. Its example still loads the parser, so that the first call need not.
    example = "https://example.com" if template.whole else "a"
    try:
        _prefix(template, dict.fromkeys(template.names, example))
    except OutOfBounds as fault:
        raise node.error(str(fault)) from None
    return template


def _urls(prefixes: tuple[Template, ...], node: Node) -> Urls:
    if not prefixes:
        raise node.error("needs at least one URL")
    return Urls(prefixes)


URLS = list_of(TEMPLATE.then(_checked)).then(_urls).about("A URL with one of these origins, under its path.")
