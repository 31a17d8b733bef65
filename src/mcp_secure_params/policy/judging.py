"""Judges the model's arguments by their confinements, and rewrites them to exactly what was checked."""

import time
from collections.abc import Awaitable, Callable, Iterable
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
from mcp_secure_params.policy.results import json_or_text, to_json
from mcp_secure_params.policy.rules.rule import OutOfBounds, Rule, Stage
from mcp_secure_params.policy.templates import Values

# A list, an object, or a string that encodes one. At this size it takes up to a tenth of a second to judge.
MAX_STRUCTURE_CHARACTERS = MIB // 4
# Processor time for all the values of one call, during which no other caller is served.
MAX_JUDGING_SECONDS = 0.2

CallTool = Callable[[str, Json], Awaitable[Json | None]]


@dataclass(frozen=True)
class ConfinedParameter:
    """A parameter of one tool, with a confinement and the types that the server declares for it."""

    path: ParameterPath
    confinement: Confinement
    types: Schema

    @cached_property
    def declared(self) -> Validator:
        return Validator(self.types)

    @cached_property
    def in_place_of_absent(self) -> Any:
        stand_ins = (rule.in_place_of_absent for rule in self.confinement.rules)
        return next((each for each in stand_ins if each is not None), None)


class Judge:
    """Judges the arguments of one call. To its rules, it is the `Call`."""

    def __init__(self, values: Values, call_tool: CallTool, most_lookups: int) -> None:
        self.values, self._call_tool, self._most_lookups = values, call_tool, most_lookups
        self._looked_up: dict[tuple[str, str], Json | None] = {}
        self.parameter = ""
        self._rules: tuple[Rule, ...] = ()
        self._seconds = 0.0

    def relative_paths(self, value: Any) -> list[str]:
        return [path for rule in self._rules if (path := rule.relative(value, self)) is not None]

    async def look_up(self, tool: str, arguments: Json) -> Json | None:
        if (key := (tool, repr(arguments))) not in self._looked_up:
            self._check_lookups(len(self._looked_up) + 1)
            self._looked_up[key] = await self._call_tool(tool, arguments)
        return self._looked_up[key]

    async def checked(self, arguments: Json, parameters: Iterable[ConfinedParameter]) -> Json:
        """A copy of `arguments` with each confined value as it was checked. Raises a refusal."""
        arguments = dict(arguments)
        for parameter in parameters:
            self.parameter, self._rules = parameter.path.key, parameter.confinement.rules
            needed = parameter.confinement.required or parameter.in_place_of_absent is not None
            try:
                for holder in parameter.path.holders(arguments, required=needed):
                    await self._check_in(holder, parameter)
            except OutOfBounds as fault:
                raise Refusal(Reason.OUT_OF_BOUNDS, f"The argument {quote(parameter.path.name)} {fault}") from None
        return arguments

    async def _check_in(self, holder: Json, parameter: ConfinedParameter) -> None:
        key, confinement = parameter.path.key, parameter.confinement
        parameter.path.refuse_look_alikes(holder, key)
        if (value := holder.get(key)) is not None:
            _check_form(value, parameter)
            holder[key] = await self._decoded(value, confinement)
        elif confinement.required:
            raise OutOfBounds("is required")
        elif (stand_in := parameter.in_place_of_absent) is not None:
            holder[key] = await self._by(stand_in, [rule for rule in self._rules if rule.stage is Stage.APPEND])
        else:
            holder.pop(key, None)  # to a server, null may not mean what absence does

    async def _decoded(self, value: Any, confinement: Confinement) -> Any:
        """`value` once checked. A string that encodes a structure is judged as that, and then written anew."""
        if confinement.json and isinstance(value, str):
            if (decoded := json_or_text(value)) is value:
                raise OutOfBounds("must be JSON")
            return to_json(await self._whole(decoded, confinement))
        if confinement.split and isinstance(value, list):
            return [await self._decoded(item, confinement) for item in _not_empty(value, confinement)]
        if confinement.split and isinstance(value, str):
            items = await self._whole([item.strip() for item in value.split(confinement.split)], confinement)
            if any(confinement.split in item for item in items):
                raise OutOfBounds(f"has an item that holds {confinement.split!r} once it is resolved")
            return confinement.split.join(items)
        return await self._whole(value, confinement)

    async def _whole(self, value: Any, confinement: Confinement) -> Any:
        return await self._by(_not_empty(value, confinement), self._rules)

    async def _by(self, value: Any, rules: Iterable[Rule]) -> Any:
        for rule in rules:
            if rule.judges_items and isinstance(value, list):
                if rule.stage is Stage.LOOK_UP:
                    self._check_lookups(len(value))
                value = [await self._by_one(item, rule) for item in value]
            else:
                value = await self._by_one(value, rule)
        return value

    async def _by_one(self, value: Any, rule: Rule) -> Any:
        if self._seconds > MAX_JUDGING_SECONDS:
            raise OutOfBounds(f"is past the limit of {MAX_JUDGING_SECONDS} seconds for judging a call; send less")
        if rule.stage is Stage.LOOK_UP:  # it waits, while other calls use the processor
            return await rule.check(value, self)
        started = time.thread_time()
        checked = await rule.check(value, self)
        self._seconds += time.thread_time() - started
        return checked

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


def _not_empty(value: Any, confinement: Confinement) -> Any:
    if confinement.required and value == []:
        raise OutOfBounds("must not be empty")  # to a server, that may mean all
    return value


def _size(value: Any) -> int:
    try:
        return len(value if isinstance(value, str) else to_json(value))
    except (ValueError, TypeError, RecursionError):
        raise OutOfBounds("is not valid JSON") from None
