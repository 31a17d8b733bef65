"""Side doors: features that can name another tenant. They are closed until a policy opens them."""

from mcp_secure_params.core.errors import Reason, Refusal
from mcp_secure_params.core.names import fold, quote
from mcp_secure_params.core.protocol import TASKS, Json, object_at, without
from mcp_secure_params.policy.policy import Policy

SIDE_DOORS = ("resources", "prompts", "completions")

_OPEN, _UNKNOWN = "", "all"
_DOOR_OF = {
    method: door
    for door, methods in {
        _OPEN: """initialize ping server/discover tools/list tools/call logging/setLevel subscriptions/listen
            tasks/get tasks/update tasks/cancel tasks/result tasks/list
            sampling/createMessage elicitation/create roots/list
            notifications/initialized notifications/cancelled notifications/progress notifications/message
            notifications/tools/list_changed notifications/roots/list_changed notifications/elicitation/complete
            notifications/subscriptions/acknowledged notifications/tasks notifications/tasks/status""",
        "resources": """resources/list resources/templates/list resources/read resources/subscribe
            resources/unsubscribe notifications/resources/list_changed notifications/resources/updated""",
        "prompts": "prompts/list prompts/get notifications/prompts/list_changed",
        "completions": "completion/complete",
    }.items()
    for method in methods.split()
}
_KNOWN_BY_FOLD = {fold(method): method for method in _DOOR_OF}
_FILTER_DOOR = {
    "toolsListChanged": _OPEN,
    "taskIds": _OPEN,
    "promptsListChanged": "prompts",
    "resourcesListChanged": "resources",
    "resourceSubscriptions": "resources",
}
FILTER_KEYS = tuple(_FILTER_DOOR)


class Doors:
    """The methods that pass: those that `allow` opens, and those that `resources` and `prompts` have rules for."""

    def __init__(self, policy: Policy) -> None:
        self.allowed = policy.allow.union(SIDE_DOORS if _UNKNOWN in policy.allow else ())
        self._open = {_OPEN, *self.allowed}
        if policy.resources:
            self._open |= {"resources", "completions"}
        if policy.prompts:
            self._open |= {"prompts", "completions"}
        self.closed = [door for door in SIDE_DOORS if door not in self._open]
        self.unknown_pass = _UNKNOWN in self._open

    def passes(self, method: str) -> bool:
        if (door := _DOOR_OF.get(method)) is not None:
            return door in self._open
        # A server that ignores case would take "Tools/Call" for a call that we never checked.
        return self.unknown_pass and fold(method) not in _KNOWN_BY_FOLD

    def check(self, method: str) -> None:
        if self.passes(method):
            return
        if method not in _DOOR_OF and (real := _KNOWN_BY_FOLD.get(fold(method))):
            raise Refusal(Reason.CLOSED_METHOD, f"The method {quote(method)} is a look-alike of {real!r}")
        door = _DOOR_OF.get(method, _UNKNOWN)
        raise Refusal(Reason.CLOSED_METHOD, f"The proxy does not pass {quote(method)} on; --allow {door} opens it")

    def capabilities(self, offered: Json) -> Json:
        """A server's capabilities, less those behind closed doors."""
        if self.unknown_pass:
            return offered
        extensions = {key: value for key, value in object_at(offered, "extensions").items() if key == TASKS}
        return {**without(offered, "experimental", *self.closed), "extensions": extensions}

    def filter(self, wanted: Json) -> Json:
        """The filter of a `subscriptions/listen`, less what is behind closed doors."""
        return {key: value for key, value in wanted.items() if _FILTER_DOOR.get(key, _UNKNOWN) in self._open}
