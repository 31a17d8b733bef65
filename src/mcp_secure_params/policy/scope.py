"""Whether a tool is within a server's scope. One that is not could reach any tenant's data, so it is closed."""

from collections.abc import Collection, Iterator

from mcp_secure_params.policy.operation import Operation
from mcp_secure_params.policy.policy import Policy, matches
from mcp_secure_params.policy.sources import varies_by_caller


class ServerScope:
    """What the server-wide rules of `policy` ask of each tool.

    `target_values` are those in the server's URL and headers. `secrets` are the pins that its schemas mark as secret.
    """

    def __init__(self, policy: Policy, target_values: Collection[str], secrets: Collection[str] = ()) -> None:
        self._policy, sources = policy, policy.sources
        self._pins = {name for name, pin in policy.rules.pins.items() if not pin.secret and name not in secrets}
        confinements = [each for all_of_one in policy.rules.confine.values() for each in all_of_one]
        self.exists = bool(self._pins) or any(rule.scoping for each in confinements for rule in each.rules)
        self.is_enforced = (
            self.exists and policy.allow.isdisjoint(("tools", "all")) and not varies_by_caller(target_values, sources)
        )
        scoping_values = [name for name in self._pins if sources[name].required]
        scoping_values += [name for each in confinements if each.scoping for name in each.uses]
        self._varies = varies_by_caller(scoping_values, sources)

    def closes(self, operation: Operation) -> bool:
        return self.is_enforced and not (self.is_free(operation.name) or self.bounds(operation))

    def is_free(self, tool: str) -> bool:
        return matches(tool, self._policy.free)

    def bounds(self, operation: Operation) -> bool:
        """Whether a pin, a scoping rule or `keep` holds the tool to the scope."""
        return self.confines(operation) or any(self.scoping_pins(operation))

    def confines(self, operation: Operation) -> bool:
        return bool(operation.rules.keep) or any(each.confinement.scoping for each in operation.confined)

    def scoping_pins(self, operation: Operation) -> Iterator[str]:
        """The tool's secure parameters that keep it in scope. A region does not, where the tenant varies."""
        own = self._policy.tools.get(operation.name)
        for name, pin in operation.pins.items():
            counts = name in self._pins or (own is not None and name in own.pins)
            if counts and pin.required and (not self._varies or varies_by_caller([name], operation.sources)):
                yield name
        if secure := operation.tool.secure:
            servers_own = operation.own_secure.difference(operation.pins, secure.secrets.names)
            yield from servers_own.intersection(secure.schema.get("required", ()))
