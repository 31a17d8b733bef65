"""Parameters mirrored into `Mcp-Param-*` headers (MCP 2026-07-28, Streamable HTTP, "Request Metadata")."""

import base64
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from mcp_secure_params.core.errors import Reason, Refusal, SchemaError
from mcp_secure_params.core.names import quote
from mcp_secure_params.core.protocol import Json

ANNOTATION = "x-mcp-header"
PREFIX = "mcp-param-"
# JavaScript's largest exact integer, which the spec sets as the bound.
MAX_INTEGER = 2**53 - 1

_TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_WRAPPED = re.compile(r"=\?base64\?(.*)\?=", re.DOTALL)
_ZERO_FRACTION = re.compile(r"(?<=[0-9])\.0+\Z")


def encode_header(text: str) -> str:
    """`text` as a header value: itself if it is plain ASCII, or else wrapped in Base64."""
    if text.isascii() and text.isprintable() and text == text.strip() and not _WRAPPED.fullmatch(text):
        return text
    return f"=?base64?{base64.b64encode(text.encode(errors='surrogatepass')).decode()}?="


def decode_header(header: str | None) -> str | None:
    """The text that a header value stands for, or None if it is absent or malformed."""
    if header is None or not header.isascii():
        return None
    if not (wrapped := _WRAPPED.fullmatch(header)):
        return header
    try:
        return base64.b64decode(wrapped[1], validate=True).decode(errors="surrogatepass")
    except ValueError:
        return None


@dataclass(frozen=True, slots=True)
class Mirror:
    """One annotated property: the header's name in lower case, and the keys that lead to the value."""

    header: str
    path: tuple[str, ...]

    def value_in(self, values: Mapping[str, Any]) -> Any:
        value: Any = values
        for key in self.path:
            value = value.get(key) if isinstance(value, Mapping) else None
        return value

    def text_in(self, values: Mapping[str, Any]) -> str | None:
        """What the header must say for `values`, or None if it must be absent."""
        value = self.value_in(values)
        if isinstance(value, bool):
            return "true" if value else "false"
        if isinstance(value, int | float | Decimal):
            if not -MAX_INTEGER <= value <= MAX_INTEGER:
                raise Refusal(Reason.INVALID_VALUE, f"The number for the {self.header} header is past 2**53 - 1")
            return str(int(value) if value == int(value) else value)
        return value if isinstance(value, str) else None


def find_mirrors(*schemas: Json) -> tuple[Mirror, ...]:
    """The annotated properties of a tool's schemas. Raises SchemaError for an annotation that MCP forbids."""
    mirrors = tuple(mirror for schema in schemas for mirror in _annotated(schema, ()))
    if len({mirror.header for mirror in mirrors}) < len(mirrors):
        raise SchemaError(f"two parameters have the same {ANNOTATION}")
    return mirrors


def _annotated(schema: Json, path: tuple[str, ...]) -> Iterator[Mirror]:
    if path and ANNOTATION in schema:
        name, kind = schema[ANNOTATION], schema.get("type")
        if not (isinstance(name, str) and _TOKEN.fullmatch(name)):
            raise SchemaError(f"the {ANNOTATION} of {quote(path[-1])} is not a valid header name")
        kinds = kind if isinstance(kind, list) else [kind]
        if not all(kind in ("string", "integer", "boolean", "null") for kind in kinds):
            raise SchemaError(f"{quote(path[-1])} has an {ANNOTATION}, so its type must be string, integer or boolean")
        yield Mirror(PREFIX + name.lower(), path)
    properties = schema.get("properties")
    if isinstance(properties, dict):
        for key, child in properties.items():
            if isinstance(child, dict) and (ANNOTATION in child or "properties" in child):
                yield from _annotated(child, (*path, key))


def mirror_headers(mirrors: tuple[Mirror, ...], values: Mapping[str, Any]) -> dict[str, str]:
    """The headers that a client sends along with `values`."""
    return {mirror.header: encode_header(text) for mirror in mirrors if (text := mirror.text_in(values)) is not None}


def check_headers(mirrors: tuple[Mirror, ...], values: Mapping[str, Any], headers: Mapping[str, str]) -> None:
    """Refuse `headers`, looked up in lower case, unless they say what the body says."""
    for mirror in mirrors:
        expected, sent = mirror.text_in(values), headers.get(mirror.header)
        if expected is None and sent is None:
            continue
        text = decode_header(sent)
        if text and not isinstance(mirror.value_in(values), str):
            text = _ZERO_FRACTION.sub("", text)  # numbers are compared as numbers: 42.0 is 42
        if text is None or text != expected:
            raise Refusal(Reason.HEADER_MISMATCH, f"The {mirror.header} header is missing or does not match the body")
