"""Carries a call's values to a task's worker, through a queue that stores arguments in plain text."""

from docket.dependencies import current_execution
from fastmcp_tasks.context import get_task_context, get_task_scope
from mcp.server.mcpserver.exceptions import InvalidSignature

from mcp_secure_params.core.masking import Masker
from mcp_secure_params.core.protocol import Json
from mcp_secure_params.core.sealing import Sealer
from mcp_secure_params.core.tool import SecureTool
from mcp_secure_params.server.function import AdmittedCall, SecureFunction


class Tasks:
    """Seals one tool's values to that tool and to the caller who owns the task."""

    def __init__(self, function: SecureFunction, rules: SecureTool, identity: str, sealer: Sealer, seconds: float):
        if any(mirror.path[0] in function.wire_names.values() for mirror in rules.mirrors):
            raise InvalidSignature(
                f"The tool {rules.name!r} cannot both run as a task and mirror a secure parameter into a header: "
                "a task's headers are stored in plain text. Remove task= or x-mcp-header."
            )
        self._function = function
        self._rules = rules
        self._identity = identity
        self._sealer = sealer
        self._seconds = seconds

    def seal(self, values: Json) -> str:
        return self._sealer.seal(values, ["task", self._identity, get_task_scope()], self._seconds)

    def resume(self, ticket: str | None) -> AdmittedCall | None:
        """The call that `ticket` was sealed for, or None outside a worker. Raises a refusal."""
        if (task := get_task_context()) is None:
            return None
        values = self._sealer.open(ticket, ["task", self._identity, task.task_scope], "task's secure state")
        call = AdmittedCall(self._function, values, self._function.parse(values), self._rules.masker(values))
        _mask_progress(call.masker)
        return call


def _mask_progress(masker: Masker) -> None:
    """A task's progress message is stored, and `tasks/get` returns it. No hook lies between the tool and the store."""
    progress = current_execution.get().progress
    store = progress.set_message

    async def set_message(message: str | None) -> None:
        await store(masker.error(message))

    progress.set_message = set_message  # type: ignore[method-assign]
