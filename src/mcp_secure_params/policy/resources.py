"""`resources`: the URIs that a caller may list, read and watch."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any
from urllib.parse import quote as percent_encoded
from urllib.parse import unquote

from mcp_secure_params.core.errors import Reason, Refusal
from mcp_secure_params.core.protocol import Json
from mcp_secure_params.core.schema.patterns import matcher
from mcp_secure_params.policy.templates import Template, Values, escaped

# Longer than any URI that a server takes.
MAX_URI_LENGTH = 8192
# A server may decode a URI once in its router, and again in its handler.
MAX_DECODINGS = 3

# A dot segment, or what a parser may drop or read as a separator.
_CLIMBS = re.compile(r"[/:;] *\.\.[. ]*+(?:$|[/;?#])|[\\\x00-\x1f\x7f]")
# What `*` and `**` stand for. Neither takes a query, which could name another tenant.
_STAR, _STARS = "[^/?#@]*", "[^?#]*"
_VARIABLE = re.compile(r"\{[+#./;?&]?([^{}]*)\}")


class ResourceBounds:
    """The patterns under `resources`, with one caller's values. One whose value is missing opens nothing."""

    def __init__(self, patterns: Iterable[Template], values: Values) -> None:
        self._uris: set[str] = set()
        """Those that a whole value names. There may be thousands, so they are not compiled."""
        self._expressions: list[str] = []
        self._by_segment: list[list[str]] = []
        for pattern in patterns:
            with suppress(Refusal):
                if pattern.whole:
                    self._uris.update(pattern.texts(values))
                else:
                    self._add(pattern, values)

    def admits(self, uri: Any) -> bool:
        if not isinstance(uri, str) or len(uri) > MAX_URI_LENGTH or _may_climb(uri):
            return False
        return uri in self._uris or any(matcher(expression)(uri) for expression in self._expressions)

    def check(self, uri: Any) -> None:
        if not self.admits(uri):
            raise Refusal(Reason.OUT_OF_BOUNDS, "The resource does not exist, or is not available to you")

    def may_admit(self, template: Any) -> bool:
        """Whether a URI template could name a resource that is admitted, as far as its fixed segments tell."""
        segments = template.split("/") if isinstance(template, str) else []
        return bool(segments) and any(all(map(_may_agree, segments, pattern)) for pattern in self._by_segment)

    def filtered(self, result: Json) -> Json:
        """The result of a list or a read, without the resources and templates that are not the caller's."""
        kept = dict(result)
        for key, member, admits in (
            ("resources", "uri", self.admits),
            ("contents", "uri", self.admits),
            ("resourceTemplates", "uriTemplate", self.may_admit),
        ):
            if key in result:
                items = result[key] if isinstance(result[key], list) else []
                kept[key] = [each for each in items if isinstance(each, dict) and admits(each.get(member))]
        return kept

    def completes(self, template: str, arguments: Json) -> bool:
        """Whether `template` names an admitted resource with these `arguments`, whatever the others will be."""
        filled = _VARIABLE.sub(lambda name: percent_encoded(str(arguments.get(name[1], "_"))), template)
        return self.admits(filled)

    def _add(self, pattern: Template, values: Values) -> None:
        pattern.path(values)  # refuses a value that is not one segment
        expression = pattern.regex(values, _with_stars)
        # At the end, a star takes the rest of the path.
        expression = re.sub(rf"{re.escape(_STAR)}\Z", lambda _: _STARS, expression)
        self._expressions.append(f"^{expression}$")
        self._by_segment.append(expression.split(escaped("/")))


def variables_of(template: str) -> list[str]:
    """The names of the variables in a URI template."""
    return _VARIABLE.findall(template)


def _with_stars(text: str) -> str:
    return _STARS.join(_STAR.join(map(escaped, part.split("*"))) for part in text.split("**"))


def _may_agree(segment: str, expression: str) -> bool:
    return "{" in segment or matcher(f"^{expression}$")(segment)


def _may_climb(uri: str) -> bool:
    for _ in range(MAX_DECODINGS):
        if _CLIMBS.search(uri):
            return True
        if (decoded := unquote(uri)) == uri:
            return False
        uri = decoded
    return True
