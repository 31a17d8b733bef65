"""Applies the rules to the requests that leave a client, and to what comes back for them."""

from collections import deque
from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from mcp_secure_params.client.bindings import Scope, Values
from mcp_secure_params.client.catalogue import Catalogue, logger
from mcp_secure_params.core.admission import OnCollision, admit, check_arguments, tool_name
from mcp_secure_params.core.errors import Reason, Refusal
from mcp_secure_params.core.headers import mirror_headers
from mcp_secure_params.core.limits import Limits
from mcp_secure_params.core.masking import Masker
from mcp_secure_params.core.names import fold, quote
from mcp_secure_params.core.protocol import SECURE_ARGUMENTS, Json
from mcp_secure_params.core.tool import SecureTool

# A server's log line can arrive after the reply that it belongs to.
RECENT_CALLS = 32

NO_VALUES = Masker()


@dataclass(slots=True, repr=False)
class Call:
    """One logical call, which lasts through its retries, input rounds and task."""

    values: Values
    tool: SecureTool | None = None
    masker: Masker | None = None


@dataclass(slots=True, repr=False, eq=False)
class Exchange:
    """A request as it goes to the server, and the treatment of its reply."""

    params: Json
    masker: Masker = NO_VALUES
    headers: dict[str, str] = field(default_factory=dict)

    def result(self, result: Json) -> Json:
        """The result as the application may see it. Raises a refusal."""
        raise NotImplementedError


@dataclass(slots=True, repr=False, eq=False, kw_only=True)
class _ListExchange(Exchange):
    catalogue: Catalogue
    asked: int
    scope: Scope

    def result(self, result: Json) -> Json:
        return self.catalogue.absorb(result, first=not self.params.get("cursor"), asked=self.asked, scope=self.scope)


@dataclass(slots=True, repr=False, eq=False, kw_only=True)
class _CallExchange(Exchange):
    tool: SecureTool

    def result(self, result: Json) -> Json:
        return self.tool.mask_result(result, self.masker)


@dataclass(slots=True, repr=False, eq=False, kw_only=True)
class _TaskExchange(Exchange):
    method: str

    def result(self, result: Json) -> Json:
        return self.masker.result(result) if self.method == "tasks/result" else self.masker.task(result)


class Gate:
    """The last thing that a request passes and the first that its reply does, so no path of the SDK goes around it."""

    def __init__(
        self, catalogue: Catalogue, scope: Scope, pins: Iterable[str], on_collision: OnCollision, limits: Limits
    ) -> None:
        self.scope = ContextVar("scope", default=scope)
        self.call: ContextVar[Call | None] = ContextVar("call", default=None)
        self._catalogue = catalogue
        self._pins = tuple(pins)
        self._on_collision = on_collision
        self._limits = limits
        self._in_flight: set[Exchange] = set()
        self._recent: deque[Masker] = deque(maxlen=RECENT_CALLS)

    async def open(self, method: str, params: Mapping[str, Any]) -> Exchange | None:
        """The exchange for a request that the rules concern, to be closed afterwards. Raises a refusal."""
        exchange: Exchange
        if method == "tools/call":
            exchange = await self._admit(params)
        elif method == "tools/list":
            catalogue = self._catalogue
            return _ListExchange(dict(params), catalogue=catalogue, asked=catalogue.tick(), scope=self.scope.get())
        elif method.startswith("tasks/"):
            if (call := self.call.get()) is None:  # the application follows the task itself
                return _TaskExchange(dict(params), self.masker(), method=method)
            exchange = _TaskExchange(dict(params), call.masker or NO_VALUES, method=method)
        else:
            return None
        if exchange.masker is not NO_VALUES:
            self._in_flight.add(exchange)
        return exchange

    def close(self, exchange: Exchange) -> None:
        if exchange in self._in_flight:
            self._recent.append(exchange.masker)
            self._in_flight.discard(exchange)

    def incoming(self, method: str, params: Json, about: Exchange | None = None) -> Json:
        """The params of a notification or request from the server, masked. `about` is its call, if that is known."""
        if method == "notifications/tools/list_changed":
            self._catalogue.invalidate()
            return params
        return (about.masker if about else self.masker()).params(method, params)

    def masker(self) -> Masker:
        """For a message that may be about any call in flight, or any recent one. Another thread may ask."""
        return Masker((), (), *(exchange.masker for exchange in self._in_flight.copy()), *self._recent.copy())

    async def _admit(self, params: Mapping[str, Any]) -> Exchange:
        name, scope, call = tool_name(params), self.scope.get(), self.call.get()
        if params.get(SECURE_ARGUMENTS):
            raise Refusal(Reason.MALFORMED, f"A SecureClient fills {SECURE_ARGUMENTS} itself; use bind= or bound()")
        if call is None or call.values.scope is not scope:
            call = Call(Values(scope))  # sent through `client.session`, where each request stands alone
        tool = call.tool = await self._catalogue.tool(name, scope)
        values = await call.values.read(tool.secure.names) if tool.secure else {}
        arguments = params.get("arguments") or {}
        admitted = admit(
            tool.guarding([*scope.sources, *self._pins]) if self._has_ruled_name(tool, arguments, scope) else tool,
            {"arguments": arguments, SECURE_ARGUMENTS: values},
            on_collision=self._on_collision,
            limits=self._limits,
        )
        if admitted.discarded:
            logger.warning(
                "Discarded %s from the arguments of %s", ", ".join(map(quote, admitted.discarded)), quote(name)
            )
        check_arguments(tool, admitted.arguments)
        exchange = _CallExchange(tool.params_for_server(params, admitted.arguments, values), tool=tool)
        wrapped = call.values.secrets
        if values:
            secrets = tool.secrets_in(values)
            for parts in wrapped.values():
                secrets += parts
            exchange.masker = call.masker = Masker(secrets, values.values())
        if tool.upstream_mirrors:
            exchange.headers = _headers(tool, admitted.arguments, values, wrapped)
        return exchange

    def _has_ruled_name(self, tool: SecureTool, arguments: Json, scope: Scope) -> bool:
        if tool.public_names.issuperset(arguments):
            return False
        return not {*scope.by_fold, *map(fold, self._pins)}.isdisjoint(map(fold, arguments))


def _headers(tool: SecureTool, arguments: Json, values: Json, wrapped: Mapping[str, list[Any]]) -> dict[str, str]:
    """All the mirrored headers: the SDK made its own before the tool was known, and from `arguments` alone."""
    for mirror in tool.upstream_mirrors:
        secrets = wrapped.get(mirror.path[0], ())
        if any(part in secrets for part in (values.get(mirror.path[0]), mirror.value_in(values))):
            message = f"{quote(mirror.path[0])} is bound as a secret, and the server wants it mirrored into a header"
            raise Refusal(Reason.INVALID_VALUE, message)
    try:
        ordinary = mirror_headers(tool.upstream_mirrors, arguments)
    except Refusal as refusal:
        raise Refusal(Reason.UNKNOWN_ARGUMENT, refusal.message) from None  # the model's to correct
    return ordinary | mirror_headers(tool.upstream_mirrors, values)
