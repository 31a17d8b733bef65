"""Text with `${value:NAME}` in it.

A value stays text: it never changes the structure of what it is put into. So there is one way to fill a template for
each kind of place, and each refuses a value that the place would read as more than text.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from typing import Any
from urllib.parse import quote as percent_encoded

from mcp_secure_params.core.errors import Reason, Refusal
from mcp_secure_params.core.names import quote
from mcp_secure_params.core.notation.node import Node
from mcp_secure_params.core.notation.shapes import TEXT, Shape, patterns_of, scalar, sound
from mcp_secure_params.core.notation.variables import ValueReference, pieces

# With a longer exponent, it is past what a Decimal or any server holds.
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]{1,9})?")

Values = Mapping[str, Any]
"""Secure values, by name."""

_WORD = re.compile(r"\w[\w.-]*", re.ASCII)
_HOST_LABEL = re.compile(r"[A-Za-z0-9]([A-Za-z0-9-]*[A-Za-z0-9])?")
_ENDS_IN_HOST = re.compile(r"[^/]*//[^/?#]*")


@dataclass(frozen=True)
class Template:
    """Literal text and references to secure values, in order. Its methods raise a refusal that quotes no value."""

    parts: tuple[str | ValueReference, ...] = field(repr=False)

    @classmethod
    def of(cls, parts: Iterable[str | ValueReference]) -> "Template":
        """The template of `parts`, in which no text is empty or follows other text."""
        joined: list[str | ValueReference] = []
        for part in parts:
            if isinstance(part, str) and joined and isinstance(joined[-1], str):
                joined[-1] += part
            elif part:
                joined.append(part)
        return cls(tuple(joined))

    @cached_property
    def names(self) -> frozenset[str]:
        """The values that it uses."""
        return frozenset(part.name for part in self.parts if isinstance(part, ValueReference))

    @cached_property
    def constant(self) -> str | None:
        """Its text, if it uses no value."""
        return None if self.names else "".join(map(str, self.parts))

    @cached_property
    def whole(self) -> str | None:
        """The name of the value, if the template is that one value and nothing else."""
        return next(iter(self.names)) if self.names and len(self.parts) == 1 else None

    def fill(self, values: Values, write: Callable[[str], str | None], kind: str) -> str:
        """The text, with each value as `write` has it. That returns None for a value that is not of this `kind`."""
        return "".join(part if isinstance(part, str) else _written(part, values, write, kind) for part in self.parts)

    def value(self, values: Values) -> Any:
        """A whole value with its own type, such as a list, or else the text."""
        return values[self.whole] if self.whole else self.text(values)

    def text(self, values: Values) -> str:
        return self.fill(values, str, "text")

    def texts(self, values: Values) -> list[str]:
        """The text, or each item of a whole value that is a list."""
        return [self.text(each) for each in self.alternatives(values)]

    def alternatives(self, values: Values) -> list[Values]:
        """`values`, once for each item if the template is a whole value that is a list."""
        if self.whole and isinstance(items := values[self.whole], list):
            return [{self.whole: item} for item in items]
        return [values]

    def line(self, values: Values) -> str:
        """The text for a header."""
        return self.fill(values, lambda text: text if text.isascii() and text.isprintable() else None, "one line")

    def words(self, values: Values) -> str:
        """The text for a search or a query, where a space or a quote in a value would start a term of its own."""
        return self.fill(values, lambda text: text if _WORD.fullmatch(text) else None, "one plain word")

    def path(self, values: Values) -> str:
        """The text for a path. A value is the whole path, or else one segment."""
        return self.text(values) if self.whole else self.fill(values, _segment, "one segment of a path")

    def url(self, values: Values) -> str:
        """The text for a URL. A value is the whole URL, one label of its host, or else one segment, percent-encoded."""
        if self.whole:
            return self.text(values)
        url = ""
        for part in self.parts:
            if isinstance(part, str):
                url += part
            elif _ENDS_IN_HOST.fullmatch(url):
                url += _written(part, values, _host_label, "one label of a host's name")
            else:
                url += percent_encoded(_written(part, values, _segment, "one segment of a URL"), safe="")
        return url

    def filled_as_it_looks(self, values: Values) -> Any:
        """The value for a parameter, of which nothing says whether it is a URL or a path but the text itself."""
        own_text = "".join(part for part in self.parts if isinstance(part, str))
        if "://" in own_text:
            return self.url(values)
        return self.path(values) if "/" in own_text or "\\" in own_text else self.value(values)

    def regex(self, values: Values, literal: Callable[[str], str] = str) -> str:
        """A regular expression in which each value is literal. `literal` translates the template's own text."""
        return "".join(
            literal(part) if isinstance(part, str) else f"(?:{_written(part, values, escaped, 'text')})"
            for part in self.parts
        )


def as_text(value: Any) -> str | None:
    """A string or a number as text, and None for anything else."""
    if isinstance(value, str):
        return value
    return str(value) if isinstance(value, int | float | Decimal) and not isinstance(value, bool) else None


def as_number(value: Any) -> Decimal | None:
    """A number, or text that is one in JSON, in a form in which 22, 22.0 and 2.2e1 are equal. Otherwise None."""
    text = as_text(value)
    return Decimal(text) if text and _NUMBER.fullmatch(text) else None


def spelt(value: Any) -> str | None:
    """As `as_text`, but a boolean is spelt too."""
    return str(value).lower() if isinstance(value, bool) else as_text(value)


def names_in(templates: Iterable[Template]) -> frozenset[str]:
    """The values that any of `templates` uses."""
    return frozenset(name for template in templates for name in template.names)


def escaped(text: str) -> str:
    """A regular expression that matches `text` alone."""
    # Not re.escape, which also escapes characters such as the space, and JSON Schema's dialect forbids that.
    return re.sub(r"[\\^$.*+?()\[\]{}|/]", r"\\\g<0>", text).replace("-", r"\x2d")


def _written(reference: ValueReference, values: Values, write: Callable[[str], str | None], kind: str) -> str:
    # An empty value would leave what surrounds it, such as the folder of all tenants.
    text = as_text(values[reference.name])
    if not text or (written := write(text)) is None:
        raise Refusal(Reason.INVALID_VALUE, f"The secure value {quote(reference.name)} must be {kind}")
    return written


def _segment(text: str) -> str | None:
    # Windows drops dots and spaces from the end of a name.
    climbs = not text.strip(". ")
    return None if climbs or "/" in text or "\\" in text or not text.isprintable() else text


def _host_label(text: str) -> str | None:
    return text if _HOST_LABEL.fullmatch(text) else None


def _template(node: Node) -> Template:
    return Template.of(sound(part, node) if isinstance(part, str) else part for part in pieces(node, scalar(node)))


def _not_empty(template: Template, node: Node) -> Template:
    if template.constant is not None and not template.constant.strip():
        raise node.error("cannot be empty")
    return template


ANY_TEMPLATE = Shape(TEXT.schema, _template)
TEMPLATE = ANY_TEMPLATE.then(_not_empty)
TEMPLATES = patterns_of(TEMPLATE)
