"""`bind` and `expose`."""

import os
import re
from typing import Any

from mcp_secure_params.config.settings import Claim, Exposure, File, Rules, Source, Text
from mcp_secure_params.core.notation.node import Node
from mcp_secure_params.core.notation.shapes import (
    FLAG,
    PATH,
    TEXT,
    WORD,
    WORDS,
    Shape,
    json_text,
    mapping_of,
    one_key,
    record,
)
from mcp_secure_params.core.notation.variables import NAME, variables_in
from mcp_secure_params.core.protocol import Json


def _value(node: Node) -> tuple[str, tuple[str, ...]]:
    return TEXT.read(node) if isinstance(node.value, str) else json_text(node), variables_in(node)


def _variable(name: str, node: Node) -> tuple[str, tuple[str, ...]]:
    # The name is quoted only if it looks like one: `env: ${KEY}` and `env: hunter2` put the secret in its place.
    if variables_in(node) or not re.fullmatch(NAME, name):
        raise node.error("expected the bare name of an environment variable, such as ORDERS_KEY")
    if not (text := os.environ.get(name)):
        raise node.error(f"{f'the variable {name}' if name.isupper() else 'this variable'} is not set, or is empty")
    return text, (name,)


def _claim(keys: tuple[str, ...], node: Node) -> tuple[str, ...]:
    if not keys:
        raise node.error("needs the name of a claim, or the list of keys that lead to one")
    return keys


_CLAIM = WORDS.then(_claim)
_SOURCES: dict[str, Shape[Any]] = {
    "value": Shape({}, _value).about("Text, or a list or mapping, which is read as JSON."),
    "env": WORD.then(_variable).about("The name of an environment variable. Secret by default."),
    "file": PATH.about("A file, which is read again when it changes. Secret by default."),
    "claim": _CLAIM.about("A claim of the caller's token. A nested claim is a list of keys."),
}
_SECRET = FLAG.about("Whether to mask the value in everything that comes back.")
_SOURCE = record({**_SOURCES, "secret": _SECRET})


def _source(node: Node) -> Source:
    given: Json = _SOURCE.read(node) if isinstance(node.value, dict) else {"value": _value(node)}
    kind = one_key(given, _SOURCES, node)
    secret = given.get("secret", kind in ("env", "file"))
    if kind == "file":
        return File(given[kind], secret)
    if kind == "claim":
        return Claim(given[kind], secret)
    text, variables = given[kind]
    return Text(text, secret, variables)


_EXPOSURES = mapping_of(
    record(
        {
            "required": FLAG.about("Whether the host must supply it. True by default."),
            "secret": _SECRET,
            "in_claim": _CLAIM.about("A claim of the caller's token that lists the values that it may choose."),
        }
    ).then(lambda given, _: Exposure(**given))
)


def _exposures(node: Node) -> dict[str, Exposure]:
    if isinstance(node.value, dict):
        return _EXPOSURES.read(node)
    return dict.fromkeys(WORDS.read(node), Exposure())


_BINDINGS = mapping_of(Shape({"anyOf": [TEXT.schema, {"type": "array"}, _SOURCE.schema | {"type": "object"}]}, _source))
_EXPOSED = Shape({"anyOf": [_EXPOSURES.schema, WORDS.schema]}, _exposures)
RULE_FIELDS: dict[str, Shape[Any]] = {
    "bind": _BINDINGS.named("bind").about("Parameters that the proxy supplies."),
    "expose": _EXPOSED.named("expose").about("Parameters that the host supplies, in secureArguments."),
}


def rules(given: Json, node: Node) -> Rules:
    """The rules of a record that has `RULE_FIELDS`."""
    bind, expose = given.get("bind", {}), given.get("expose", {})
    if both := sorted(bind.keys() & expose.keys()):
        raise node.error(f"{both[0]!r} is under both bind and expose; keep one of them")
    return Rules(bind, expose)


def uses_claims(rules: Rules) -> bool:
    bound = any(isinstance(source, Claim) for source in rules.bind.values())
    return bound or any(exposure.in_claim for exposure in rules.expose.values())
