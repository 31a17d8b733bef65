"""Runs a proxy in this process until a signal or its client ends it."""

import asyncio
import gc
import os
import signal
import sys
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import suppress
from typing import Any

from mcp_secure_params.config.settings import Settings
from mcp_secure_params.core.errors import SettingsError
from mcp_secure_params.proxy.downstream.stdio import StdioFrontend
from mcp_secure_params.proxy.proxy import Proxy, Role, keeping_the_old_policy, successor, with_current_keys
from mcp_secure_params.proxy.service import WORKER_VARIABLE
from mcp_secure_params.transport.messages import TransportError
from mcp_secure_params.transport.targets import is_loopback
from mcp_secure_params.upstream.background import Background, log

# A client that closed our input may still read what it had asked for, but hosts kill a server that lingers.
STDIO_DRAIN_SECONDS = 5.0
# With the default of 700, a few calls in flight set off collections that find nothing.
GC_THRESHOLD = 20_000
# While a thread works on a large message, the loop waits this long each time that it needs the interpreter back.
SWITCH_SECONDS = 0.001
# A call holds a socket on each side, and the usual soft limit of 1,024 would come long before our own.
DESCRIPTORS = 65_536

_LISTENERS_ONLY = ("auth", "no_auth", "allowed_hosts", "allowed_origins", "metrics")

Loader = Callable[[], Settings]
Work = Coroutine[Any, Any, None]
ChildLog = Callable[[str], None]


def run(load: Loader, with_apps: Callable[[Settings], Settings], child_log: ChildLog, *, check: bool = False) -> None:
    """`load` is called again on SIGHUP. With `check`, judge the settings against the live servers and return.

    `with_apps` imports the apps that settings name, and adds their own choices. It is first called before the event
    loop runs, since a module may run a loop of its own as it is imported.
    """

    def load_safe() -> Settings:
        return _safe(with_apps(load()))

    if WORKER_VARIABLE in os.environ:
        _serve_as_worker(with_apps, child_log)
        return
    proxy = Proxy(load_safe(), child_log, Role.CHECK if check else Role.SERVE)
    if check:
        _run(_check(proxy))
    elif proxy.settings.listen is None:
        _run(_serve_stdio(proxy, load_safe))
    elif proxy.settings.workers == 1:
        _run(_until_signalled(_serve_http(proxy), lambda: proxy.reload(load_safe)))
    else:
        _run(_supervise(proxy, load_safe, child_log))


def _safe(settings: Settings) -> Settings:
    for server in settings.servers.values():
        if (name := server.policy.value_that_needs_token()) and not (settings.auth and settings.listen):
            raise SettingsError(f"{name} depends on a token's claim, which needs both listen and auth")
    if settings.listen is None:
        if len(settings.servers) > 1:
            raise SettingsError(
                f"stdio serves one server; add --listen, or choose with --server {'|'.join(settings.servers)}"
            )
        if settings.workers > 1:
            raise SettingsError("--workers needs --listen")
        # Not an error, since one file may serve with --listen and without.
        if unused := [key for key in _LISTENERS_ONLY if getattr(settings, key)]:
            log.warning("without listen, these settings have no effect: %s", ", ".join(unused))
    elif not (settings.auth or settings.no_auth or is_loopback(settings.listen.host)):
        raise SettingsError(
            f"anyone who can reach {settings.listen} could call its tools; set auth in a file, or add --no-auth"
        )
    if settings.workers > 1 and sys.platform != "linux":
        raise SettingsError("--workers needs Linux; elsewhere, run replicas on ports of their own")
    return settings


def _run(main: Work) -> None:
    gc.set_threshold(GC_THRESHOLD)
    sys.setswitchinterval(SWITCH_SECONDS)
    if sys.platform == "win32":
        asyncio.run(main)
    else:
        import uvloop

        uvloop.run(main)


async def _check(proxy: Proxy) -> None:
    try:
        _announce(await proxy.start())
    finally:
        await proxy.stop()


async def _serve_stdio(proxy: Proxy, load: Loader) -> None:
    client = StdioFrontend(proxy.settings.limits, lambda: next(iter(proxy.services.values())))

    async def serve() -> None:
        try:
            _announce(await proxy.start(await client.introduction()))
        except (SettingsError, TransportError) as error:
            await client.refuse(str(error))
            raise
        await client.start()
        await client.ended.wait()

    try:
        await _until_signalled(serve(), lambda: proxy.reload(load))
    finally:
        await proxy.stop(STDIO_DRAIN_SECONDS)
        await client.close()


async def _serve_http(proxy: Proxy, orders: AsyncIterator[Settings | None] | None = None) -> None:
    """Serve until cancelled, or in a worker until its `orders` end."""
    from mcp_secure_params.proxy.downstream.listener import Listener
    from mcp_secure_params.transport.http_server import listening

    address = proxy.settings.listen
    assert address
    _allow_descriptors()
    try:
        summary = await proxy.start()
        async with listening(Listener(proxy), address.host, address.port, shared=orders is not None) as server:
            try:
                _announce([] if orders else [*summary, _listening(proxy)])
                if orders is None:
                    await asyncio.Event().wait()
                else:
                    async for settings in orders:
                        await proxy.adopt(settings)
            finally:
                await server.stop_accepting()
                await proxy.stop()
    finally:
        await proxy.stop()


def _serve_as_worker(with_apps: Callable[[Settings], Settings], child_log: ChildLog) -> None:
    from mcp_secure_params.proxy.workers import Orders

    orders = Orders()
    proxy = Proxy(with_apps(orders.first), child_log, Role.WORKER)
    _run(_until_signalled(_serve_http(proxy, orders.later()), None))


async def _supervise(proxy: Proxy, load: Loader, child_log: ChildLog) -> None:
    from mcp_secure_params.proxy.workers import Supervisor
    from mcp_secure_params.transport.http_server import check_address

    async def serve() -> None:
        assert proxy.settings.listen
        check_address(proxy.settings.listen.host, proxy.settings.listen.port)
        await _check(proxy)
        log.info("%s, with %d workers", _listening(proxy), proxy.settings.workers)
        await supervisor.run()

    async def revised(old: Settings) -> Settings | None:
        with keeping_the_old_policy():
            await _check(Proxy(new := successor(old, load()), child_log))
            return new
        return with_current_keys(old)

    supervisor = Supervisor(proxy.settings)
    await _until_signalled(serve(), lambda: supervisor.reload(revised))


async def _until_signalled(serving: Work, reload: Callable[[], Work] | None) -> None:
    task, reloads = asyncio.create_task(serving), Background()
    if sys.platform != "win32":
        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, lambda: task.cancelling() or task.cancel())
        loop.add_signal_handler(signal.SIGHUP, lambda: reload and reloads.start(reload()))
    await asyncio.wait([task])
    await reloads.cancel()
    if not task.cancelled():
        task.result()


def _allow_descriptors() -> None:
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = DESCRIPTORS if hard == resource.RLIM_INFINITY else min(DESCRIPTORS, hard)
        if 0 <= soft < wanted:
            with suppress(ValueError, OSError):  # macOS has a lower ceiling than it admits
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def _listening(proxy: Proxy) -> str:
    return "listening at " + ", ".join(f"http://{proxy.settings.listen}{path}" for path in proxy.paths)


def _announce(summary: list[str]) -> None:
    for line in summary:
        log.info("%s", line)
    gc.freeze()  # modules and compiled schemas stay for good, so collections need not walk them
