"""`bind`, `expose` and `values`: where each secure value comes from."""

import os
import re
from typing import Any

from mcp_secure_params.core.notation.node import Node
from mcp_secure_params.core.notation.shapes import (
    FLAG,
    TEXT,
    WORD,
    WORDS,
    Shape,
    json_text,
    mapping_of,
    one_key,
    record,
)
from mcp_secure_params.core.notation.variables import NAME, value_references, variables_in
from mcp_secure_params.core.protocol import Json
from mcp_secure_params.policy.literals import LITERAL
from mcp_secure_params.policy.sources import Claim, File, Header, Host, Source, Structure, Text
from mcp_secure_params.policy.templates import ANY_TEMPLATE, TEMPLATE, Template

_HEADER_NAME = re.compile(r"[A-Za-z0-9_.-]+")
# The caller's token and cookies go no further than the proxy.
_CALLERS_OWN = ("authorization", "cookie")


def _written(node: Node, secret: bool) -> Source:
    variables = variables_in(node)
    if isinstance(node.value, str):
        return Text(ANY_TEMPLATE.read(node), secret=secret, variables=variables)
    if any(value_references(node)):
        return Structure(LITERAL.read(node), secret=secret, variables=variables)
    return Text(Template.of([json_text(node)]), secret=secret, variables=variables)


def _from_variable(node: Node, secret: bool) -> Source:
    # The name is quoted only if it looks like one: `env: ${KEY}` and `env: hunter2` put the secret in its place.
    if not re.fullmatch(NAME, name := WORD.read(node)) or variables_in(node):
        raise node.error("expected the bare name of an environment variable, such as ORDERS_KEY")
    if not (text := os.environ.get(name)):
        raise node.error(f"{f'the variable {name}' if name.isupper() else 'this variable'} is not set, or is empty")
    return Text(Template.of([text]), secret=secret, variables=(name,))


def _from_file(node: Node, secret: bool) -> Source:
    first, *rest = TEMPLATE.read(node).parts
    if isinstance(first, str):
        first = os.path.expanduser(first.lstrip() if rest else first.strip())
    # Not resolved: Kubernetes rotates a mounted file by pointing a link somewhere else.
    return File(Template.of([first, *rest]), node.file.absolute().parent, secret=secret)


def _claim(keys: tuple[str, ...], node: Node) -> tuple[str, ...]:
    if not keys:
        raise node.error("needs the name of a claim, or the list of keys that lead to one")
    return keys


def _header(name: str, node: Node) -> str:
    if not _HEADER_NAME.fullmatch(name):
        raise node.error("expected a header's name, such as X-Tenant")
    if name.lower() in _CALLERS_OWN:
        raise node.error("the caller's own credentials cannot be a value; use a claim, or a header of another name")
    return name


def _node(schema: Json, description: str) -> Shape[Node]:
    """A setting that is read later, once it is known whether it is a secret."""
    return Shape({"description": description, **schema}, lambda node: node)


_CLAIM = WORDS.then(_claim)
_SECRET = FLAG.about("Whether to mask the value in everything that comes back.")
_IN_CLAIM = _CLAIM.about("A claim of the caller's token that lists the values that it may choose.")
_KINDS: dict[str, Shape[Any]] = {
    "value": _node({}, "Text, or a list or mapping, which is read as JSON."),
    "env": _node(WORD.schema, "The name of an environment variable. Secret by default."),
    "file": _node(WORD.schema, "A file, which is read again when it changes. Secret by default."),
    "claim": _CLAIM.about("A claim of the caller's token. A nested claim is a list of keys."),
    "header": WORD.then(_header).about("A header of the caller's request."),
}
_OPTIONS: dict[str, Shape[Any]] = {
    "secret": _SECRET,
    "single": FLAG.about("With claim: take the one item of a list, or the one key of a mapping."),
    "in_claim": _IN_CLAIM,
}
_READERS = {"value": _written, "env": _from_variable, "file": _from_file}
_GOES_WITH = {"single": ("claim",), "in_claim": ("header", "host")}


def _source(kinds: dict[str, Shape[Any]], name: str) -> Shape[Source]:
    form = record({**kinds, **_OPTIONS})

    def read(node: Node) -> Source:
        given: Json = form.read(node) if isinstance(node.value, dict) else {"value": node}
        kind = one_key(given, kinds, node)
        secret = given.get("secret", kind in ("env", "file"))
        for option, others in _GOES_WITH.items():
            if option in given and kind not in others:
                raise node.error(f"{option} goes with {' or '.join(others)}, and not with {kind}")
        if kind in _READERS:
            return _READERS[kind](given[kind], secret)
        if kind == "claim":
            return Claim(given[kind], given.get("single", False), secret=secret)
        if kind == "header":
            return Header(given[kind], secret=secret, in_claim=given.get("in_claim"))
        if not given["host"]:
            raise node.error("write `host: true`, or name another source")
        return Host(secret=secret, in_claim=given.get("in_claim"))

    return Shape({"anyOf": [TEXT.schema, {"type": "array"}, form.schema | {"type": "object"}]}, read).named(name)


def _exposures(node: Node) -> dict[str, Host]:
    return _EXPOSURES.read(node) if isinstance(node.value, dict) else dict.fromkeys(WORDS.read(node), Host())


_EXPOSURES = mapping_of(
    record(
        {
            "required": FLAG.about("Whether the host must supply it. True by default."),
            "secret": _SECRET,
            "in_claim": _IN_CLAIM,
        }
    ).then(lambda given, _: Host(**given))
)

BIND = mapping_of(_source(_KINDS, "source")).named("bind")
EXPOSE = Shape({"anyOf": [_EXPOSURES.schema, WORDS.schema]}, _exposures).named("expose")
VALUES = mapping_of(
    _source({**_KINDS, "host": FLAG.about("The host supplies it.")}, "value"), r"[^{}\s]+", "not a name"
)
