"""One configured server, put together for a listener or for stdio."""

import asyncio
import dataclasses
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from mcp_secure_params.config.settings import AnyTarget, ServerSettings, Settings
from mcp_secure_params.config.url_template import UrlTemplate
from mcp_secure_params.core.credentials import credentials_in, credentials_of_child
from mcp_secure_params.core.errors import INTERNAL_ERROR, Refusal, SettingsError
from mcp_secure_params.core.limits import Limits
from mcp_secure_params.core.protocol import object_at, without
from mcp_secure_params.core.sealing import KEY_VARIABLE, Sealer
from mcp_secure_params.policy.caller import Caller
from mcp_secure_params.policy.context import Context
from mcp_secure_params.policy.engine import Engine, Setting
from mcp_secure_params.policy.recent import RecentMaskers
from mcp_secure_params.policy.sources import varies_by_caller
from mcp_secure_params.policy.view import View
from mcp_secure_params.proxy.calls import Observer
from mcp_secure_params.proxy.downstream.sessions import Sessions
from mcp_secure_params.proxy.enforcement import Enforcement, review_against
from mcp_secure_params.proxy.relay.in_flight import InFlight, interrupt
from mcp_secure_params.proxy.relay.links import Links
from mcp_secure_params.proxy.relay.listener_links import ListenerLinks
from mcp_secure_params.proxy.relay.listening import graceful_end
from mcp_secure_params.proxy.relay.relay import Relay
from mcp_secure_params.proxy.relay.stdio_links import StdioLinks
from mcp_secure_params.transport.messages import TransportError, error_response, notification
from mcp_secure_params.transport.targets import App, Command, Url
from mcp_secure_params.upstream.background import Background, log
from mcp_secure_params.upstream.eras import Introduction
from mcp_secure_params.upstream.retrying import Backoff
from mcp_secure_params.upstream.upstream import upstream_to

# Calls in flight get this long to finish at a stop. Kubernetes kills after 30 seconds.
DRAIN_SECONDS = 25.0
# How late an overdue call or an idle session may be noticed.
SWEEP_SECONDS = 0.25
# A server that was down at the start is tried after a pause that doubles between these, and by every request for it.
FIRST_REVIEW_PAUSE, MAX_REVIEW_PAUSE = 0.25, 4.0
WORKER_VARIABLE = "MCP_SECURE_PARAMS_WORKER"
METRICS_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"


@dataclass(frozen=True, slots=True)
class CommonParts:
    """What all of a proxy's services share."""

    sealer: Sealer
    observers: Sequence[Observer]
    child_log: Callable[[str], None]


class Service:
    """One server, with its policy, its links and its clients' sessions."""

    def __init__(
        self, server: ServerSettings, settings: Settings, common: CommonParts, sole: Introduction | None
    ) -> None:
        """`sole` introduces the one client of a stdio proxy."""
        in_flight = self.in_flight = InFlight()
        self._sealer, self._recent = common.sealer, RecentMaskers()
        enforcement = self.enforcement = Enforcement(self.engine_for(server, settings), in_flight.maskers)
        self._target, self._shared = _without_secrets(server.target, settings), server.policy.shared
        template = self._target if isinstance(self._target, UrlTemplate) else None
        upstream = upstream_to(
            template.unfilled if template else self._target,
            settings.limits,
            lambda lines: common.child_log(enforcement.any_call().text(lines)),
        )
        if template is None:
            upstream.choose_sign_in(has_listener=settings.listen is not None)
        self.links: Links = (
            StdioLinks(upstream, template, sole, in_flight, shared=self._shared)
            if sole
            else ListenerLinks(upstream, template, shared=self._shared)
        )
        self.sessions = Sessions(enforcement, common.sealer, self.links.release)
        self.relay = Relay(enforcement, self.links, in_flight, common.sealer, common.observers, upstream.tool_errors)
        self._background = Background()
        self._background.start(self._sweep())

    @property
    def limits(self) -> Limits:
        return self.enforcement.engine.limits

    def can_serve(self, server: ServerSettings, settings: Settings) -> bool:
        """Whether new settings differ only in their rules, so that links and sessions can stay."""
        target = _without_secrets(server.target, settings)
        return (self._target, self._shared, self.limits) == (target, server.policy.shared, settings.limits)

    def engine_for(self, server: ServerSettings, settings: Settings, previous: Engine | None = None) -> Engine:
        """An engine for these settings, which is not in force yet. Raises SettingsError."""
        setting = Setting(
            server=server.name,
            limits=settings.limits,
            sealer=self._sealer,
            authenticated=settings.auth is not None,
            credentials=_credentials(server.target),
            target_values=server.target.names if isinstance(server.target, UrlTemplate) else frozenset(),
            recent=self._recent,
            log=log,
        )
        return Engine(server.policy, setting, previous)

    async def review(self, engine: Engine, *, strict: bool) -> list[str]:
        """Judge its policy against the live server, and summarise it. Raises SettingsError or TransportError."""
        if _varies_by_caller(engine):
            return [f"upstream {self._target} varies by caller, so its rules are judged when it is first reached"]
        view = View(engine, Context())
        try:
            return await review_against(engine, await self.links.choose_for_review(view), strict=strict)
        except Refusal as refusal:
            raise SettingsError(f"{self._target} cannot be reached: {refusal}") from None
        except TransportError as error:
            raise TransportError(view.masker.text(str(error))) from None

    def enforce(self, engine: Engine) -> None:
        before, self.enforcement.engine = self.enforcement.engine.written, engine
        if not (engine.reviewed or _varies_by_caller(engine)):
            self._background.start(self._review_when_it_answers(engine))
        if engine.written != before:
            self._end_streams_of_those_shut_out(engine)
            self._announce_new_tools()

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
        await asyncio.gather(self.sessions.close(), self.links.pool.close())

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(SWEEP_SECONDS)
            self.in_flight.end_overdue(self.limits)
            self.sessions.drop_idle()
            self.links.pool.drop_idle()

    async def _review_when_it_answers(self, engine: Engine) -> None:
        backoff = Backoff(FIRST_REVIEW_PAUSE, MAX_REVIEW_PAUSE)
        while engine is self.enforcement.engine and not engine.reviewed:
            with suppress(TransportError, Refusal):
                await self.enforcement.review_late(engine, await self.links.choose_for_review(View(engine, Context())))
            await backoff.wait()

    def _end_streams_of_those_shut_out(self, engine: Engine) -> None:
        """A stream is judged when it opens, and would outlast a new `require` by as long as its token is valid."""

        def is_shut_out(caller: Caller) -> bool:
            return any(each.unmet(caller) for each in engine.policy.rules.require)

        for request in self.in_flight:
            if request.method == "subscriptions/listen" and is_shut_out(request.caller):
                interrupt(request, graceful_end(request))
        self.sessions.end_streams_of(is_shut_out)

    def _announce_new_tools(self) -> None:
        message = notification("notifications/tools/list_changed")
        for session in self.sessions:
            session.changed(message, {})
        for link in self.links.pool:
            for watcher in link.subscriptions.watchers:
                watcher.changed(message)
        # Where the server is modern, its subscriptions are passed on, and have no watcher here.
        for request in self.in_flight:
            is_passed_on = request.link and request.link.opened and request.link.opened.modern
            if is_passed_on and object_at(request.params, "notifications").get("toolsListChanged"):
                self._background.start(request.notify(message))


def _varies_by_caller(engine: Engine) -> bool:
    """Whether the server cannot be reached without a caller's values."""
    return varies_by_caller(engine.setting.target_values, engine.sources)


def _without_secrets(target: AnyTarget, settings: Settings) -> AnyTarget:
    """A child inherits neither the sealing key nor any server's bound secret, under whatever name."""
    if not isinstance(target, Command):
        return target
    secrets = [each for server in settings.servers.values() for _, each in server.policy.all_sources() if each.secret]
    texts = {secret.fixed for secret in secrets}
    copies = [name for name, value in os.environ.items() if value in texts]
    named = [variable for secret in secrets for variable in secret.variables]
    ours = (KEY_VARIABLE, WORKER_VARIABLE, METRICS_VARIABLE)
    return dataclasses.replace(target, withheld=target.withheld.union(ours, named, copies))


def _credentials(target: AnyTarget) -> list[str]:
    """What a server might repeat of the credentials that it is reached or started with."""
    if isinstance(target, App):
        return []
    target = target.unfilled if isinstance(target, UrlTemplate) else target
    if isinstance(target, Url):
        return credentials_in(target.url, target.headers)
    return credentials_of_child(target.argv, target.env, without(dict(os.environ), *target.withheld))
