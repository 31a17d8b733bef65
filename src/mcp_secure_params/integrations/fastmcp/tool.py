"""A secure function as a FastMCP tool.

Mounts, transforms, caches and task queues know a call only by its arguments. So the tool gets one more parameter, its
*ticket*, which clients are never shown. The parameter's name says which function is behind a mounted or renamed tool.
Its value is a keyed fingerprint of the secure values, which keeps tenants apart in any cache, or, for a task, the
values sealed.
"""

import hashlib
import inspect
import logging
import traceback
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from fastmcp.exceptions import FastMCPError, ToolError
from fastmcp.tools import FunctionTool, ToolResult
from fastmcp.tools.function_tool import ToolMeta
from fastmcp.utilities.tasks import TASKS_EXTENSION_ID
from mcp import MCPError
from mcp_types import CallToolResult, InputRequiredResult

from mcp_secure_params.core.errors import Refusal
from mcp_secure_params.core.logs import masked_logs
from mcp_secure_params.core.masking import Masker
from mcp_secure_params.core.sealing import Sealer
from mcp_secure_params.integrations import needs_extra
from mcp_secure_params.server.function import (
    NOT_ADMITTED,
    AdmittedCall,
    Function,
    SecureFunction,
    current_call,
    disguise,
    is_async,
)
from mcp_secure_params.server.middleware import Authorize, RequestContext, masked_error
from mcp_secure_params.server.operations import FunctionOperation

if TYPE_CHECKING:
    from mcp_secure_params.integrations.fastmcp.tasks import Tasks

logger = logging.getLogger("mcp_secure_params.server")

TICKET_PREFIX = "secure_ticket_"

_by_ticket: WeakValueDictionary[str, "TicketedTool"] = WeakValueDictionary()
_namesakes: Counter[str] = Counter()


@dataclass(slots=True)
class CallState:
    """What the layers of one `tools/call` tell each other, across FastMCP's own."""

    server: object
    values: Any = field(repr=False)
    """Its `secureArguments`, as they arrived."""
    mounted: dict[tuple[object, "TicketedTool | None"], tuple[Authorize, str]] = field(default_factory=dict)
    """By mounted server and the tool that it offered, innermost first: its `authorize`, and its name for the tool."""
    tool: "TicketedTool | None" = None
    ticket: str | None = field(default=None, repr=False)
    refusal: Refusal | None = None
    """Made deep inside, where FastMCP would turn it into a tool error."""


current_state: ContextVar[CallState | None] = ContextVar("current_state", default=None)


class TicketedTool:
    """`fn` is what to register with FastMCP in place of the secure function."""

    def __init__(self, fn: Function, function: SecureFunction, options: ToolMeta, sealer: Sealer, seconds: float):
        self.function = function
        self._sealer = sealer
        self._inner = function.stand_in(fn, function.signature, function.wire_names, {})
        self.ticket_name = _ticket_name(self._inner, function)
        self.fn = self._with_ticket(is_async(fn) or inspect.isasyncgenfunction(fn))
        self.fn.__fastmcp__ = replace(options, description=function.description)  # type: ignore[attr-defined]
        self._built = FunctionTool.from_function(self.fn)
        self.rules = FunctionOperation(
            self._built.name, function, self._built.parameters, self._built.output_schema
        ).tool
        self.tasks: Tasks | None = None
        if self._built.task_config.supports_tasks():
            with needs_extra("fastmcp-tasks"):
                from mcp_secure_params.integrations.fastmcp import tasks
            self.tasks = tasks.Tasks(function, self.rules, self.ticket_name, sealer, seconds)
        _by_ticket[self.ticket_name] = self

    @staticmethod
    def behind(input_schema: Mapping[str, Any]) -> "TicketedTool | None":
        """The tool whose ticket is among the properties of `input_schema`."""
        return next(filter(None, map(_by_ticket.get, input_schema.get("properties", ()))), None)

    def ticket(self, call: AdmittedCall, ctx: RequestContext) -> str:
        capabilities = ctx.session.client_capabilities
        if self.tasks and capabilities and TASKS_EXTENSION_ID in (capabilities.extensions or ()):
            return self.tasks.seal(call.values)
        return self._sealer.fingerprint(call.values)

    def _with_ticket(self, asynchronous: bool) -> Function:
        # Each raises outside its `except`, so that the masked exception has no chain to the original.
        def run(**keywords: Any) -> Any:
            with self._admitted(keywords.pop(self.ticket_name, None)) as call:
                try:
                    result = self._inner(**keywords)
                    return self._masked(list(result) if inspect.isgenerator(result) else result, call)
                except Exception as exception:
                    failure = _masked_exception(exception, call.masker)
            raise failure

        async def run_async(**keywords: Any) -> Any:
            with self._admitted(keywords.pop(self.ticket_name, None)) as call:
                try:
                    result = self._inner(**keywords)
                    result = [item async for item in result] if inspect.isasyncgen(result) else await result
                    return self._masked(result, call)
                except Exception as exception:
                    failure = _masked_exception(exception, call.masker)
            raise failure

        signature = inspect.signature(self._inner)
        ticket = inspect.Parameter(self.ticket_name, inspect.Parameter.KEYWORD_ONLY, default="", annotation=str)
        parameters = sorted([*signature.parameters.values(), ticket], key=lambda parameter: parameter.kind)
        return disguise(run_async if asynchronous else run, self._inner, signature.replace(parameters=parameters))

    @contextmanager
    def _admitted(self, ticket: str | None) -> Iterator[AdmittedCall]:
        state = current_state.get()
        if state and state.tool is self and ticket == state.ticket:
            yield self.function.call()
            return
        call = self.tasks.resume(ticket) if self.tasks else None
        if call is None:
            raise ToolError(NOT_ADMITTED)
        token = current_call.set(call)
        try:
            with masked_logs(call.masker):
                yield call
        finally:
            current_call.reset(token)

    def _masked(self, returned: Any, call: AdmittedCall) -> Any:
        """Masked here, and not only on the wire, because a cache or a task queue may store it on the way."""
        if isinstance(returned, InputRequiredResult):
            asked = returned.model_dump(by_alias=True, mode="json", exclude_none=True)
            masked = call.masker.message(asked)
            return returned if masked is asked else InputRequiredResult.model_validate(masked)
        if inspect.isawaitable(returned):
            return returned
        result = self._built.convert_result(returned)
        if not result.is_error and not self.rules.secrets_in(call.values):
            return result
        wire = {
            "content": [block.model_dump(by_alias=True, mode="json", exclude_none=True) for block in result.content],
            "structuredContent": result.structured_content,
            "isError": result.is_error,
            "_meta": result.meta,
        }
        masked = self.rules.mask_result(wire, call.masker)
        return result if masked is wire else ToolResult.from_mcp_result(CallToolResult.model_validate(masked))


def _ticket_name(fn: Function, function: SecureFunction) -> str:
    """The same in every process that runs the same program, since replicas share caches and queues."""
    digest = hashlib.sha256(" ".join([fn.__qualname__, *function.wire_names]).encode()).hexdigest()[:12]
    _namesakes[digest] += 1
    return f"{TICKET_PREFIX}{digest}_{_namesakes[digest]}"


def _masked_exception(exception: Exception, masker: Masker) -> Exception:
    """What to raise in place of `exception`, which FastMCP would copy into spans, and into the task store."""
    if isinstance(exception, Refusal):
        if state := current_state.get():
            state.refusal = exception
        return ToolError(exception.message)
    if isinstance(exception, MCPError):
        return MCPError(**masked_error(exception, masker))
    printed = "".join(traceback.format_exception(exception))
    if masker.text(printed) == printed:
        return exception  # FastMCP answers some types in its own way, and retries others
    if isinstance(exception, FastMCPError):
        return ToolError(masker.text(str(exception)), log_level=exception.log_level)
    logger.error("A tool with secure arguments failed", exc_info=exception)
    return RuntimeError(masker.text(str(exception)))
