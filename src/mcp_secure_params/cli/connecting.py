"""One short session with a server, for the commands that list its tools or call one."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from mcp_secure_params.cli.reports import clip
from mcp_secure_params.cli.terminal import PROGRAM, pass_on
from mcp_secure_params.core.errors import Refusal
from mcp_secure_params.core.limits import DEFAULT_LIMITS
from mcp_secure_params.core.masking import Masker
from mcp_secure_params.transport.messages import TransportError
from mcp_secure_params.transport.targets import Target
from mcp_secure_params.upstream.background import log
from mcp_secure_params.upstream.eras import Introduction
from mcp_secure_params.upstream.link import Link
from mcp_secure_params.upstream.upstream import upstream_to

# As for `check`: a server that is installed starts within this time, and a silent one is soon given up.
ANSWER_SECONDS = 10.0


class _Log:
    """A server's log, of which an error quotes one line."""

    def __init__(self, masker: Masker, shown: bool) -> None:
        self._masker, self._shown = masker, shown
        self._last = self._last_error = ""

    def add(self, text: str) -> None:
        text = self._masker.text(text)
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
async def connected(target: Target, timeout: float, masker: Masker, *, show_log: bool = False) -> AsyncIterator[Link]:
    """An open link with its tools listed. Every failure is a TransportError, masked."""
    log.setLevel(logging.CRITICAL)  # what a link would log, we raise
    server_log = _Log(masker, show_log)
    upstream = upstream_to(target, DEFAULT_LIMITS, server_log.add)
    upstream.choose_sign_in(has_listener=False)
    link = Link(upstream, Introduction())
    try:
        async with answered(f"{target} did not answer", timeout, "is it an MCP server? If it is slow, raise --timeout"):
            await link.ready()
        async with answered(f"{target} did not list its tools", timeout):
            await link.catalogue.refresh()
        yield link
        return
    except (TransportError, Refusal) as error:
        cause = masker.text(str(error))
    finally:
        await link.close()
    raise TransportError(server_log.explaining(cause))


@asynccontextmanager
async def answered(failure: str, seconds: float, fix: str = "raise --timeout") -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError:
        raise TransportError(f"{failure} within {seconds:g} s; {fix}") from None
