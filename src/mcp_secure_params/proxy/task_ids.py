"""The places in a message where a task's id stands, and what the proxy knows of a task."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from mcp_secure_params.core.protocol import Json, object_at
from mcp_secure_params.policy.decision import Decision
from mcp_secure_params.upstream.eras import with_meta

RELATED_TASK = "io.modelcontextprotocol/related-task"


@dataclass(frozen=True, slots=True)
class Task:
    """A task's id at the server, its id for the client, and the decision on the call that started it."""

    upstream_id: str
    sealed_id: str
    decision: Decision = field(repr=False)


def task_id_in(body: Json) -> str | None:
    """The id of the task that params or a result describe, or else relate to."""
    for place in (body, object_at(body, "task"), object_at(object_at(body, "_meta"), RELATED_TASK)):
        if isinstance(id := place.get("taskId"), str):
            return id
    return None


def renamed(body: Json, names: Mapping[str, str]) -> Json:
    """Params or a result with each task id that is in `names` replaced."""

    def rename(place: Json) -> Json:
        id = place.get("taskId")
        return {**place, "taskId": names[id]} if isinstance(id, str) and id in names else place

    body = rename(body)
    if task := object_at(body, "task"):
        body = {**body, "task": rename(task)}
    if related := object_at(object_at(body, "_meta"), RELATED_TASK):
        body = with_meta(body, {RELATED_TASK: rename(related)})
    if isinstance(ids := object_at(body, "notifications").get("taskIds"), list):
        ids = [names[id] for id in ids if isinstance(id, str) and id in names]
        body = {**body, "notifications": {**body["notifications"], "taskIds": ids}}
    return body
