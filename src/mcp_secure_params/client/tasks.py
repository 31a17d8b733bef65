"""The calls that started a task, whose result comes later and must be treated as the call's own would have been."""

from collections import OrderedDict
from collections.abc import Hashable

from msgspec.structs import replace

from mcp_secure_params.core.protocol import Json, object_at
from mcp_secure_params.policy.decision import Decision
from mcp_secure_params.policy.keep import nothing_found

# The decisions on this many calls that started a task are kept, for an application that follows its tasks itself.
KEPT_TASKS = 1024


class StartedTasks:
    """The decisions on the latest such calls. Two sessions may give their tasks the same id."""

    def __init__(self) -> None:
        self._decisions: OrderedDict[tuple[str, Hashable], Decision] = OrderedDict()

    def note(self, result: Json, decision: Decision, compartment: Hashable) -> None:
        id = str(result.get("taskId") or object_at(result, "task").get("taskId"))
        self._decisions[id, compartment] = replace(decision, params={}, compartment=compartment)
        if len(self._decisions) > KEPT_TASKS:
            self._decisions.popitem(last=False)

    def find(self, id: str, compartment: Hashable) -> Decision | None:
        """The task of `compartment`, or else the only one with this id. Raises a refusal if several could be meant."""
        if decision := self._decisions.get((id, compartment)):
            return decision
        found = [decision for (known, _), decision in self._decisions.items() if known == id]
        if len(found) > 1:
            raise nothing_found()
        return found[0] if found else None
