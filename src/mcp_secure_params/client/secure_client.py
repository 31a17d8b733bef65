"""An `mcp.Client` that supplies secure parameters."""

import copy
import dataclasses
import logging
from collections.abc import Callable, Collection, Iterator
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self, cast, get_args

import httpx2
from mcp import Client, MCPError, StdioServerParameters
from mcp.client import CacheMode, Transport, advertise
from mcp.server import MCPServer, Server
from mcp.shared.dispatcher import ProgressFnT
from mcp.types import CallToolResult, InputResponses, ListToolsResult, Request, RequestParamsMeta, Result, Tool
from pydantic import ValidationError

from mcp_secure_params.client import targets
from mcp_secure_params.client.bindings import Bindings, BindingSet, CallValues
from mcp_secure_params.client.errors import CallRefused, refused, specific, without_values
from mcp_secure_params.client.gate import Gate, LogicalCall
from mcp_secure_params.client.in_process import GateExtension
from mcp_secure_params.client.sessions import SessionLimits
from mcp_secure_params.client.settings import PolicyArgument, client_policy, with_bound_needs
from mcp_secure_params.client.streams import gated
from mcp_secure_params.config.profiles import with_profile
from mcp_secure_params.core.admission import OnCollision
from mcp_secure_params.core.errors import INVALID_PARAMS, TOOL_ERRORS, Reason, Refusal
from mcp_secure_params.core.limits import DEFAULT_LIMITS, Limits
from mcp_secure_params.core.logs import protect_logs
from mcp_secure_params.core.names import quote
from mcp_secure_params.core.protocol import EXTENSION, TOOLBOX_EXTENSION, Json
from mcp_secure_params.policy.engine import Engine, Setting
from mcp_secure_params.policy.recent import RecentMaskers
from mcp_secure_params.policy.review import check_names, check_values
from mcp_secure_params.policy.side_requests import listed_prompts
from mcp_secure_params.policy.summary import summary

logger = logging.getLogger("mcp_secure_params.client")

# A server's log line can arrive after the reply that it belongs to, so this many calls' values stay masked.
RECENT_CALLS = 32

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

    policy: PolicyArgument | None = field(default=None, repr=False)
    """Bounds on what the model chooses: the path of a policy file, or a mapping with the same keys."""

    shared: bool = False
    """Whether a legacy server keeps no state, so that calls with different values may share its session."""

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
        self.pin = frozenset(self.pin)
        bindings = BindingSet({} if self.bind is None else self.bind)
        options: Json = {"shared": self.shared} | (
            {"on_collision": "discard"} if self.on_collision == "discard" else {}
        )
        policy = client_policy(self.policy, {name: bindings.is_secret(name) for name in self.pin}, options)
        engine = Engine(policy, Setting(limits=self.limits, recent=RecentMaskers(RECENT_CALLS), log=logger))
        self._gate = Gate(engine, bindings, self._send_request)
        if policy.resources or policy.prompts:
            self.cache = None  # its keys ignore the bindings

        # The SDK builds its connection from these, and the application reads back what it passed.
        given = self.server, self.auth, self.keep_open_on_network_error, self.extensions
        self._install_gate()
        super().__post_init__()
        self.server, self.auth, self.keep_open_on_network_error, self.extensions = given

    def _install_gate(self) -> None:
        server, most = self.server, self.limits.sessions
        connect: Callable[[], Transport] | None = None
        has_streams = self.mode == "legacy" or not isinstance(server, Server | MCPServer)
        ours = [advertise(TOOLBOX_EXTENSION), advertise(EXTENSION) if has_streams else GateExtension(self._gate)]
        self.extensions = [*(self.extensions or ()), *ours]
        if not has_streams or not isinstance(self.auth, httpx2.Auth | None):
            return  # the SDK explains what is wrong with `auth`
        if isinstance(server, str):
            self._keep_cache_apart(server)
            tls = httpx2.create_ssl_context()
            connect = partial(targets.http, server, self.auth, self.keep_open_on_network_error, tls)
            self.auth, self.keep_open_on_network_error = None, False
        elif isinstance(server, StdioServerParameters):
            connect, most = partial(targets.stdio, server, self._gate.masker), self.limits.processes
            self.keep_open_on_network_error = False
        elif isinstance(server, Server | MCPServer):
            connect = partial(targets.in_memory, server, self.raise_exceptions)
        is_shared = self._gate.engine.policy.shared
        sessions = SessionLimits(connect, most, self.limits.session_idle_seconds) if connect and not is_shared else None
        self.server = gated(connect() if connect else cast(Transport, server), self._gate, sessions)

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
        async with AsyncExitStack() as on_failure:
            on_failure.push_async_exit(self)
            try:
                await self._review()
            except Exception as error:
                failure = refused(error) if isinstance(error, Refusal) else error
            else:
                on_failure.pop_all()
                return self
        raise failure  # only now, or the SDK's task groups would wrap it in an ExceptionGroup

    async def _review(self) -> None:
        """Judge the bindings and the policy against the server's tools, and apply its profile."""
        gate, engine = self._gate, self._gate.engine
        bindings, tools = gate.bindings.get(), gate.compartments.first.catalogue
        if bindings.sources or self.pin or self.policy is not None:
            await tools.refresh()
            name = self.server_info.name if self.server_info else ""
            prompts = await listed_prompts(gate.view(None)) if engine.written.prompts else {}
            policy = with_bound_needs(engine.written, bindings.sources, name, tools.tools)
            engine.enforce(with_profile(policy, name, tools.tools), tools.tools)
            check_names(engine, "the server", tools.tools, prompts)
            verdicts = [gate.tools.verdict(listed, tools) for listed in tools.tools.values()]
            check_values(verdicts)
            gate.tools.check(bindings, tools)
            for line in summary(engine, verdicts):
                is_news = line.startswith(("warning", "closed, as outside"))
                logger.log(logging.WARNING if is_news else logging.INFO, "%s", line.removeprefix("warning: "))
        engine.reviewed = True

    async def _send_request(self, method: str, params: Json) -> None:
        if method == "tools/list":  # the SDK learns the output schemas from it too, or it would list them again
            await self.list_tools(cursor=params.get("cursor"))
        else:
            await self.session.send_request(Request[Json, str](method=method, params=params), Result)

    @contextmanager
    def bound(self, bindings: Bindings) -> Iterator[None]:
        """Add bindings for this task, and the tasks that it starts, until the block ends. Inner blocks win.

        Raises:
            ValueError: No tool takes one of the names. If the tools are not known yet, the first call raises it.
        """
        gate = self._gate
        overlaid = BindingSet(bindings, gate.bindings.get())
        if not gate.tools.knows(overlaid, gate.tools.latest) and gate.tools.latest.is_current:
            gate.tools.check(overlaid, gate.tools.latest)
        token = gate.bindings.set(overlaid)
        try:
            yield
        finally:
            gate.bindings.reset(token)

    def secure_schema(self, name: str) -> Json | None:
        """What a listed tool takes from the application, pinned parameters included, or None if it takes nothing."""
        if (operation := self._gate.tools.operation(name)) is None:
            raise KeyError(f"No usable tool {quote(name)} has been listed; see what list_tools() returns")
        return copy.deepcopy(operation.tool.secure.schema) if operation.tool.secure else None

    def sends_secure_arguments(self, name: str) -> bool:
        """Whether the server itself declares secure parameters for a listed tool. Pins travel in `arguments`."""
        operation = self._gate.tools.operation(name)
        return bool(operation and operation.own_secure)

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
        values = CallValues(self._gate.bindings.get())
        token = self._gate.call.set(LogicalCall(values))
        try:
            if self.middleware:  # it may give each user a different list
                return await self._walk()
            tools = await self._gate.compartments.tools_for(values)
            return await tools.whole(frozenset(values.bindings.by_fold), self._walk)
        finally:
            self._gate.call.reset(token)

    async def _walk(self) -> list[Tool]:
        tools: dict[str, Tool] = {}
        cursor = None
        for _ in range(self.limits.tools):
            page = await self.list_tools(cursor=cursor)
            tools.update({tool.name: tool for tool in page.tools})
            if not (cursor := page.next_cursor):
                return list(tools.values())
        raise refused(self._gate.tools.latest.too_many())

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
        call = LogicalCall(CallValues(self._gate.bindings.get()))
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

    async def _tool_changed(self, call: LogicalCall, failure: Exception) -> bool:
        """Whether `failure` came of judging the call by a definition that the server has since replaced."""
        if call.operation is None or not isinstance(failure, MCPError) or failure.code != INVALID_PARAMS:
            return False
        catalogue = (await self._gate.compartments.tools_for(call.values)).catalogue
        if not isinstance(failure, CallRefused):
            catalogue.expire()  # the tool may have run, so only the next call gains
            return False
        if failure.reason not in _SIGNS_OF_CHANGE:
            return False
        catalogue.expire()
        try:
            found = await self._gate.find(call.operation.name, self._gate.view(call.values), catalogue)
            return found is not call.operation
        except (Refusal, MCPError):
            return False


def _presentable(error: Exception, call: LogicalCall) -> Exception:
    """`error`, as a refusal if it is the server's, and without any value."""
    if isinstance(error, MCPError):
        return specific(error)
    # With these two the SDK quotes a result that breaks its outputSchema or the protocol. Others are the application's.
    if call.decision and type(error) in (RuntimeError, ValidationError):
        return without_values(error, call.decision.masker)
    return error
