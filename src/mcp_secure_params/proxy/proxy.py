"""A running proxy: its services and what they share, from start through reloads to stop."""

import asyncio
import dataclasses
import os
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from enum import Enum, auto
from typing import TYPE_CHECKING

from mcp_secure_params.config.settings import Settings
from mcp_secure_params.core.errors import SettingsError
from mcp_secure_params.core.sealing import KEY_VARIABLE, Sealer
from mcp_secure_params.policy.engine import Engine
from mcp_secure_params.proxy.calls import Observer
from mcp_secure_params.proxy.service import DRAIN_SECONDS, CommonParts, Service
from mcp_secure_params.transport.memory import BUDGET
from mcp_secure_params.transport.messages import TransportError
from mcp_secure_params.upstream.background import Background, log
from mcp_secure_params.upstream.eras import Introduction

if TYPE_CHECKING:
    from mcp_secure_params.proxy.identity.auth import Authenticator
    from mcp_secure_params.proxy.observers.audit import AuditTrail
    from mcp_secure_params.proxy.observers.metrics import Metrics

_NEED_RESTART = ("listen", "auth", "audit", "metrics", "tracing", "workers")
# How long one server may hold up the start or the reload of others. A slower one is judged when it answers.
REVIEW_SECONDS = 5.0


def successor(old: Settings, new: Settings) -> Settings:
    """`new`, if a running proxy can change to it."""
    for key in _NEED_RESTART:
        if getattr(new, key) != getattr(old, key):
            raise SettingsError(f"a change to {key} needs a restart")
    return new


def with_current_keys(settings: Settings) -> Settings | None:
    """`settings` with their API keys read again, or None if there are none to read.

    It follows a reload that failed, so that a mistake elsewhere does not keep a removed key valid.
    """
    if settings.auth and settings.auth.api_keys:
        from mcp_secure_params.config.auth import read_api_keys

        with suppress(SettingsError):  # the reload has failed already, and the log says so
            keys = read_api_keys(settings.auth.api_keys.path)
            return dataclasses.replace(settings, auth=dataclasses.replace(settings.auth, api_keys=keys))
    return None


@contextmanager
def keeping_the_old_policy() -> Iterator[None]:
    try:
        yield
    except (SettingsError, TransportError) as error:
        log.error("not reloaded, so the old policy stays in force: %s", error)


class Role(Enum):
    """What a proxy is started for, which decides what a review of its rules may stop."""

    CHECK = auto()
    """Every server must answer, and a rule that has no effect is an error."""
    SERVE = auto()
    """One of several servers may be down."""
    WORKER = auto()
    """The supervisor has judged the settings, so a server that fails its review is only closed."""


class Proxy:
    """All the services of one process."""

    def __init__(self, settings: Settings, child_log: Callable[[str], None], role: Role = Role.SERVE) -> None:
        self._role = role
        self.settings = settings
        self.services: dict[str, Service] = {}
        self.routes: dict[str, Service] = {}
        self.authenticator: Authenticator | None = None
        self.metrics: Metrics | None = None
        self._audit: AuditTrail | None = None
        self._child_log = child_log
        self._sole: Introduction | None = None
        self._stopping = False
        self._reloading = asyncio.Lock()
        self._retired: set[Service] = set()
        self._retiring = Background()
        self._stack = AsyncExitStack()

    @property
    def paths(self) -> list[str]:
        return [f"/mcp/{name}" for name in self.services] if len(self.services) > 1 else ["/mcp"]

    @property
    def ready(self) -> bool:
        """A server that is down does not count: it is down for every replica, and its callers get a prompt error."""
        return not self._stopping and (self._audit is None or self._audit.healthy)

    async def start(self, sole: Introduction | None = None) -> list[str]:
        """The summary. Raises SettingsError or TransportError; `stop` must follow either way."""
        self._sole = sole
        self._common = await self._open_common_parts()
        return await self._apply(self.settings)

    async def reload(self, load: Callable[[], Settings]) -> None:
        """Enforce new settings if they are sound, and otherwise keep the old."""
        settings = None
        with keeping_the_old_policy():
            settings = successor(self.settings, load())
        if settings is None:
            self._take_keys(with_current_keys(self.settings))
        await self.adopt(settings)

    async def adopt(self, settings: Settings | None) -> None:
        """Reopen the audit trail, and enforce `settings` if there are any and they pass their review."""
        async with self._reloading:
            if self._audit:
                self._audit.reopen()
            self._take_keys(settings)  # first, since a server that is down must not keep a key valid
            if settings and self.services and not self._stopping:
                with keeping_the_old_policy():
                    for line in ("reloaded", *await self._apply(settings)):
                        log.info("%s", line)

    async def stop(self, seconds: float = DRAIN_SECONDS) -> None:
        if self._stopping:
            return
        self._stopping = True
        await asyncio.gather(*(service.close(seconds) for service in (*self.services.values(), *self._retired)))
        await self._retiring.finish()
        await self._stack.aclose()

    def _take_keys(self, settings: Settings | None) -> None:
        if settings and settings.auth and self.authenticator:
            self.authenticator.api_keys = settings.auth.api_keys

    async def _apply(self, settings: Settings) -> list[str]:
        """Nothing changes unless the rules pass their review on every server that answers."""
        planned: dict[str, tuple[Service, Engine]] = {}
        try:
            for name, server in settings.servers.items():
                old = self.services.get(name)
                if old and old.can_serve(server, settings):
                    planned[name] = old, old.engine_for(server, settings, old.enforcement.engine)
                elif self._sole and self.services:
                    raise SettingsError("over stdio, only the rules can change without a restart")
                else:
                    service = Service(server, settings, self._common, self._sole)
                    planned[name] = service, service.enforcement.engine
            reviews = [
                asyncio.ensure_future(self._review(service, engine, alone=len(planned) == 1))
                for service, engine in planned.values()
            ]
            try:
                summaries = await asyncio.gather(*reviews)
            finally:
                for review in reviews:
                    review.cancel()
        except BaseException:
            self._retire([service for service, _ in planned.values()], keep=self.services.values())
            raise
        for service, engine in planned.values():
            service.enforce(engine)
        limits = settings.limits
        BUDGET.set_limit(limits.buffered_bytes, max(limits.request_bytes, limits.reply_bytes))
        old_services, self.settings = list(self.services.values()), settings
        self.services = {name: service for name, (service, _) in planned.items()}
        routes = {f"/mcp/{name}": service for name, service in self.services.items()}
        if len(routes) == 1:
            routes["/mcp"] = next(iter(routes.values()))
        self.routes = routes | {f"{path}/": service for path, service in routes.items()}
        self._retire(old_services, keep=self.services.values())
        several = len(planned) > 1
        return [
            f"{name}: {line}" if several else line
            for name, lines in zip(planned, summaries, strict=True)
            for line in lines
        ]

    async def _review(self, service: Service, engine: Engine, *, alone: bool) -> list[str]:
        if self._role is Role.CHECK or (alone and self._role is Role.SERVE):
            return await service.review(engine, strict=self._role is Role.CHECK)
        try:
            async with asyncio.timeout(REVIEW_SECONDS):
                return await service.review(engine, strict=False)
        except TimeoutError:
            cause = f"it has not answered within {REVIEW_SECONDS:g} s"
        except (TransportError, SettingsError) as error:
            if isinstance(error, SettingsError) and self._role is Role.SERVE:
                raise
            cause = str(error)
        return [f"warning: closed until it answers and its rules can be judged: {cause}"]

    def _retire(self, services: Iterable[Service], keep: Collection[Service]) -> None:
        for service in services:
            if service not in keep:
                self._retiring.start(self._let_finish(service))

    async def _let_finish(self, service: Service) -> None:
        self._retired.add(service)
        await service.close(service.limits.call_seconds)
        self._retired.remove(service)

    async def _open_common_parts(self) -> CommonParts:
        # Each is imported only when it is on, so that a plain proxy starts fast.
        try:
            sealer = Sealer(os.environ.get(KEY_VARIABLE))
        except ValueError as error:
            raise SettingsError(str(error)) from None
        observers: list[Observer] = []
        if self.settings.auth:
            from mcp_secure_params.proxy.identity.auth import Authenticator

            self.authenticator = Authenticator(self.settings.auth)
            self._stack.push_async_callback(self.authenticator.close)
            await self.authenticator.start(strict=self._role is Role.CHECK)
        if self.settings.audit:
            from mcp_secure_params.proxy.observers.audit import AuditTrail

            self._audit = AuditTrail(self.settings.audit, sealer)
            self._stack.callback(self._audit.close)
            observers.append(self._audit)
        if self.settings.metrics:
            from mcp_secure_params.proxy.observers.metrics import Metrics

            self.metrics = Metrics()
            observers.append(self.metrics)
        if self.settings.tracing:
            from mcp_secure_params.proxy.observers.tracing import Tracing

            tracing = Tracing()
            self._stack.callback(tracing.close)
            observers.append(tracing)
        return CommonParts(sealer, observers, self._child_log)
