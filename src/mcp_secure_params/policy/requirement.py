"""`require`: the claims that a caller must have."""

import re
from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from typing import Any

from mcp_secure_params.core.notation.node import Node
from mcp_secure_params.core.notation.shapes import WORD, WORDS, list_of, mapping_of
from mcp_secure_params.core.protocol import Json
from mcp_secure_params.policy.caller import Caller
from mcp_secure_params.policy.templates import spelt

SCOPE = "scope"
# RFC 9068 has `scope`, with spaces between the names. Entra writes the same under `scp`, and Okta a list.
SCOPE_CLAIMS = (SCOPE, "scp")

_SCOPE_NAME = re.compile(r"[!#-\[\]-~]+")  # RFC 6749, section 3.3


@dataclass(frozen=True, slots=True)
class Requirement:
    """Claims, each with the values that will do. Every claim must be met, by any one of its values."""

    claims: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    def unmet(self, caller: Caller) -> list[str]:
        """The claims that `caller` does not meet."""
        return [name for name, wanted in self.claims.items() if _held(caller, name).isdisjoint(wanted)]


def scopes_of(caller: Caller) -> set[str]:
    granted = [each for claim in SCOPE_CLAIMS for each in _items(caller.claims.get(claim))]
    return {scope for each in granted if isinstance(each, str) for scope in each.split(" ")}


def _held(caller: Caller, name: str) -> Set[str | None]:
    if (held := caller.held.get(name)) is None:
        held = scopes_of(caller) if name == SCOPE else set(map(spelt, _items(_claim(caller.claims, name))))
        caller.held[name] = held
    return held


def _claim(claims: Json, name: str) -> Any:
    """The claim with this very name, or else the nested one that its dots lead to, such as `realm_access.roles`."""
    if name in claims:
        return claims[name]
    value: Any = claims
    for key in name.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _items(claim: Any) -> list[Any]:
    return claim if isinstance(claim, list) else [claim]


def _some(words: tuple[str, ...], node: Node) -> tuple[str, ...]:
    if not words:
        raise node.error("needs at least one value that will do")
    return words


def _scope(word: str, node: Node) -> str:
    if not _SCOPE_NAME.fullmatch(word):
        raise node.error(
            "expected the name of one scope, in ASCII and without spaces or quotes; list several as [a, b]"
        )
    return word


def _requirement(claims: dict[str, tuple[str, ...]], node: Node) -> Requirement:
    for name, key, value in node.entries():
        if name == SCOPE:
            SCOPES.read(value)
        elif name in SCOPE_CLAIMS:
            raise key.error(f"write {SCOPE}, which reads this claim too")
    return Requirement(claims)


SCOPES = list_of(WORD.then(_scope))
REQUIREMENT = mapping_of(WORDS.then(_some)).then(_requirement)
