"""An `mcp.Client` that supplies secure parameters."""

import copy
import dataclasses
from collections.abc import Collection
from contextlib import AbstractContextManager, AsyncExitStack
from dataclasses import dataclass, field
from typing import Any, Self, get_args

import httpx2
from mcp import Client, MCPError, StdioServerParameters
from mcp.client import CacheMode, advertise
from mcp.server import MCPServer, Server
from mcp.shared.dispatcher import ProgressFnT
from mcp.types import CallToolResult, InputResponses, ListToolsResult, RequestParamsMeta, Tool
from pydantic import ValidationError

from mcp_secure_params.client import targets
from mcp_secure_params.client.bindings import Bindings, Bound, Scope, Values
from mcp_secure_params.client.catalogue import Catalogue
from mcp_secure_params.client.errors import CallRefused, names_a_reason, refused, without_values
from mcp_secure_params.client.gate import Call, Gate
from mcp_secure_params.client.in_process import GateExtension, screen_input_requests
from mcp_secure_params.client.streams import gated
from mcp_secure_params.core.admission import OnCollision
from mcp_secure_params.core.errors import INVALID_PARAMS, TOOL_ERRORS, Reason, Refusal
from mcp_secure_params.core.limits import DEFAULT_LIMITS, Limits
from mcp_secure_params.core.logs import protect_logs
from mcp_secure_params.core.names import quote
from mcp_secure_params.core.protocol import EXTENSION, TOOLBOX_EXTENSION, Json

# These are raised before a tool runs, and may only mean that its schema has changed.
_SIGNS_OF_CHANGE = frozenset({Reason.MISSING_VALUE, Reason.INVALID_VALUE, Reason.UNDECLARED_VALUE})


@dataclass(kw_only=True, eq=False)
class SecureClient(Client):
    """An `mcp.Client`, with the same targets and arguments, that keeps secure parameters out of a model's hands.

    Example:
        ```python
        async with SecureClient(url, bind={"token": fetch_token}) as client:
            with client.bound({"instance": "checkout-04"}):
                result = await client.call_tool("execute_sql", {"query": "select 1"})
        ```
    """

    bind: Bindings | None = field(default=None, repr=False)
    """Values for every call, by name: a constant, a `SecretStr`, or a sync or async callable that returns one."""

    pin: Collection[str] = ()
    """For a server without the extension: ordinary parameters to hide from the model and fill from the bindings."""

    on_collision: OnCollision = "reject"
    """Whether an argument named like a secure parameter stops the call, or is logged and left out."""

    limits: Limits = field(default=DEFAULT_LIMITS, repr=False)
    """The most tools that a server may list, and the most bytes of secure values in a call."""

    def __post_init__(self) -> None:
        if isinstance(self.pin, str):
            raise TypeError(f"pin= takes a list of names: pin=[{quote(self.pin)}]")
        if self.on_collision not in get_args(OnCollision):
            raise ValueError("on_collision= must be 'reject' or 'discard'")
        protect_logs()
        pins = self.pin = frozenset(self.pin)
        self._catalogue = Catalogue(lambda cursor: self.list_tools(cursor=cursor), pins, self.limits)
        scope = Scope({} if self.bind is None else self.bind)
        self._gate = Gate(self._catalogue, scope, pins, self.on_collision, self.limits)

        # The SDK builds its connection from these, and the application reads back what it passed.
        given = self.server, self.auth, self.keep_open_on_network_error, self.extensions
        self._install_gate()
        super().__post_init__()
        self.server, self.auth, self.keep_open_on_network_error, self.extensions = given

    def _install_gate(self) -> None:
        server = self.server
        in_process = isinstance(server, Server | MCPServer)
        ours = [advertise(TOOLBOX_EXTENSION), GateExtension(self._gate) if in_process else advertise(EXTENSION)]
        self.extensions = [*(self.extensions or ()), *ours]
        if isinstance(server, Server | MCPServer) or not isinstance(self.auth, httpx2.Auth | None):
            return  # the SDK explains what is wrong with `auth`
        if isinstance(server, str):
            self._keep_cache_apart(server)
            server = targets.http(server, self.auth, self.keep_open_on_network_error)
            self.auth, self.keep_open_on_network_error = None, False
        elif isinstance(server, StdioServerParameters):
            server = targets.stdio(server, self._gate.masker)
            self.keep_open_on_network_error = False
        self.server = gated(server, self._gate)

    def _keep_cache_apart(self, url: str) -> None:
        """What the SDK does for its response cache when it is the one that sees the URL and `auth`."""
        if self.cache is None:
            return
        if self.auth is not None and not self.cache.partition:
            self.cache = None  # `auth` can switch accounts between requests
        elif self.cache.store is not None and self.cache.target_id is None:
            self.cache = dataclasses.replace(self.cache, target_id=str(httpx2.URL(url).copy_with(userinfo=b"")))

    async def __aenter__(self) -> Self:
        await super().__aenter__()
        self._speed_up_result_checks()
        if isinstance(self.server, Server | MCPServer):
            screen_input_requests(self.session, self._gate)
        async with AsyncExitStack() as on_failure:
            on_failure.push_async_exit(self)
            try:
                if self.pin:
                    await self._catalogue.walk(self._gate.scope.get())
                    self._catalogue.check_pins()
            except Exception as error:
                failure = refused(error) if isinstance(error, Refusal) else error
            else:
                on_failure.pop_all()
                return self
        raise failure  # only now, or the SDK's task groups would wrap it in an ExceptionGroup

    def _speed_up_result_checks(self) -> None:
        """Let the compiled `outputSchema` pass good results. The SDK's slower validator still explains bad ones."""
        validate = self.session.validate_tool_result

        async def validate_quickly(name: str, result: CallToolResult) -> None:
            entry, structured = self._catalogue.entries.get(name), result.structured_content
            if not (entry and entry.tool and structured is not None and entry.tool.fits_output(structured)):
                await validate(name, result)

        self.session.validate_tool_result = validate_quickly  # type: ignore[method-assign]

    def bound(self, bindings: Bindings) -> AbstractContextManager[None]:
        """Add bindings for this task, and the tasks that it starts, until the block ends. Inner blocks win."""
        return Bound(self._gate.scope, bindings)

    def secure_schema(self, name: str) -> Json | None:
        """What a listed tool takes from the application, pinned parameters included, or None if it takes nothing."""
        entry = self._catalogue.entries.get(name)
        if entry is None or entry.tool is None:
            raise KeyError(f"No usable tool {quote(name)} has been listed; see what list_tools() returns")
        return copy.deepcopy(entry.tool.secure.schema) if entry.tool.secure else None

    async def list_tools(
        self, *, cursor: str | None = None, meta: RequestParamsMeta | None = None, cache_mode: CacheMode = "use"
    ) -> ListToolsResult:
        """A page of tools that is safe to hand to a model whole.

        It always comes from the server: the SDK's cache keys ignore capabilities, pins and bindings.
        """
        return await super().list_tools(cursor=cursor, meta=meta, cache_mode="bypass")

    async def all_tools(self) -> list[Tool]:
        """The tools of every page, for a loop that needs them at each step. Do not change them.

        The server is asked again only if it announced a change or the last answer is old.
        """
        scope = self._gate.scope.get()
        # Middleware may give each user a different list.
        return list(await (self._catalogue.walk(scope) if self.middleware else self._catalogue.whole(scope)))

    async def call_tool(
        self,
        name: str,
        arguments: dict[str, Any] | None = None,
        read_timeout_seconds: float | None = None,
        progress_callback: ProgressFnT | None = None,
        *,
        input_responses: InputResponses | None = None,
        request_state: str | None = None,
        meta: RequestParamsMeta | None = None,
    ) -> CallToolResult:
        """Call a tool with the model's `arguments` and the values bound in this task. See `mcp.Client.call_tool`.

        Raises:
            CallRefused: `arguments` sets a secure parameter, a value is missing or invalid, or the tool is not listed.
        """
        call = Call(Values(self._gate.scope.get()))
        token = self._gate.call.set(call)
        may_retry = True
        try:
            while True:
                try:
                    return await super().call_tool(
                        name,
                        arguments,
                        read_timeout_seconds,
                        progress_callback,
                        input_responses=input_responses,
                        request_state=request_state,
                        meta=meta,
                    )
                except Exception as error:
                    failure = _presentable(error, call)
                if isinstance(failure, CallRefused) and failure.reason in TOOL_ERRORS:
                    return CallToolResult.model_validate(Refusal(failure.reason, failure.message).as_tool_result())
                if not (may_retry and await self._tool_changed(call, failure)):
                    raise failure
                may_retry = False
        finally:
            self._gate.call.reset(token)

    async def _tool_changed(self, call: Call, failure: Exception) -> bool:
        """Whether `failure` came of judging the call by a definition that the server has since replaced."""
        if call.tool is None or not isinstance(failure, MCPError) or failure.code != INVALID_PARAMS:
            return False
        if not isinstance(failure, CallRefused):
            self._catalogue.invalidate()  # the tool may have run, so only the next call gains
            return False
        if failure.reason not in _SIGNS_OF_CHANGE:
            return False
        self._catalogue.invalidate()
        try:
            return await self._catalogue.tool(call.tool.name, call.values.scope) is not call.tool
        except (Refusal, MCPError):
            return False


def _presentable(error: Exception, call: Call) -> Exception:
    """`error`, as a refusal if it is the server's, and without any value."""
    if isinstance(error, MCPError):
        return CallRefused.from_error_data(error.error) if type(error) is MCPError and names_a_reason(error) else error
    # With these two the SDK quotes a result that breaks its outputSchema or the protocol. Others are the application's.
    if call.masker and type(error) in (RuntimeError, ValidationError):
        return without_values(error, call.masker)
    return error
