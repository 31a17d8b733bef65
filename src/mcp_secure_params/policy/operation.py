"""A tool or a prompt, compiled under one server's rules.

Its schema is first rewritten for the confinements and the nested pins. Then its lookups are compiled, the host is asked
for the values that the rules need, and `compile_tool` splits the pins off.
"""

import functools
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

from mcp_secure_params.core.errors import SchemaError
from mcp_secure_params.core.headers import find_mirrors
from mcp_secure_params.core.listings import parameter_names
from mcp_secure_params.core.names import fold, quote
from mcp_secure_params.core.protocol import SECURE_SCHEMA, Json, without
from mcp_secure_params.core.schema import Schema, admits_extras, declared_names, from_text, merge, split
from mcp_secure_params.core.schema.sloppy import put_back, set_aside
from mcp_secure_params.core.tool import SecureTool, compile_tool
from mcp_secure_params.policy.policy import Rules
from mcp_secure_params.policy.rewriting import Rewritten, rewrite
from mcp_secure_params.policy.sources import RequestValues, Source, with_their_parts

# Typing and validating bound text walks the schema, so the outcome is kept for this many tenants a tool.
CHECKED_TENANTS = 4096

_ID = [{"type": "string", "minLength": 1}, {"type": "integer"}]
# The schema of a value from the host that a rule needs, and that no parameter describes.
_ANY_VALUE = {"anyOf": [*_ID, {"type": "array", "items": {"anyOf": _ID}}]}


class Operation:
    """What to list for a tool, which values a call of it needs, and where each of them goes."""

    def __init__(
        self,
        listed: Json,
        rules: Rules,
        sources: Mapping[str, Source],
        lookup: Callable[[str], "Operation"],
        *,
        observe: bool = False,
    ) -> None:
        """`lookup` compiles a tool that a rule calls. Raises SchemaError if this one cannot be offered safely."""
        self.rules, self.sources = rules, {**sources, **rules.pins}
        ruled = bool(rules.pins or rules.confine or rules.keep or rules.reviewed is not None)
        schema = listed.get("inputSchema")
        if not isinstance(schema, dict):
            raise SchemaError("it has no inputSchema")
        rewritten = _tolerantly_rewritten(schema, rules, observe) if ruled else Rewritten(schema)
        self.nested_pins, self.confined = rewritten.nested_pins, rewritten.confined
        self.impossible = rewritten.impossible
        """The `never` parameters that it requires."""

        own_secure = listed.get(SECURE_SCHEMA)
        parameters = declared_names(rewritten.schema) if ruled else frozenset()
        self.declared = declared_names(schema) if ruled else frozenset[str]()
        """The top-level parameters, as the server lists them."""
        self.own_secure = declared_names(own_secure) if isinstance(own_secure, dict) else frozenset[str]()
        """The parameters that the server itself declares secure."""
        self.pins = {name: each for name, each in rules.pins.items() if name in parameters or name in self.own_secure}
        """The pinned parameters that the tool has."""
        self.lookups = self._compile_lookups(lookup)
        self.rule_values = self._with_parts(
            [name for each in self.confined for name in each.confinement.uses]
            + [name for keep in rules.keep for name in keep.wanted.names]
        )
        """The values that its confinements and `keep` need."""

        extra = self._extra_host_schema(observe)
        self.for_rules_only = declared_names(extra) if extra else frozenset[str]()
        """What the host supplies for the sake of the rules, and the tool does not get."""
        secure = merge(own_secure, extra) if own_secure and extra else extra or own_secure
        self.tool = self._compile({**listed, "inputSchema": rewritten.schema, SECURE_SCHEMA: secure}, listed)
        self._refuse_mirrored_secrets()
        if not observe and (self.confined or rules.reviewed is not None):
            self.tool = self._without_unlisted_arguments(rewritten.schema)
        self.name = self.tool.name

        self.bound = [name for name, source in self.pins.items() if not source.from_host]
        """The pins whose values the policy supplies."""
        self._granted_by_claim = [name for name, each in self.sources.items() if each.from_host and each.needs_token]
        self._checked_once: Callable[..., Json] = functools.lru_cache(CHECKED_TENANTS)(self._checked)
        self.confined_spellings = {fold(name) for name in rules.confine}
        self.would_be_closed = False
        """Whether it is offered only because of `observe`."""
        self.is_bounded = bool(rules.confine or self.confined or rules.keep or observe)
        """Whether a call has more to pass than its pins."""

    def __repr__(self) -> str:
        return f"Operation({self.name!r})"

    @property
    def unruled_secure(self) -> frozenset[str]:
        """The server's own secure parameters that no rule names, here or in a lookup."""
        return self.own_secure.difference(self.pins).union(*(each.unruled_secure for each in self.lookups.values()))

    @functools.cached_property
    def shown_spellings(self) -> dict[str, str]:
        """The parameters that the model sees, by their folded spelling."""
        return {fold(name): name for name in parameter_names(self.tool.definition)}

    def taken_from_host(self, values: Json) -> Json:
        """Those of `values` that are in the tool's secure schema."""
        return {name: each for name, each in values.items() if self.tool.secure and name in self.tool.secure.names}

    def parameter_values(self, request: RequestValues) -> Json:
        """What the tool gets: the host's values, if the caller may use them, and the bound ones. Raises a refusal."""
        for name in self._granted_by_claim:
            if name in request.given:
                request.read_all([name])  # which checks that the caller may use it
        given = without(request.given, *self.for_rules_only) if self.for_rules_only else request.given
        if not self.bound:
            return given
        read = [request[name] for name in self.bound]
        check = self._checked_once if set(map(type, read)) == {str} else self._checked
        return given | check(*read)

    def typed(self, name: str, value: Any) -> Any:
        """A bound value with the type that the parameter's schema gives to text."""
        assert self.tool.bound
        return from_text(value, self.tool.bound.schema, name) if isinstance(value, str) else value

    def params_for_server(self, params: Json, arguments: Json, values: Json) -> Json:
        """`params` with these `arguments`, and with each of `values` where the server expects it."""
        if self.nested_pins:
            arguments = dict(arguments)
            for name, path in self.nested_pins.items():
                for holder in path.holders(arguments, required=True) if name in values else ():
                    holder[path.key] = values[name]
            values = without(values, *self.nested_pins)
        return self.tool.params_for_server(params, arguments, values)

    def _checked(self, *read: Any) -> Json:
        assert self.tool.bound
        values = {name: self.typed(name, value) for name, value in zip(self.bound, read, strict=True)}
        self.tool.bound.check(values)
        return values

    def _compile_lookups(self, lookup: Callable[[str], "Operation"]) -> dict[str, "Operation"]:
        lookups: dict[str, Operation] = {}
        for parameter in self.confined:
            for rule in parameter.confinement.rules:
                for tool, arguments in rule.looks_up(parameter.path.key).items():
                    lookups[tool] = lookups.get(tool) or lookup(tool)
                    # A server would ignore the id, and might answer about something that is the caller's.
                    if unknown := set(arguments) - declared_names(lookups[tool].tool.definition["inputSchema"]):
                        raise SchemaError(f"its lookup, {quote(tool)}, has no parameter {quote(min(unknown))}")
        return lookups

    def _with_parts(self, names: Collection[str]) -> list[str]:
        try:
            return with_their_parts(names, self.sources)
        except KeyError as error:
            raise SchemaError(f"its rules use the value {quote(error.args[0])}, which only another tool has") from None

    def _extra_host_schema(self, observe: bool) -> Schema | None:
        """The schema of what the host must supply beyond the tool's parameters: for its lookups, rules and pins."""
        described, parts = {*self.pins, *self.own_secure}, []
        for secure in filter(None, (lookup.tool.secure for lookup in self.lookups.values())):
            if names := secure.names - described:
                parts.append(split(secure.schema, names)[1])
                described |= names
        for name in self._with_parts([*self.pins, *self.rule_values]):
            if name not in described and (source := self.sources[name]).from_host:
                value = {**_ANY_VALUE, "writeOnly": True} if source.secret else _ANY_VALUE
                parts.append({"type": "object", "properties": {name: value}, "required": [name]})
        if not parts:
            return None
        extra = functools.reduce(merge, parts)
        return without(extra, "required") if observe else extra

    def _compile(self, prepared: Json, listed: Json) -> SecureTool:
        """The tool with its pins split off. `prepared` is `listed` with the rewritten schemas."""
        pins, schema = self.rules.pins, listed["inputSchema"]
        exposed = [name for name, source in pins.items() if source.from_host]
        optional = [name for name in exposed if not pins[name].required or name in self.for_rules_only]
        tool = compile_tool(prepared, bind=pins.keys() - exposed, expose=exposed, optional=optional).guarding(pins)
        if tool.definition["inputSchema"] is not schema:
            definition = {**tool.definition, "inputSchema": put_back(tool.definition["inputSchema"])}
            tool = replace(tool, definition=definition)
        if self.nested_pins:  # the rewriting moved them, and the server has not
            tool = replace(tool, upstream_mirrors=find_mirrors(schema, listed.get(SECURE_SCHEMA) or {}))
        return tool

    def _refuse_mirrored_secrets(self) -> None:
        for mirror in self.tool.upstream_mirrors:
            for name in (mirror.path[0], ".".join(mirror.path)):
                if name in self.pins and self.pins[name].secret:
                    raise SchemaError(f"{quote(name)} is a secret, and the server wants it in a header")

    def _without_unlisted_arguments(self, schema: Schema) -> SecureTool:
        """The tool, taking only the arguments that `schema` lists, or welcomes where no review is asked for."""
        admits = admits_extras(schema) if self.rules.reviewed is None else _admits_none
        # A `never` parameter counts as listed here, so that its own rule refuses it, or drops a null.
        return replace(self.tool, public_names=self.declared - self.tool.moved, admits_extra=admits)


def _tolerantly_rewritten(schema: Schema, rules: Rules, observe: bool) -> Rewritten:
    """Only a tool that the rules touch is changed at all, and its schema is judged only as far as they need."""
    names = declared_names(schema)
    ruled = [*rules.pins, *rules.confine]
    touched = rules.reviewed is not None or any(each in names or each.partition(".")[0] in names for each in ruled)
    return rewrite(set_aside(schema, strict=rules.pins) if touched else schema, rules, observe=observe)


def _admits_none(name: str) -> bool:
    return False
