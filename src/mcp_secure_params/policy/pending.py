"""A call between the check of its secure values and its decision: its bounds, its lookups and its masker."""

from collections.abc import Hashable

from mcp_secure_params.core.admission import admit
from mcp_secure_params.core.errors import Reason, Refusal
from mcp_secure_params.core.headers import mirror_headers
from mcp_secure_params.core.names import fold, quote
from mcp_secure_params.core.protocol import SECURE_ARGUMENTS, Json
from mcp_secure_params.policy.context import Context, OwnRequest
from mcp_secure_params.policy.decision import Decision
from mcp_secure_params.policy.engine import Engine
from mcp_secure_params.policy.judging import Judge
from mcp_secure_params.policy.operation import Operation
from mcp_secure_params.policy.sources import RequestValues


class PendingCall:
    """One call of `operation`, for which the host has `given` these values. Its methods raise refusals."""

    __slots__ = ("_compartment", "_context", "_engine", "_operation", "_request", "values")

    def __init__(
        self, engine: Engine, context: Context, operation: Operation, given: Json, compartment: Hashable
    ) -> None:
        """Raises a refusal if the caller may not use those values, or the policy cannot supply its own."""
        self._engine, self._context, self._operation, self._compartment = engine, context, operation, compartment
        self._request = RequestValues(operation.sources, context, engine.files, given)
        self.values = operation.parameter_values(self._request)
        """The secure parameters that the tool gets."""

    async def bounded(self, arguments: Json) -> Json:
        """The `arguments` to send, if they are within their bounds."""
        operation = self._operation
        try:
            if operation.would_be_closed:
                raise Refusal(Reason.UNKNOWN_TOOL, "The tool would be closed")
            for key in arguments.keys() - operation.declared:
                # The server may take it unlisted, or have gained it since it was listed.
                if fold(key) in operation.confined_spellings:
                    raise Refusal(Reason.UNKNOWN_ARGUMENT, f"The tool has no argument {quote(key)}")
            self._request.read_all(operation.rule_values)
            self._context.notes.values = {**self._request, **self.values}
            judge = Judge(self._request, self._look_up, self._engine.limits.lookups)
            checked = await judge.checked(arguments, operation.confined)
        except Refusal as refusal:
            self._refuse_unless_observing(refusal)
            return arguments
        return arguments if self._engine.policy.observe else checked

    def decision(self) -> Decision:
        """The decision, but for its params and headers."""
        masker = self._engine.masker_for(self._request, self._operation, self.values)
        used = self._context.notes.values = {**self._request, **self._request.given, **self.values}
        narrow = self._kept if self._operation.rules.keep else None
        return Decision({}, masker, self._compartment, self._operation, self.values, used, narrow=narrow)

    def check_same_as(self, brought: Json) -> None:
        """Refuse the call unless the caller still has the values that it `brought` to an earlier one."""
        for name in brought.keys() - self._request.given.keys():
            if name in self._operation.sources and brought[name] != self.values.get(name, self._request[name]):
                raise Refusal(Reason.UNAUTHORIZED, f"The task was made for another {quote(name)}")

    def headers(self, params: Json) -> dict[str, str]:
        """The `Mcp-Param-*` headers for the `params` that go to the server."""
        sent = {**(params.get("arguments") or {}), **params.get(SECURE_ARGUMENTS, {})}
        marked = self._context.bindings.secrets if self._context.bindings else {}
        headers: dict[str, str] = {}
        for mirror in self._operation.tool.upstream_mirrors:
            name = next((each for each in (".".join(mirror.path), mirror.path[0]) if each in self.values), None)
            if name and any(part in marked.get(name, ()) for part in (self.values[name], mirror.value_in(sent))):
                message = f"{quote(name)} is bound as a secret, and the server wants it mirrored into a header"
                raise Refusal(Reason.INVALID_VALUE, message)
            try:
                headers |= mirror_headers((mirror,), sent)
            except Refusal as refusal:
                # A fault in an ordinary argument is the model's to correct.
                raise (refusal if name else Refusal(Reason.UNKNOWN_ARGUMENT, refusal.message)) from None
        return headers

    async def _look_up(self, name: str, arguments: Json) -> Json | None:
        assert self._context.send
        operation = self._operation.lookups[name]
        given = admit(operation.tool, {SECURE_ARGUMENTS: operation.taken_from_host(self._request.given)}).values
        lookup = PendingCall(self._engine, self._context, operation, given, self._compartment)
        params = operation.params_for_server({"name": name}, arguments, lookup.values)
        masker = self._engine.masker_for(lookup._request, operation, lookup.values)
        result = await self._context.send(
            OwnRequest("tools/call", params, lookup.headers(params), masker, self._compartment)
        )
        return result if result and result.get("resultType", "complete") == "complete" else None

    def _kept(self, result: Json) -> Json:
        kept = result
        try:
            for keep in self._operation.rules.keep:
                kept = keep.apply(kept, self._request)
            if kept is not result and self._engine.policy.observe:
                raise Refusal(Reason.OUT_OF_BOUNDS, "The result has more than keep admits")
        except Refusal as refusal:
            self._refuse_unless_observing(refusal)
            return result
        return kept

    def _refuse_unless_observing(self, refusal: Refusal) -> None:
        if not self._engine.policy.observe:
            raise refusal
        self._context.notes.would_refuse = refusal.reason.value
        self._engine.warn(f"would_refuse a call to {quote(self._operation.name)}: {refusal}")
