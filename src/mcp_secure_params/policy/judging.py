"""Judges the model's arguments by their confinements, and rewrites them to exactly what was checked."""

import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from mcp_secure_params.core.errors import Reason, Refusal
from mcp_secure_params.core.limits import MIB
from mcp_secure_params.core.names import quote
from mcp_secure_params.core.protocol import Json
from mcp_secure_params.core.schema import Schema, Validator
from mcp_secure_params.policy.confinement import Confinement
from mcp_secure_params.policy.paths import ParameterPath
from mcp_secure_params.policy.results import found_in, json_or_text, to_json
from mcp_secure_params.policy.rules.rule import Found, OutOfBounds, Rule, Stage
from mcp_secure_params.policy.templates import Values, as_text

# A list, an object, or a string that encodes one. At this size it takes up to a tenth of a second to judge.
MAX_STRUCTURE_CHARACTERS = MIB // 4
# Processor time for all the values of one call, during which no other caller is served.
MAX_JUDGING_SECONDS = 0.2

CallTool = Callable[[str, Json], Awaitable[Json | None]]


@dataclass(frozen=True)
class ConfinedParameter:
    """A parameter of one tool, with a confinement, and the types and the default that the server declares for it."""

    path: ParameterPath
    confinement: Confinement
    types: Schema
    default: Any = None

    @cached_property
    def declared(self) -> Validator:
        return Validator(self.types)

    @cached_property
    def in_place_of_absent(self) -> Any:
        stand_ins = (rule.in_place_of_absent for rule in self.confinement.rules)
        return next((each for each in stand_ins if each is not None), None)

    @cached_property
    def judges_default(self) -> bool:
        """An empty default stands for none. A scoping rule is optional only where the policy accepts the default."""
        return self.default not in (None, "", [], {}) and not any(rule.scoping for rule in self.confinement.rules)

    @cached_property
    def is_always_sent(self) -> bool:
        return self.confinement.required or self.in_place_of_absent is not None


class Judge:
    """Judges the arguments of one call. To its rules, it is the `Call`."""

    def __init__(self, values: Values, call_tool: CallTool, most_lookups: int) -> None:
        self.values, self._call_tool, self._most_lookups = values, call_tool, most_lookups
        self._found: dict[tuple[str, str, str], Found] = {}
        self.parameter = ""
        self._rules: tuple[Rule, ...] = ()
        self._deadline = time.thread_time() + MAX_JUDGING_SECONDS

    def relative_paths(self, value: Any) -> list[str]:
        return [path for rule in self._rules if (path := rule.relative(value, self)) is not None]

    async def look_up(self, tool: str, arguments: Json, at: str) -> Found:
        if (key := (tool, repr(arguments), at)) not in self._found:
            self._check_lookups(len(self._found) + 1)
            started = time.thread_time()
            result = await self._call_tool(tool, arguments)
            self._found[key] = frozenset(map(as_text, found_in(result, at) if result else ()))
            self._deadline += time.thread_time() - started  # other calls used the processor meanwhile
        return self._found[key]

    async def checked(self, arguments: Json, parameters: Iterable[ConfinedParameter]) -> Json:
        """A copy of `arguments` with each confined value as it was checked. Raises a refusal."""
        arguments = dict(arguments)
        for parameter in parameters:
            self.parameter, self._rules = parameter.path.key, parameter.confinement.rules
            try:
                for holder in self._in_time(parameter.path.holders(arguments, required=parameter.is_always_sent)):
                    await self._check_in(holder, parameter)
            except OutOfBounds as fault:
                raise Refusal(Reason.OUT_OF_BOUNDS, f"The argument {quote(parameter.path.name)} {fault}") from None
        return arguments

    async def _check_in(self, holder: Json, parameter: ConfinedParameter) -> None:
        key = self.parameter
        if not parameter.path.neighbours.issuperset(holder):
            parameter.path.refuse_look_alikes(holder, key)
        if (value := holder.get(key)) is not None:
            _check_form(value, parameter)
            holder[key] = await self._decoded(value, parameter)
        elif parameter.confinement.required:
            raise OutOfBounds("is required")
        elif (stand_in := parameter.in_place_of_absent) is not None:
            holder[key] = await self._passed(stand_in, [rule for rule in self._rules if rule.stage is Stage.APPEND])
        else:
            holder.pop(key, None)  # to a server, null may not mean what absence does
            if parameter.judges_default:
                await self._check_default(parameter)

    async def _check_default(self, parameter: ConfinedParameter) -> None:
        try:
            await self._decoded(parameter.default, parameter)
        except OutOfBounds:
            raise OutOfBounds("is required, since its default is not allowed") from None

    async def _decoded(self, value: Any, parameter: ConfinedParameter) -> Any:
        """`value` once checked. A string that encodes a structure is judged as that, and then written anew."""
        separator = parameter.confinement.split
        if parameter.confinement.json and isinstance(value, str):
            if (decoded := json_or_text(value)) is value:
                raise OutOfBounds("must be JSON")
            return to_json(await self._passed(_not_empty(decoded, parameter), self._rules))
        if separator and isinstance(value, list):
            return [await self._decoded(item, parameter) for item in self._in_time(_not_empty(value, parameter))]
        if separator and isinstance(value, str):
            items = await self._passed([item.strip() for item in value.split(separator)], self._rules)
            if any(separator in item for item in items):
                raise OutOfBounds(f"has an item that holds {separator!r} once it is resolved")
            return separator.join(items)
        return await self._passed(_not_empty(value, parameter), self._rules)

    async def _passed(self, value: Any, rules: Iterable[Rule]) -> Any:
        """`value` after each of `rules` in turn."""
        for rule in rules:
            if rule.judges_items and isinstance(value, list):
                if rule.stage is Stage.LOOK_UP:
                    self._check_lookups(len(value))
                value = [await rule.check(item, self) for item in self._in_time(value)]
            else:
                value = await rule.check(value, self)
        return value

    def _in_time(self, items: list[Any]) -> Iterator[Any]:
        """`items`, for as long as there is time. A single value is bounded by its size, so it always has its turn."""
        for index, item in enumerate(items):
            if index and time.thread_time() > self._deadline:
                raise OutOfBounds(f"is past the limit of {MAX_JUDGING_SECONDS} seconds for judging a call; send less")
            yield item

    def _check_lookups(self, count: int) -> None:
        if count > self._most_lookups:
            raise OutOfBounds(f"is past the limit of {self._most_lookups} ids in one call")


def _check_form(value: Any, parameter: ConfinedParameter) -> None:
    """Refuse a value that the server would convert, and so read as another than the rules do."""
    confinement = parameter.confinement
    encoded = confinement.split or confinement.json
    may_be_parsed = isinstance(value, str) and not confinement.json and parameter.types.get("type") != "string"
    spells_json = may_be_parsed and value.lstrip().startswith(("[", "{", "null"))
    if (encoded or spells_json or isinstance(value, dict | list)) and _size(value) > MAX_STRUCTURE_CHARACTERS:
        raise OutOfBounds(f"is past the limit of {MAX_STRUCTURE_CHARACTERS} characters")
    # Pydantic takes "1000" for a number, to which `maximum` says nothing.
    if not parameter.declared.is_valid(value):
        raise OutOfBounds("is not of the type that its schema gives")
    # The Python SDK parses a string wherever more than a string will do.
    if spells_json and not isinstance(json_or_text(value), str):
        raise OutOfBounds("must not be JSON inside a string")


def _not_empty(value: Any, parameter: ConfinedParameter) -> Any:
    """An empty list would pass rules that judge its items, and to a server it may mean all."""
    if parameter.is_always_sent and value == []:
        raise OutOfBounds("must not be empty")
    return value


def _size(value: Any) -> int:
    try:
        return len(value if isinstance(value, str) else to_json(value))
    except (ValueError, TypeError, RecursionError):
        raise OutOfBounds("is not valid JSON") from None
