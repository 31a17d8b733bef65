"""One server's rules, applied to whichever tools it lists."""

import asyncio
import os
from collections.abc import Iterable
from dataclasses import dataclass

from mcp_secure_params.config.settings import Rules, ServerSettings
from mcp_secure_params.core.credentials import credentials_in, credentials_of_child
from mcp_secure_params.core.errors import SchemaError
from mcp_secure_params.core.limits import Limits
from mcp_secure_params.core.listings import RuledNames
from mcp_secure_params.core.names import quote
from mcp_secure_params.core.protocol import Json, without
from mcp_secure_params.policy.catalogue import Catalogue
from mcp_secure_params.proxy.rules.doors import Doors
from mcp_secure_params.proxy.rules.ruled_tool import MisfitValue, RuledTool
from mcp_secure_params.proxy.rules.sources import Sources
from mcp_secure_params.transport.targets import App, Url
from mcp_secure_params.upstream.background import log

# Compiling a tool takes a fraction of a millisecond, so other callers get a turn after this many.
TOOLS_PER_TURN = 32


@dataclass(slots=True)
class Verdict:
    """What the rules make of one definition: a tool to offer, or the reason to hide it."""

    listed: Json
    ruled: RuledTool | None = None
    problem: str | None = None
    misfit: bool = False


class Policy:
    """It does not change, except to remember verdicts. A reload makes a new one."""

    def __init__(self, settings: ServerSettings, limits: Limits, previous: "Policy | None" = None) -> None:
        self.settings, self.limits = settings, limits
        self.doors = Doors(settings.allow)
        self.all_rules = [settings.rules, *settings.tools.values()]
        self.sources = Sources((s for rules in self.all_rules for s in rules.bind.values()), _credentials(settings))
        self.warns = False
        """Whether to log each newly hidden tool. The summary covers those that are hidden from the start."""
        self._verdicts: dict[str, Verdict] = {}
        self._ruled_names: RuledNames = RuledNames(previous._ruled_names if previous else {})

    async def find(self, catalogue: Catalogue, name: str) -> RuledTool | None:
        """The tool to judge a call by. None if it is unknown or hidden, which callers must not tell apart."""
        if (listed := catalogue.fresh(name)) and (ruled := self._verdict(listed, catalogue).ruled):
            return ruled
        await catalogue.refresh()
        return self._verdict(listed, catalogue).ruled if (listed := catalogue.tools.get(name)) else None

    async def judge_all(self, catalogue: Catalogue, tools: Iterable[Json]) -> list[Verdict]:
        verdicts: list[Verdict] = []
        for listed in list(tools):
            verdicts.append(self._verdict(listed, catalogue))
            if len(verdicts) % TOOLS_PER_TURN == 0:
                await asyncio.sleep(0)
        return verdicts

    def _verdict(self, listed: Json, catalogue: Catalogue) -> Verdict:
        name = listed["name"]
        if name in catalogue.ambiguous:
            return Verdict(listed, problem="the server lists it twice, with different definitions")
        known = self._verdicts.get(name)
        if known and (known.listed is listed or known.listed == listed):
            known.listed = listed
            return known
        if len(self._verdicts) > 2 * self.limits.tools:
            self._verdicts.clear()  # the server keeps renaming its tools
        verdict = self._verdicts[name] = self._judge(listed)
        if verdict.problem and self.warns:
            log.warning("%s: hiding %s: %s", self.settings.name, quote(name), self.sources.masker.text(verdict.problem))
        return verdict

    def _judge(self, listed: Json) -> Verdict:
        name = listed["name"]
        if name in self.settings.hide:
            return Verdict(listed)
        rules = self._rules_for(name)
        try:
            ruled = RuledTool(listed, rules, self.sources)
            self._ruled_names.check_and_note(name, ruled.names, [*rules.bind, *rules.expose])
        except SchemaError as error:
            return Verdict(listed, problem=str(error), misfit=isinstance(error, MisfitValue))
        return Verdict(listed, ruled)

    def _rules_for(self, tool: str) -> Rules:
        general, own = self.settings.rules, self.settings.tools.get(tool)
        if own is None:
            return general
        return Rules(
            bind=without(general.bind, *own.expose) | dict(own.bind),
            expose=without(general.expose, *own.bind) | dict(own.expose),
        )


def _credentials(settings: ServerSettings) -> list[str]:
    """What a server might repeat of the credentials that it is reached or started with."""
    target = settings.target
    if isinstance(target, App):
        return []
    if isinstance(target, Url):
        return credentials_in(target.url, target.headers)
    return credentials_of_child(target.argv, target.env, without(dict(os.environ), *target.withheld))
