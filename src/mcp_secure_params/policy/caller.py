"""Who sent a request."""

from collections.abc import Set
from dataclasses import dataclass, field

from mcp_secure_params.core.protocol import Json


@dataclass(frozen=True, slots=True)
class Caller:
    """The holder of a verified token or API key. `id` is None where callers are not authenticated."""

    id: str | None = None
    claims: Json = field(default_factory=dict, repr=False)
    expires: float = float("inf")
    held: dict[str, Set[str | None]] = field(default_factory=dict, init=False, repr=False, compare=False)
    """The values of each claim that `require` has asked about, which hold for as long as the token does."""


ANONYMOUS = Caller()
