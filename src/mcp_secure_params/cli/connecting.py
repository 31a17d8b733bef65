"""One short session with a server, through a proxy's own service, for the commands that list its tools or call one."""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace

from mcp_secure_params.cli.choosing import ChosenServer
from mcp_secure_params.cli.reports import clip
from mcp_secure_params.cli.terminal import PROGRAM, pass_on
from mcp_secure_params.core.errors import Reason, Refusal, SettingsError
from mcp_secure_params.core.names import quote
from mcp_secure_params.core.sealing import Sealer
from mcp_secure_params.policy.context import Context
from mcp_secure_params.policy.view import View
from mcp_secure_params.proxy.calls import Observer
from mcp_secure_params.proxy.enforcement import review_against
from mcp_secure_params.proxy.service import CommonParts, Service
from mcp_secure_params.transport.messages import TransportError
from mcp_secure_params.transport.targets import App
from mcp_secure_params.upstream.background import log
from mcp_secure_params.upstream.eras import Introduction
from mcp_secure_params.upstream.link import Link

# As for `check`: a server that is installed starts within this time, and a silent one is soon given up.
ANSWER_SECONDS = 10.0


@dataclass(frozen=True, slots=True)
class ReachedServer:
    """A server whose tools are listed, and whose policy has passed the review that a proxy makes at its start."""

    service: Service
    view: View
    link: Link


class _ServerLog:
    """A server's log, masked already, of which an error quotes one line."""

    def __init__(self, shown: bool) -> None:
        self._shown = shown
        self._last = self._last_error = ""

    def add(self, text: str) -> None:
        if self._shown:
            return pass_on(text)
        for line in filter(None, map(str.strip, text.splitlines())):
            self._last = line.removeprefix(f"{PROGRAM}: error: ")
            # Node follows its error with a stack and its version.
            if "error" in line.partition(": ")[0].lower() and ": " in line:
                self._last_error = self._last
        return None

    def explaining(self, cause: str) -> str:
        last = self._last_error or self._last
        return cause if last in cause else f"{cause}. Its last words: {clip(last)}"


@asynccontextmanager
async def connected(
    chosen: ChosenServer, timeout: float, *, show_log: bool = False, observers: Sequence[Observer] = ()
) -> AsyncIterator[ReachedServer]:
    """Raises a masked TransportError, SettingsError for rules that do not fit, or a refusal of the caller."""
    log.setLevel(logging.CRITICAL)  # what a link would log, we raise
    server_log, chosen = _ServerLog(show_log), _with_apps_own(chosen)
    common = CommonParts(Sealer(None), observers, server_log.add)
    service = Service(chosen.server, chosen.settings, common, Introduction())
    engine, context = service.enforcement.engine, Context(chosen.caller, headers=chosen.headers)
    masker, name = engine.masker, chosen.server.target
    try:
        view = View(engine, context)
        _check_requirements(view)
        masker = view.masker
        async with answered(f"{name} did not answer", timeout, "is it an MCP server? If it is slow, raise --timeout"):
            link = await service.links.choose_for_review(view)
            await link.ready()
        async with answered(f"{name} did not list its tools", timeout):
            await review_against(engine, link)
        yield ReachedServer(service, View(engine, context), link)
        return
    except SettingsError as error:
        raise SettingsError(masker.listing(str(error))) from None
    except TransportError as error:
        cause = masker.text(str(error))
    finally:
        await service.close(0)
    raise TransportError(server_log.explaining(cause))


@asynccontextmanager
async def answered(failure: str, seconds: float, fix: str = "raise --timeout") -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError:
        raise TransportError(f"{failure} within {seconds:g} s; {fix}") from None


def _check_requirements(view: View) -> None:
    """A caller who lacks what the whole server requires gets 403 from a listener, and never reaches the server."""
    caller = view.context.caller
    for requirement in view.engine.policy.rules.require if caller.id else ():
        for claim in requirement.unmet(caller):
            raise Refusal(Reason.UNAUTHORIZED, f"The claim {quote(claim)} is missing, or is not one that is required")


def _with_apps_own(chosen: ChosenServer) -> ChosenServer:
    if not isinstance(chosen.server.target, App):
        return chosen
    from mcp_secure_params.app.settings import with_apps_own  # only an app pays for importing the SDK

    settings = with_apps_own(chosen.settings)
    return replace(chosen, server=settings.servers[chosen.server.name], settings=settings)
