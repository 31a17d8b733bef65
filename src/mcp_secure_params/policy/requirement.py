"""`require`: the claims that a caller must have."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from typing import Any

from mcp_secure_params.core.notation.node import Node
from mcp_secure_params.core.notation.shapes import WORDS, mapping_of
from mcp_secure_params.policy.caller import Caller
from mcp_secure_params.policy.templates import as_text

SCOPE = "scope"


@dataclass(frozen=True, slots=True)
class Requirement:
    """Claims, each with the values that will do. Every claim must be met, by any one of its values."""

    claims: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    def unmet(self, caller: Caller) -> list[str]:
        """The claims that `caller` does not meet."""
        return [name for name, wanted in self.claims.items() if _held(caller, name).isdisjoint(wanted)]


def scopes_of(caller: Caller) -> set[str]:
    # RFC 9068 has `scope`, with spaces between the names. Entra writes the same under `scp`, and Okta a list.
    granted = [*_items(caller.claims.get(SCOPE)), *_items(caller.claims.get("scp"))]
    return {scope for each in granted if isinstance(each, str) for scope in each.split(" ")}


def _held(caller: Caller, name: str) -> Set[str | None]:
    return scopes_of(caller) if name == SCOPE else set(map(_spelt, _items(caller.claims.get(name))))


def _items(claim: Any) -> list[Any]:
    return claim if isinstance(claim, list) else [claim]


def _spelt(value: Any) -> str | None:
    return str(value).lower() if isinstance(value, bool) else as_text(value)


def _some(words: tuple[str, ...], node: Node) -> tuple[str, ...]:
    if not words:
        raise node.error("needs at least one value that will do")
    return words


REQUIREMENT = mapping_of(WORDS.then(_some)).then(lambda claims, _: Requirement(claims))
