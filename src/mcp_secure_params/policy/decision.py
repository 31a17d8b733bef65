"""An admitted request, and the treatment of its reply."""

from collections.abc import Callable, Hashable, Mapping

from msgspec import field

from mcp_secure_params.core.masking import Masker
from mcp_secure_params.core.protocol import Json
from mcp_secure_params.core.records import Record
from mcp_secure_params.core.rounds import Round
from mcp_secure_params.policy.operation import Operation


class Decision(Record):
    """What to send to the server. A result passes `finish` before the client sees it, and an error the masker."""

    params: Json
    masker: Masker
    """For all else that the server says about this request: progress, logs and questions."""
    compartment: Hashable = None
    """Whose request it is. See `View.compartment`."""
    operation: Operation | None = None
    """The tool, if the request calls one."""
    values: Json = field(default_factory=dict)
    """The secure parameters that the tool gets."""
    used: Json = field(default_factory=dict)
    """Every secure value that had a part in it."""
    headers: Mapping[str, str] | None = None
    """The `Mcp-Param-*` headers for a modern server."""
    round: Round | None = None
    narrow: Callable[[Json], Json] | None = None
    """Takes out of a result what the caller may not see. It may raise a refusal."""

    @property
    def brought(self) -> Json:
        """The values that the caller brought, from which `View.resume` makes this decision again."""
        assert self.operation
        sources = self.operation.sources
        from_caller = {name: each for name, each in self.used.items() if name in sources and sources[name].from_caller}
        return from_caller | self.operation.taken_from_host(self.used)

    def finish(self, result: Json) -> Json:
        """`result` as the client may see it. Raises a refusal."""
        if result.get("resultType") == "input_required":
            asking = self.masker.message(result)
            return self.round.seal(asking) if self.round else asking
        if self.starts_task(result):
            return self.finish_task(result)
        if self.narrow:
            result = self.narrow(result)
        return self.operation.tool.mask_result(result, self.masker) if self.operation else self.masker.listing(result)

    def finish_task(self, task: Json) -> Json:
        """The state of the task that this call started, as the client may see it. Raises a refusal."""
        masked = self.masker.task(task)
        if isinstance(task.get("result"), dict):
            masked["result"] = self.finish(task["result"])
        elif "error" in task:
            self.check_failure()
        return masked

    def check_failure(self) -> None:
        """Under `keep`, raise a refusal in place of the server's error: "not found" must read as "not yours" does."""
        if self.operation and self.narrow:
            self.narrow({"isError": True})

    def starts_task(self, result: Json) -> bool:
        return result.get("resultType") == "task" or ("task" in result and "task" in self.params)
