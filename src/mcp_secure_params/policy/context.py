"""What an adapter tells the engine about one request, and what the engine notes about it in return."""

from collections.abc import Awaitable, Callable, Collection, Hashable, Mapping
from typing import Any, Protocol

from msgspec import field

from mcp_secure_params.core.masking import Masker
from mcp_secure_params.core.protocol import Json
from mcp_secure_params.core.records import Record
from mcp_secure_params.policy.caller import ANONYMOUS, Caller


class OwnRequest(Record):
    """A request that the engine itself makes of the server, such as a lookup."""

    method: str
    params: Json
    headers: Mapping[str, str] | None
    masker: Masker
    compartment: Hashable
    """Whose it is. See `View.compartment`."""


Send = Callable[[OwnRequest], Awaitable[Json | None]]
"""Returns the result, or None for an error, or for no answer within `Limits.lookup_seconds`."""


class HostBindings(Protocol):
    """The host's values, where the engine runs inside the host and they do not come as `secureArguments`."""

    @property
    def names(self) -> Collection[str]:
        """All the names that are bound. None of them is the model's to set."""

    @property
    def secrets(self) -> Mapping[str, list[Any]]:
        """The parts of the values read so far that the host marked as secret."""

    async def read(self, names: Collection[str]) -> Json:
        """The values of those of `names` that are bound."""


class Notes(Record, kw_only=True):
    """What the engine learned of a call, whether or not it admitted it."""

    tool: str | None = None
    """Set once the name is known to be one of the server's tools, so that it is safe as a label."""
    values: Json = field(default_factory=dict)
    """Its secure values, by name."""
    overridden: tuple[str, ...] = ()
    """The secure parameters that the model tried to set, whether the call was refused or they were discarded."""
    would_refuse: str | None = None
    """Under `observe`, the reason for which it would have been refused."""


class Context(Record):
    """The circumstances of one request."""

    caller: Caller = ANONYMOUS
    capable: bool = True
    """Whether the client declared the extension."""
    modern: bool = True
    headers: Mapping[str, str] | None = None
    """Those of an HTTP request, by their names in lower case."""
    send: Send | None = None
    bindings: HostBindings | None = None
    notes: Notes = field(default_factory=Notes)
