"""One server's policy in force: what it makes of each tool that the server lists."""

import logging
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import partial

from mcp_secure_params.core.errors import Refusal, SchemaError
from mcp_secure_params.core.limits import DEFAULT_LIMITS, Limits
from mcp_secure_params.core.listings import RuledNames, secret_names
from mcp_secure_params.core.masking import Masker
from mcp_secure_params.core.names import quote
from mcp_secure_params.core.protocol import Json, object_at
from mcp_secure_params.core.sealing import Sealer
from mcp_secure_params.policy.constants import Constants
from mcp_secure_params.policy.context import Context
from mcp_secure_params.policy.doors import Doors
from mcp_secure_params.policy.files import ValueFiles
from mcp_secure_params.policy.operation import Operation
from mcp_secure_params.policy.policy import Policy, Rules, matches
from mcp_secure_params.policy.recent import RecentMaskers
from mcp_secure_params.policy.scope import ServerScope
from mcp_secure_params.policy.sources import RequestValues


class Closure(Enum):
    """Why a tool is not offered."""

    HIDDEN = auto()
    NOT_IN_ONLY = auto()
    NOT_READ_ONLY = auto()
    OUTSIDE_SCOPE = auto()
    REQUIRES_NEVER = auto()
    UNRULED_SECURE = auto()
    """Callers are authenticated, and any of them could choose the value of a secure parameter that has no rule."""
    UNSAFE = auto()
    """Its definition cannot be read or rewritten safely."""
    MISFIT = auto()
    """A bound value does not fit its schema."""


_OBSERVABLE = (Closure.OUTSIDE_SCOPE, Closure.REQUIRES_NEVER)


@dataclass(slots=True)
class Verdict:
    """What the policy makes of one definition: the operation to offer, or else why there is none."""

    listed: Json
    operation: Operation | None = None
    closure: Closure | None = None
    """Under `observe`, there may be both."""
    problem: str = ""
    lookups: dict[str, Json | None] = field(default_factory=dict)
    """The definitions of the other tools that it depends on."""

    @property
    def name(self) -> str:
        return str(self.listed["name"])


@dataclass(frozen=True, slots=True)
class Setting:
    """Where a policy is enforced."""

    server: str = ""
    """The server's name, for logs and sealed state."""
    limits: Limits = DEFAULT_LIMITS
    sealer: Sealer | None = None
    """Ties input rounds to their values. A host needs none, since it holds its own state."""
    authenticated: bool = False
    credentials: Collection[str] = field(default=(), repr=False)
    """The secrets with which the server is reached or started."""
    target_values: frozenset[str] = frozenset()
    """The values in the server's URL and headers."""
    recent: RecentMaskers | None = None
    log: logging.Logger = field(default=logging.getLogger(__name__))


class Engine:
    """It remembers its verdicts, and nothing of any caller. A reload makes a new one, which follows `previous`."""

    def __init__(self, policy: Policy, setting: Setting, previous: "Engine | None" = None) -> None:
        """Raises SettingsError if a value cannot be read."""
        self.written, self.setting, self.limits = policy, setting, setting.limits
        self.files = ValueFiles()
        self.reviewed = False
        """Whether the policy has been judged against the server's tools. Until then no profile is in force."""
        self._ruled_names: RuledNames = RuledNames(previous._ruled_names if previous else {})
        self.enforce(policy, {})

    def enforce(self, policy: Policy, tools: Mapping[str, Json]) -> None:
        """Put in force `policy`, which is the written one with its profile, for a server that has these `tools`."""
        self.policy, self.sources = policy, policy.sources
        self.doors = Doors(policy)
        self.scope = ServerScope(policy, self.setting.target_values, secret_names(tools.values(), policy.rules.pins))
        self.caller_sources = [
            (name, each) for name, each in policy.all_sources() if each.from_caller and not each.from_host
        ]
        """The values that every request of a caller brings."""
        self._constants = Constants(policy, self.setting.credentials, self.files)
        self._verdicts: dict[str, Verdict] = {}
        self._warned: dict[str, str] = {}
        """The problem that was last logged for each tool."""

    @property
    def masker(self) -> Masker:
        """For the values that are the same for every caller."""
        return self._constants.masker

    def masker_for(
        self, request: RequestValues, operation: Operation | None = None, values: Json | None = None
    ) -> Masker:
        """For a request: what has been read of its values, and the `values` that its `operation` gets."""
        if self.setting.target_values:
            request.read_all(self.setting.target_values)
        base, bindings, recent = self._constants.masker, request.context.bindings, self.setting.recent
        marked = bindings.secrets if bindings else None
        if not (request or request.given or marked):
            return base
        make = partial(_masker_of, request, operation, values or {}, base)
        return recent.masker((operation, base), (*request.items(), request.given, marked), make) if recent else make()

    def masker_of_any_call(self, in_flight: Iterable[Masker]) -> Masker:
        """For what the server says that cannot be traced to one call."""
        assert self.setting.recent
        return self.setting.recent.of_any_call(self.masker, in_flight)

    def verdict(self, listed: Json, tools: Mapping[str, Json], ambiguous: Collection[str] = ()) -> Verdict:
        """The verdict on one of `tools`. `ambiguous` names those that are listed twice."""
        name = listed["name"]
        if name in ambiguous:
            return Verdict(listed, None, Closure.UNSAFE, "the server lists it twice, with different definitions")
        if (known := self._verdicts.get(name)) and (known.listed is listed or known.listed == listed):
            known.listed = listed
            if not known.lookups or all(tools.get(tool) == each for tool, each in known.lookups.items()):
                return known
        if len(self._verdicts) > 2 * self.limits.tools:
            self._verdicts.clear()  # the server keeps renaming its tools
            self._warned.clear()
        verdict = self._verdicts[name] = self._judge(listed, tools)
        # The summary covers those that are hidden from the start. Tenants' definitions of one tool may take turns.
        if verdict.problem and self.reviewed and self._warned.get(name) != verdict.problem:
            self._warned[name] = verdict.problem
            self.warn(f"hiding {quote(name)}: {self.masker.text(verdict.problem)}")
        return verdict

    def compile(self, listed: Json, rules: Rules, tools: Mapping[str, Json], used: Json | None = None) -> Operation:
        """`listed` under `rules`. The definitions of its lookups are noted in `used`. Raises SchemaError."""

        def lookup(name: str) -> Operation:
            if used is not None:
                used[name] = tools.get(name)
            if name not in tools:
                raise SchemaError(f"its lookup, {quote(name)}, is not among the server's tools")
            # It is ours and not the model's, so only pins apply. It asks in the same place as the call will act.
            pins = {**self.policy.rules_for(name).pins, **rules.pins}
            return Operation(tools[name], Rules(pins), self.sources, lookup)

        return Operation(listed, rules, self.sources, lookup, observe=self.policy.observe)

    def warn(self, message: str) -> None:
        self.setting.log.warning("%s%s", f"{self.setting.server}: " if self.setting.server else "", message)

    def _judge(self, listed: Json, tools: Mapping[str, Json]) -> Verdict:
        verdict = Verdict(listed, closure=self._closure_by_lists(listed))
        if verdict.closure:
            return verdict
        rules = self.policy.rules_for(verdict.name)
        try:
            operation = self.compile(listed, rules, tools, verdict.lookups)
            has = frozenset([*operation.pins, *(each.path.name for each in operation.confined)])
            self._ruled_names.check_and_note(verdict.name, has, [*rules.pins, *rules.confine])
        except SchemaError as error:
            return replace(verdict, closure=Closure.UNSAFE, problem=str(error))
        verdict.closure, verdict.problem = self._closure_by_rules(operation)
        operation.would_be_closed = self.policy.observe and verdict.closure in _OBSERVABLE
        if verdict.closure is None or operation.would_be_closed:
            verdict.operation = operation
        return verdict

    def _closure_by_lists(self, listed: Json) -> Closure | None:
        if matches(listed["name"], self.policy.hide):
            return Closure.HIDDEN
        if not all(matches(listed["name"], patterns) for patterns in self.policy.only):
            return Closure.NOT_IN_ONLY
        if self.policy.read_only and object_at(listed, "annotations").get("readOnlyHint") is not True:
            return Closure.NOT_READ_ONLY
        return None

    def _closure_by_rules(self, operation: Operation) -> tuple[Closure | None, str]:
        if fault := operation.tool.bound and operation.tool.bound.fault_in_part(self._known_values(operation)):
            return Closure.MISFIT, f"the bound value of {fault}"
        if self.setting.authenticated and (unruled := operation.unruled_secure):
            advice = "name it under bind, or under expose if any caller may choose it"
            return Closure.UNRULED_SECURE, f"no rule says who may use which {quote(min(unruled))}; {advice}"
        if operation.impossible:
            return Closure.REQUIRES_NEVER, ""
        return Closure.OUTSIDE_SCOPE if self.scope.closes(operation) else None, ""

    def _known_values(self, operation: Operation) -> Json:
        """The bound values that can be had before there is a caller."""
        request, known = RequestValues(operation.sources, Context(), self.files, {}), {}
        for name in operation.bound:
            with suppress(Refusal):
                known[name] = operation.typed(name, request[name])
        return known


def _masker_of(request: RequestValues, operation: Operation | None, typed: Json, base: Masker) -> Masker:
    """`typed` are the values as the operation's schema has them, and `base` has the constants."""
    bindings, others = request.context.bindings, []
    secrets = [part for parts in bindings.secrets.values() for part in parts] if bindings else []
    secrets += operation.tool.secrets_in(request.given | typed) if operation else []
    for name, value in (*request.items(), *(request.given | typed).items()):
        source = request.sources.get(name)
        if source is None:
            others.append(value)
        elif source.fixed is None or value != source.fixed:
            (secrets if source.secret else others).append(value)
    return Masker(secrets, others, base)
