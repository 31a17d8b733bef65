"""Runs a proxy in this process until a signal or its client ends it."""

import asyncio
import gc
import os
import signal
import sys
from collections.abc import Callable, Coroutine
from typing import Any

from mcp_secure_params.proxy.background import Background, log
from mcp_secure_params.proxy.downstream.stdio import StdioClient
from mcp_secure_params.proxy.proxy import Proxy
from mcp_secure_params.proxy.service import WORKER_VARIABLE
from mcp_secure_params.proxy.settings import Claim, Settings, SettingsError
from mcp_secure_params.transport.messages import TransportError
from mcp_secure_params.transport.targets import is_loopback

# A client that closed our input may still read what it had asked for, but hosts kill a server that lingers.
STDIO_DRAIN_SECONDS = 5.0

Loader = Callable[[], Settings]
ChildLog = Callable[[str], None]


def run(load: Loader, child_log: ChildLog, *, check: bool = False) -> None:
    """`load` is called again on SIGHUP. With `check`, judge the settings against the live servers and return."""

    def load_safe() -> Settings:
        return _safe(load())

    settings = load_safe()
    proxy = Proxy(settings, child_log)
    if check:
        _run(_check(proxy))
    elif settings.listen is None:
        _run(_serve_stdio(proxy, load_safe))
    elif settings.workers == 1 or WORKER_VARIABLE in os.environ:
        _run(_serve_http(proxy, load_safe))
    else:
        from mcp_secure_params.proxy.workers import supervise
        from mcp_secure_params.transport.http_server import check_address

        check_address(settings.listen.host, settings.listen.port)
        _run(_check(proxy))
        log.info("%s, with %d workers", _listening(proxy), settings.workers)
        _run(supervise(settings.workers))


def _safe(settings: Settings) -> Settings:
    for server in settings.servers.values():
        for rules in (server.rules, *server.tools.values()):
            by_claim = [name for name, source in rules.bind.items() if isinstance(source, Claim)]
            by_claim += [name for name, exposure in rules.expose.items() if exposure.in_claim]
            if by_claim and not (settings.auth and settings.listen):
                raise SettingsError(f"{by_claim[0]} depends on a token's claim, which needs both listen and auth")
    if settings.listen is None:
        if len(settings.servers) > 1:
            raise SettingsError(
                f"stdio serves one server; add --listen, or choose with --server {'|'.join(settings.servers)}"
            )
        if settings.workers > 1:
            raise SettingsError("--workers needs --listen")
    elif not (settings.auth or settings.no_auth or is_loopback(settings.listen.host)):
        raise SettingsError(
            f"anyone who can reach {settings.listen} could call its tools; set auth in a file, or add --no-auth"
        )
    if settings.workers > 1 and sys.platform != "linux":
        raise SettingsError("--workers needs Linux; elsewhere, run replicas on ports of their own")
    return settings


def _run(main: Coroutine[Any, Any, None]) -> None:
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
    client = StdioClient(proxy.settings.limits, lambda: next(iter(proxy.services.values())))

    async def serve() -> None:
        try:
            _announce(await proxy.start(await client.hello()))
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


async def _serve_http(proxy: Proxy, load: Loader) -> None:
    from mcp_secure_params.proxy.downstream.listener import Listener
    from mcp_secure_params.proxy.workers import until_orphaned
    from mcp_secure_params.transport.http_server import check_address, listening

    address, worker = proxy.settings.listen, WORKER_VARIABLE in os.environ
    assert address
    ip = check_address(address.host, address.port, shared=worker)

    async def serve() -> None:
        summary = await proxy.start()
        async with listening(listener := Listener(proxy), ip, address.port) as stop_accepting:
            _announce([] if worker else [*summary, _listening(proxy)])
            try:
                await (until_orphaned() if worker else asyncio.Event().wait())
            finally:
                stop_accepting()
                await listener.settle()
                await proxy.stop()

    try:
        await _until_signalled(serve(), lambda: proxy.reload(load))
    finally:
        await proxy.stop()


async def _until_signalled(serving: Coroutine[Any, Any, None], reload: Callable[[], Coroutine[Any, Any, None]]) -> None:
    task, reloads = asyncio.create_task(serving), Background()
    if sys.platform != "win32":
        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, lambda: task.cancelling() or task.cancel())
        loop.add_signal_handler(signal.SIGHUP, lambda: reloads.start(reload()))
    await asyncio.wait([task])
    await reloads.cancel()
    if not task.cancelled():
        task.result()


def _listening(proxy: Proxy) -> str:
    return "listening at " + ", ".join(f"http://{proxy.settings.listen}{path}" for path in proxy.paths)


def _announce(summary: list[str]) -> None:
    for line in summary:
        log.info("%s", line)
    gc.freeze()  # modules and compiled schemas stay for good, so collections need not walk them
