"""How the relay gets the link that serves a request."""

from collections.abc import Hashable
from typing import Protocol

from mcp_secure_params.proxy.downstream.request import Request
from mcp_secure_params.proxy.downstream.session import Session
from mcp_secure_params.proxy.relay.held_calls import HeldCalls
from mcp_secure_params.upstream.link import Link


class Links(Protocol):
    main: Link
    """The link by which the rules are checked, and readiness is judged."""
    held_calls: HeldCalls | None

    async def choose(self, request: Request, scope: Hashable = None) -> Link: ...

    async def close(self) -> None: ...


def attach(session: Session, link: Link) -> Link:
    if session.link:
        link.subscriptions.take_over(session, session.link.subscriptions)
    session.link = link
    link.subscriptions.watchers.add(session)
    return link
