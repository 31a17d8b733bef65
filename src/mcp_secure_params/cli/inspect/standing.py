"""How each tool stands under the rules in force. The engine says what bounds it, and we add what might get past."""

from dataclasses import dataclass, field, replace
from enum import StrEnum

from mcp_secure_params.cli.inspect.names import FreeForm
from mcp_secure_params.cli.inspect.parameters import ModelParameter, parameters_of
from mcp_secure_params.core.protocol import Json
from mcp_secure_params.policy.engine import Closure, Engine, Verdict
from mcp_secure_params.policy.operation import Operation
from mcp_secure_params.policy.rules.rule import Stage
from mcp_secure_params.policy.sources import varies_by_caller
from mcp_secure_params.policy.view import View

_WHY_CLOSED = {
    Closure.HIDDEN: "hidden",
    Closure.NOT_IN_ONLY: "not listed under only",
    Closure.NOT_READ_ONLY: "not marked read-only",
    Closure.OUTSIDE_SCOPE: "outside the scope",
    Closure.REQUIRES_NEVER: "it requires a parameter that is `never`",
}
# `keep` judges what these find. It cannot undo what a path, a URL or code has done.
_ONLY_SELECT = (FreeForm.ID, FreeForm.SEARCH)


class ToolState(StrEnum):
    """In the order in which a report lists them."""

    OPEN = "open"
    PINNED = "pinned"
    CONFINED = "confined"
    FREE = "free"
    CLOSED = "closed"


@dataclass(frozen=True, slots=True)
class ToolStanding:
    """One tool's state, and the reason if it is open or closed."""

    name: str
    state: ToolState
    why: str = ""
    operation: Operation | None = None
    """None if the tool is closed."""
    in_scope: bool = False
    """Whether a rule holds it to the scope, or says that it needs none."""
    parameters: list[ModelParameter] = field(default_factory=list)
    reaching: list[ModelParameter] = field(default_factory=list)
    """Those of its parameters that can reach further."""

    @property
    def definition(self) -> Json:
        """The tool as the model sees it."""
        return self.operation.tool.definition if self.operation else {}

    @property
    def model(self) -> list[str]:
        return list(dict.fromkeys(each.keys[0] for each in self.parameters))

    @property
    def host(self) -> list[str]:
        secure = self.operation and self.operation.tool.secure
        return list(dict.fromkeys([*secure.schema.get("properties", ()), *sorted(secure.names)])) if secure else []

    @property
    def bound(self) -> list[str]:
        return self.operation.bound if self.operation else []

    def as_json(self) -> Json:
        setters = {"model": self.model, "host": self.host, "bound": self.bound}
        reaching = [{"name": each.name, "kind": each.kind} for each in self.reaching]
        return {"name": self.name, "state": self.state, "why": self.why or None, **setters, "reaching": reaching}


def standing_of(verdict: Verdict, view: View) -> ToolStanding:
    """Without a caller's claims, a tool stands as it does for a caller who has all that is required."""
    engine, operation = view.engine, verdict.operation
    if operation is None:
        assert verdict.closure
        why = engine.masker.listing(verdict.problem) or _WHY_CLOSED[verdict.closure]
        return ToolStanding(verdict.name, ToolState.CLOSED, why)
    if view.context.caller.id and not view.meets(operation.rules):
        return ToolStanding(verdict.name, ToolState.CLOSED, "the caller lacks a claim that it requires")

    parameters = parameters_of(view.masker.listing(operation.tool.definition))
    if operation.confined:  # the bounds that the model is shown would hide what a parameter is
        as_listed = {each.name: each.kind for each in parameters_of(verdict.listed)}
        parameters = [replace(each, kind=as_listed.get(each.name, each.kind)) for each in parameters]
    settled = _settled_names(operation, engine)
    selects_safely = bool(operation.rules.keep) and not engine.policy.observe
    reaching = [
        each
        for each in parameters
        if each.kind and not _is_within(each, settled) and not (selects_safely and each.kind in _ONLY_SELECT)
    ]
    state, why = _held_as(operation, engine), ""
    in_scope = state is not ToolState.OPEN
    if not in_scope:
        why = "observe is on" if engine.policy.observe else "nothing holds it to a scope"
    elif reaching and state is not ToolState.FREE:
        state, why = ToolState.OPEN, f"{state}, but an argument can reach further"
    return ToolStanding(verdict.name, state, why, operation, in_scope, parameters, reaching)


def _held_as(operation: Operation, engine: Engine) -> ToolState:
    """The tool's state, if none of its arguments reaches further."""
    if engine.scope.confines(operation) and not engine.policy.observe:
        return ToolState.CONFINED
    if any(engine.scope.scoping_pins(operation)) or varies_by_caller(engine.setting.target_values, engine.sources):
        return ToolState.PINNED
    return ToolState.FREE if engine.scope.is_free(operation.name) else ToolState.OPEN


def _settled_names(operation: Operation, engine: Engine) -> set[str]:
    """The parameters that are reviewed, or have a scoping rule.

    A rule on a value's form, or on one that may be left out, may not be enough. It counts where `reviewed` shows that
    someone has gone through all the parameters. `except` never does, since it admits whatever nobody thought of.
    """
    reviewed = operation.rules.reviewed
    settled = set(reviewed or ())
    for each in () if engine.policy.observe else operation.confined:
        for rule in each.confinement.rules:
            if each.confinement.scoping or (reviewed is not None and rule.stage is not Stage.EXCEPT):
                settled.add(each.path.name)
    return settled


def _is_within(parameter: ModelParameter, names: set[str]) -> bool:
    return any(".".join(parameter.keys[: depth + 1]) in names for depth in range(len(parameter.keys)))
