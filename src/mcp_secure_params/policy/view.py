"""A policy as one request meets it: what its caller is offered, and the sequence by which a call is admitted."""

from collections.abc import Hashable, Iterable
from contextlib import suppress

from mcp_secure_params.core.admission import admit, check_arguments, tool_name
from mcp_secure_params.core.errors import Reason, Refusal
from mcp_secure_params.core.masking import Masker
from mcp_secure_params.core.names import quote
from mcp_secure_params.core.protocol import SECURE_ARGUMENTS, Json, without
from mcp_secure_params.core.rounds import Round
from mcp_secure_params.policy.catalogue import Catalogue
from mcp_secure_params.policy.collisions import admitted_call
from mcp_secure_params.policy.context import Context
from mcp_secure_params.policy.decision import Decision
from mcp_secure_params.policy.engine import Engine
from mcp_secure_params.policy.operation import Operation
from mcp_secure_params.policy.pending import PendingCall
from mcp_secure_params.policy.policy import Rules
from mcp_secure_params.policy.sources import RequestValues

NOBODY: Hashable = (None, "")
"""The compartment of a request with no token and no values."""


class View:
    """An engine and the context of one request. Its methods raise refusals."""

    __slots__ = ("compartment", "context", "engine")

    def __init__(self, engine: Engine, context: Context) -> None:
        self.engine, self.context = engine, context
        self.compartment: Hashable = (context.caller.id, self._callers_values() if engine.caller_sources else "")
        """Whose request it is: equal for one caller with one set of values. State may be shared only within one."""

    @property
    def values(self) -> RequestValues:
        """The values that every request has, as a server's URL and headers need them."""
        return RequestValues(self.engine.sources, self.context, self.engine.files, {})

    @property
    def masker(self) -> Masker:
        """For the reply to a request that has no values of its own."""
        return self.engine.masker_for(self.values)

    def compartment_with(self, given: Json) -> Hashable:
        """The compartment of a request for which the host has `given` these values."""
        return (self.compartment, repr(sorted(given.items()))) if given else self.compartment

    def meets(self, rules: Rules) -> bool:
        """Whether the caller has the claims that `rules` require."""
        return not (rules.require and any(each.unmet(self.context.caller) for each in rules.require))

    def listing(self, tools: Iterable[Json], catalogue: Catalogue) -> list[Json]:
        """What this client may see of `tools`, which the catalogue has learned."""
        operations = filter(None, (self._offered(listed, catalogue) for listed in tools))
        return [shown for each in operations if (shown := each.tool.listing(self.context.capable))]

    async def find(self, name: str, catalogue: Catalogue) -> Operation:
        """The tool to judge a call by. The refusal does not tell a closed tool from one that does not exist."""
        if (listed := catalogue.fresh(name)) and (operation := self._offered(listed, catalogue)):
            return operation
        await catalogue.refresh()
        if (listed := catalogue.tools.get(name)) and (operation := self._offered(listed, catalogue)):
            return operation
        raise Refusal(Reason.UNKNOWN_TOOL, f"Unknown tool: {quote(name)}")

    async def admit(self, params: Json, catalogue: Catalogue) -> Decision:
        """The decision on a `tools/call`."""
        return await self.decide(await self.find(tool_name(params), catalogue), params)

    async def decide(self, operation: Operation, params: Json) -> Decision:
        """The decision on a call of `operation`. These are all the steps, for the proxy, the client and the server."""
        engine, context, tool = self.engine, self.context, operation.tool
        context.notes.tool = tool.name

        # The model may not set a secure parameter, and the host's values must fit their schema.
        if context.bindings and tool.secure:
            params = {**params, SECURE_ARGUMENTS: await context.bindings.read(tool.secure.names)}
        try:
            admitted = admitted_call(operation, params, engine, context)
        except Refusal:
            if context.notes.overridden:
                self._note_values(operation, params)
            raise

        # The caller must be granted those values, and the policy adds its own.
        call = PendingCall(engine, context, operation, admitted.values, self.compartment_with(admitted.values))
        context.notes.values = call.values

        # What the model chose must be within its bounds.
        check_arguments(tool, admitted.arguments)
        arguments = await call.bounded(admitted.arguments) if operation.is_bounded else admitted.arguments

        # An answer to the server's question must come from the same caller, with the same values.
        decision = call.decision()
        if engine.setting.sealer and (decision.used or tool.secure or context.caller.id):
            subject = (engine.setting.server, context.caller.id)
            decision.round = Round(engine.setting.sealer, tool.name, subject, decision.used, engine.limits)
            params = decision.round.open(params)

        decision.params = operation.params_for_server(params, arguments, call.values)
        decision.headers = call.headers(decision.params) if tool.upstream_mirrors else None
        return decision

    def resume(self, operation: Operation, brought: Json) -> Decision:
        """The decision on an earlier call again, for its task. The caller must be able to make that call now."""
        given = operation.taken_from_host(brought)
        call = PendingCall(self.engine, self.context, operation, given, self.compartment_with(given))
        call.check_same_as(brought)
        return call.decision()

    def _note_values(self, operation: Operation, params: Json) -> None:
        """Note the values that a refused call would have had, so that an attempted override is traced to its tenant."""
        with suppress(Refusal):
            given = admit(operation.tool, without(params, "arguments"), limits=self.engine.limits).values
            call = PendingCall(self.engine, self.context, operation, given, self.compartment)
            self.context.notes.values = {**given, **call.values}

    def _offered(self, listed: Json, catalogue: Catalogue) -> Operation | None:
        operation = self.engine.verdict(listed, catalogue.tools, catalogue.ambiguous).operation
        return operation if operation and self.meets(operation.rules) else None

    def _callers_values(self) -> str:
        """Those of the whole server are noted too, so that a call which fails early is traced to its tenant."""
        request, values = self.values, []
        for name, source in self.engine.caller_sources:
            try:
                values.append(source.read(name, request))
            except Refusal:
                values.append(None)  # only the tools that need it are refused
            else:
                if self.engine.sources.get(name) is source:
                    self.context.notes.values[name] = values[-1]
        return repr(values)
