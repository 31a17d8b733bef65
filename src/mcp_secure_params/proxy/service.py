"""One configured server, put together for a listener or for stdio."""

import asyncio
import dataclasses
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mcp_secure_params.config.settings import ServerSettings, Settings, Text
from mcp_secure_params.core.errors import INTERNAL_ERROR
from mcp_secure_params.core.limits import Limits
from mcp_secure_params.core.protocol import object_at
from mcp_secure_params.core.sealing import KEY_VARIABLE, Sealer
from mcp_secure_params.proxy.calls import Observer
from mcp_secure_params.proxy.downstream.sessions import Sessions
from mcp_secure_params.proxy.relay.held_calls import HeldCalls
from mcp_secure_params.proxy.relay.in_flight import InFlight, interrupt
from mcp_secure_params.proxy.relay.links import Links
from mcp_secure_params.proxy.relay.listening import graceful_end
from mcp_secure_params.proxy.relay.relay import Relay
from mcp_secure_params.proxy.relay.shared_links import SharedLinks
from mcp_secure_params.proxy.relay.sole_link import SoleLink
from mcp_secure_params.proxy.rules.policy import Policy
from mcp_secure_params.proxy.rules.review import review
from mcp_secure_params.proxy.rules.screen import Screen
from mcp_secure_params.transport.messages import TransportError, error_response, notification
from mcp_secure_params.transport.targets import App, Command, Target
from mcp_secure_params.upstream.background import Background
from mcp_secure_params.upstream.eras import Introduction
from mcp_secure_params.upstream.upstream import upstream_to

# Calls in flight get this long to finish at a stop. Kubernetes kills after 30 seconds.
DRAIN_SECONDS = 25.0
# How late an overdue call or an idle session may be noticed.
SWEEP_SECONDS = 0.25
WORKER_VARIABLE = "MCP_SECURE_PARAMS_WORKER"
METRICS_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"


@dataclass(frozen=True, slots=True)
class CommonParts:
    """What all of a proxy's services share."""

    sealer: Sealer
    observers: Sequence[Observer]
    child_log: Callable[[str], None]


class Service:
    def __init__(
        self, server: ServerSettings, settings: Settings, common: CommonParts, sole: Introduction | None
    ) -> None:
        """`sole` introduces the one client of a stdio proxy."""
        in_flight = self.in_flight = InFlight()
        screen = self.screen = Screen(Policy(server, settings.limits), in_flight.maskers)
        self.sessions = Sessions(screen, common.sealer)
        self._target = _without_secrets(server.target, settings)
        upstream = upstream_to(
            self._target,
            settings.limits,
            lambda lines: common.child_log(screen.any_call().text(lines)),
        )
        upstream.choose_sign_in(has_listener=settings.listen is not None)
        self.links: Links = (
            SoleLink(upstream, sole, HeldCalls(in_flight.__iter__))
            if sole
            else SharedLinks(upstream, self.sessions.drop_one)
        )
        self.relay = Relay(screen, self.links, in_flight, common.sealer, common.observers)
        self._background = Background()
        self._background.start(self._sweep())

    @property
    def limits(self) -> Limits:
        return self.screen.policy.limits

    def can_serve(self, server: ServerSettings, settings: Settings) -> bool:
        """Whether new settings differ only in their rules, so that links and sessions can stay."""
        return (self._target, self.limits) == (_without_secrets(server.target, settings), settings.limits)

    async def review(self, policy: Policy) -> list[str]:
        """Judge `policy` against the live server, and summarise it. Raises SettingsError or TransportError."""
        try:
            return await review(policy, self.links.main)
        except TransportError as error:
            raise TransportError(policy.sources.masker.text(str(error))) from None

    def enforce(self, policy: Policy) -> None:
        changed = policy.settings != self.screen.policy.settings
        self.screen.policy = policy
        if changed:
            message = notification("notifications/tools/list_changed")
            for watcher in {*self.sessions, *self.links.main.subscriptions.watchers}:
                watcher.changed(message)
            # Where the server is modern, its subscriptions are passed on, and have no watcher here.
            opened = self.links.main.opened
            for request in self.in_flight if opened and opened.modern else ():
                if object_at(request.params, "notifications").get("toolsListChanged"):
                    self._background.start(request.notify(message))

    async def close(self, seconds: float = DRAIN_SECONDS) -> None:
        """Let the calls in flight finish within `seconds`, and then end everything."""
        for request in self.in_flight:
            if request.method == "subscriptions/listen":
                interrupt(request, graceful_end(request))
        if not await self.in_flight.empties_within(seconds):
            error = {"code": INTERNAL_ERROR, "message": "The proxy is stopping", "data": {"reason": "stopping"}}
            for request in self.in_flight:
                interrupt(request, error_response(None, error))
            await self.in_flight.empties_within(SWEEP_SECONDS)
        await self._background.cancel()
        await asyncio.gather(self.sessions.close(), self.links.close())

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(SWEEP_SECONDS)
            self.in_flight.end_overdue(self.limits)
            self.sessions.drop_idle()


def _without_secrets(target: Target | App, settings: Settings) -> Target | App:
    """A child inherits neither the sealing key nor any server's bound secret, under whatever name."""
    if not isinstance(target, Command):
        return target
    all_rules = [rules for server in settings.servers.values() for rules in (server.rules, *server.tools.values())]
    secrets = [s for rules in all_rules for s in rules.bind.values() if isinstance(s, Text) and s.secret]
    texts = {secret.text for secret in secrets}
    copies = [name for name, value in os.environ.items() if value in texts]
    named = [variable for secret in secrets for variable in secret.variables]
    ours = (KEY_VARIABLE, WORKER_VARIABLE, METRICS_VARIABLE)
    return dataclasses.replace(target, withheld=target.withheld.union(ours, named, copies))
