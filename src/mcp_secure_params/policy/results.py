"""Reads the data in a tool's result, for the rules that judge it, and writes it back.

Data is in `structuredContent`, or else in text that is JSON. Servers on the Python SDK wrap whatever is not an object
as `{"result": ...}`, even text that is JSON itself, so what is inside such a wrapper counts too.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import msgspec

from mcp_secure_params.core.notation.shapes import WORD
from mcp_secure_params.core.protocol import Json, without
from mcp_secure_params.policy.templates import as_text

WHOLE = "."
"""The path to the data itself."""

AT = WORD.about("A dotted path in the result, which passes through lists.")

_decode = msgspec.json.Decoder(float_hook=Decimal).decode
_encode = msgspec.json.Encoder(decimal_format="number").encode


@dataclass(frozen=True, slots=True, repr=False)
class Reading:
    """One way to read a result: its data, and the `structuredContent` for other data of the same form."""

    data: Any
    structured: Callable[[Any], Any] | None = None

    def result_with(self, data: Any, result: Json) -> Json:
        """`result` with `data` alone. Its other content goes, since that may describe what was taken out."""
        written = {**without(result, "structuredContent"), "content": [{"type": "text", "text": to_json(data)}]}
        return {**written, "structuredContent": self.structured(data)} if self.structured else written


def readings(result: Json) -> Iterator[Reading]:
    """The ways to read `result`, the likeliest first. A tool error has none."""
    if result.get("isError"):
        return
    if (structured := result.get("structuredContent")) is not None:
        yield Reading(structured, lambda data: data)
        match structured:
            case {"result": str(text)} if len(structured) == 1:
                yield Reading(json_or_text(text), lambda data: {"result": to_json(data)})
            case {"result": inner} if len(structured) == 1:
                yield Reading(inner, lambda data: {"result": data})
    elif (blocks := texts_of(result)) is not None:
        documents = [json_or_text(text) for text in blocks]
        if len(documents) == 1:
            yield Reading(documents[0])
        yield Reading(documents)  # the Python SDK writes a list as one block for each item


def texts_of(result: Json) -> list[str] | None:
    """The text of each block of content, or None unless all are text."""
    blocks = result.get("content")
    if not isinstance(blocks, list):
        return None
    texts = [block.get("text") for block in blocks if isinstance(block, dict) and block.get("type") == "text"]
    strings = [text for text in texts if isinstance(text, str)]
    return strings if len(strings) == len(blocks) else None


def found_in(result: Json, path: str) -> list[Any]:
    """What is at `path`, in the first reading of `result` that has anything there."""
    found = (values_at(reading.data, path) for reading in readings(result))
    return next((values for values in found if any(value is not None for value in values)), [])


def values_at(data: Any, path: str) -> list[Any]:
    """The values at a dotted `path`, which passes through lists. There is a None for each place that lacks one."""
    if isinstance(data, list):
        return [value for item in data for value in values_at(item, path)] or [None]
    if path == WHOLE:
        return [data]
    key, rest = first_step(data, path)
    return [None] if key is None else values_at(data[key], rest)


def first_step(data: Any, path: str) -> tuple[str | None, str]:
    """The key of `data` with which `path` starts, if any, and the rest. A key that has a dot in it wins."""
    key = path
    while isinstance(data, dict) and key:
        if key in data:
            return key, path[len(key) + 1 :] or WHOLE
        key = key.rpartition(".")[0]
    return None, path


def all_among(values: list[Any], wanted: list[str]) -> bool:
    """Whether there are values, and each is one of `wanted`. A number counts as its digits."""
    return bool(values) and all(as_text(value) in wanted for value in values)


def json_or_text(text: str) -> Any:
    """The JSON value that `text` spells, or else `text` itself."""
    try:
        return _decode(text)
    except (ValueError, ArithmeticError, RecursionError):
        return text


def to_json(data: Any) -> str:
    return _encode(data).decode()
