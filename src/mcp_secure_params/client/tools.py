"""A server's tools as the application meets them: which its bindings fit, and which its model may see."""

import copy
from collections.abc import Iterable

from mcp_secure_params.client.bindings import BindingSet
from mcp_secure_params.core.errors import SettingsError
from mcp_secure_params.core.listings import parameter_names
from mcp_secure_params.core.names import fold, quote
from mcp_secure_params.core.protocol import EXTENSION, SECURE_SCHEMA, Json, object_at
from mcp_secure_params.core.suggestions import suggestion
from mcp_secure_params.policy.catalogue import Catalogue
from mcp_secure_params.policy.engine import Engine, Verdict
from mcp_secure_params.policy.operation import Operation
from mcp_secure_params.policy.summary import why_closed


class OfferedTools:
    """The engine's verdicts on a server's tools, and what a task's bindings add to them."""

    def __init__(self, engine: Engine, catalogue: Catalogue) -> None:
        self._engine = engine
        self.latest = catalogue
        """The catalogue that was listed last, for the questions that the application asks outside any request."""
        self._taken: set[str] = set()
        """The parameters that any tool has had. A tool may come and go while its value stays bound."""
        self._warned: dict[str, str] = {}

    def verdict(self, listed: Json, catalogue: Catalogue) -> Verdict:
        return self._engine.verdict(listed, catalogue.tools, catalogue.ambiguous)

    def operation(self, name: str) -> Operation | None:
        """The tool as it was last listed, if it is offered."""
        return self.verdict(listed, self.latest).operation if (listed := self.latest.tools.get(name)) else None

    def for_model(self, tools: Iterable[Json], catalogue: Catalogue, bindings: BindingSet) -> list[Json]:
        """The definitions that are safe to hand to a model whole."""
        shown = []
        for listed in tools:
            operation = self.verdict(listed, catalogue).operation
            if operation and (problem := self.problem(operation, bindings)):
                if self._warned.get(operation.name) != problem:
                    self._warned[operation.name] = problem
                    self._engine.warn(f"hiding {quote(operation.name)}: {problem}")
            elif operation:
                shown.append(_without_traces(operation.tool.definition))
        return shown

    def problem(self, operation: Operation, bindings: BindingSet) -> str:
        """Why a task with these bindings must not use the tool, or "" if it may."""
        if not bindings.by_fold or operation.shown_spellings.keys().isdisjoint(bindings.by_fold):
            return ""
        for spelling in sorted(operation.shown_spellings.keys() & bindings.by_fold.keys()):
            name = operation.shown_spellings[spelling]
            if bindings.by_fold[spelling] not in self._engine.sources:  # or the policy says what the value is for
                return (
                    f"its inputSchema hands {quote(name)}, which the application binds, to the model. "
                    f"To take it out and fill it from the bindings, pass pin=[{quote(name)}]"
                )
        return ""

    def why_unknown(self, name: str, catalogue: Catalogue) -> str:
        """Why a tool is not offered. The application may know that, though a proxy's caller may not."""
        if (listed := catalogue.tools.get(name)) is None:
            return f"The server lists no tool {quote(name)}"
        return f"The tool {quote(name)} was dropped: {why_closed(self.verdict(listed, catalogue))}"

    def knows(self, bindings: BindingSet, catalogue: Catalogue) -> bool:
        """Whether each bound name is one that a tool or the policy takes."""
        if not self._taken.issuperset(bindings.sources):
            self._taken.update(name for name, source in self._engine.policy.all_sources() if source.from_host)
            for listed in catalogue.tools.values():
                self._taken |= parameter_names(listed)
                # A tool that shows such a name is dropped, with a warning that says more than this check could.
                shown = map(fold, parameter_names({"inputSchema": listed.get("inputSchema")}))
                self._taken.update(bindings.by_fold[each] for each in shown if each in bindings.by_fold)
        return self._taken.issuperset(bindings.sources) and not self._overruled(bindings)

    def check(self, bindings: BindingSet, catalogue: Catalogue) -> None:
        """Raise SettingsError for a bound name that nothing takes: the call would run as if it were not bound."""
        if self.knows(bindings, catalogue):
            return
        for name in self._overruled(bindings):
            raise SettingsError(f"The policy supplies {quote(name)} itself, so it cannot be bound; use expose there")
        name = min(bindings.sources.keys() - self._taken)
        raise SettingsError(f"No tool of the server takes the bound name {quote(name)}{suggestion(name, self._taken)}")

    def _overruled(self, bindings: BindingSet) -> list[str]:
        sources = self._engine.sources
        return [name for name in bindings.sources if name in sources and not sources[name].from_host]


def _without_traces(definition: Json) -> Json:
    """A copy, since the application may change it, without the copy of the secure schema that some servers add."""
    definition = copy.deepcopy(definition)
    if meta := object_at(definition, "_meta"):
        definition["_meta"] = {key: meta[key] for key in meta if not key.startswith((SECURE_SCHEMA, EXTENSION))}
    return definition
