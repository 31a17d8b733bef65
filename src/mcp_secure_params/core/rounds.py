"""Input rounds tied to the values: a confirmation given for one tenant cannot be spent on another."""

from collections.abc import Mapping
from typing import Any

from mcp_secure_params.core.errors import Reason, Refusal
from mcp_secure_params.core.limits import DEFAULT_LIMITS, Limits
from mcp_secure_params.core.protocol import Json
from mcp_secure_params.core.records import Record
from mcp_secure_params.core.sealing import Sealer


class Round(Record):
    """One round of a call. `open` its params before the tool runs, and `seal` its result afterwards."""

    sealer: Sealer
    tool: str
    caller: Any
    values: Mapping[str, Any]
    limits: Limits = DEFAULT_LIMITS
    number: int = 0

    def open(self, params: Json) -> Json:
        """`params` with the server's own `requestState` in place of the sealed one."""
        token = params.get("requestState")
        if token is None:
            if params.get("inputResponses"):
                raise Refusal(Reason.INVALID_STATE, "inputResponses need the requestState that came with the request")
            return params
        self.number, state = self.sealer.open(token, self._context(), "requestState")
        opened = {key: value for key, value in params.items() if key != "requestState"}
        return opened if state is None else {**opened, "requestState": state}

    def seal(self, result: Json) -> Json:
        """`result` with a sealed `requestState` if it asks for input, whether or not the server kept state."""
        if result.get("resultType") != "input_required":
            return result
        check_rounds(self.number + 1, self.limits)
        if not isinstance(result.get("requestState"), str | None):
            raise Refusal(Reason.MALFORMED, "The server's requestState must be a string")
        payload = [self.number + 1, result.get("requestState")]
        return {**result, "requestState": self.sealer.seal(payload, self._context(), self.limits.state_seconds)}

    def _context(self) -> list[Any]:
        return ["round", self.tool, self.caller, dict(self.values)]


def check_rounds(asked: int, limits: Limits) -> None:
    """Refuse a call in which the server has asked for input too many times."""
    if asked > limits.input_rounds:
        raise Refusal(Reason.LIMIT, f"The call is past the limit of {limits.input_rounds} input rounds")
