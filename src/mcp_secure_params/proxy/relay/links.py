"""How the relay gets the link that serves a request."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Hashable
from functools import partial

from mcp_secure_params.config.url_template import FilledUrl, UrlTemplate
from mcp_secure_params.policy.view import View
from mcp_secure_params.proxy.downstream.request import Request
from mcp_secure_params.proxy.downstream.session import Session
from mcp_secure_params.proxy.relay.held_calls import HeldCalls
from mcp_secure_params.proxy.relay.link_pool import LinkGroup, LinkPool
from mcp_secure_params.proxy.relay.link_room import Capacity
from mcp_secure_params.upstream.link import Link
from mcp_secure_params.upstream.upstream import HttpUpstream, Upstream

Pick = Callable[[LinkGroup, Hashable], Awaitable[Link]]
"""One of the pool's two ways to find a compartment's link in a group."""


class Links(ABC):
    """All the links to one server. A listener and a stdio proxy differ in whose name they open them."""

    def __init__(self, upstream: Upstream, template: UrlTemplate | None, *, shared: bool) -> None:
        """With a `template`, each tenant has an upstream of its own in place of `upstream`."""
        self._upstream, self._template = upstream, template
        self.pool = LinkPool(self._new_link, self._capacity(), shared=shared, is_wanted=self._is_wanted)

    async def choose_for_lists(self, request: Request, view: View) -> Link:
        """The link that tells the caller of `request` what the server offers. It is chosen before any other."""
        request.target = self._target_of(view)
        return await self._choose(request, view.compartment, partial(self.pool.for_lists, caller=request.caller.id))

    async def choose(self, request: Request, compartment: Hashable) -> Link:
        """The link on which `request` may run, and leave something behind for the next request of `compartment`."""
        if (link := request.link) and (link.must_be_stateless or self.pool.serves(link, compartment)):
            return link
        request.leave_link()
        return await self._choose(request, compartment, partial(self.pool.for_calls, caller=request.caller.id))

    @abstractmethod
    async def choose_for_review(self, view: View) -> Link:
        """The link by whose tools the rules are judged."""

    def held_calls(self, link: Link) -> HeldCalls | None:
        """What brings a legacy server's questions on `link` to a modern client, where they can be brought."""
        return None

    async def release(self, session: Session) -> None:
        """Take a session that has ended off its links, and close those that were its own."""
        own = session.own_links
        session.detach()
        await asyncio.gather(*map(self.pool.drop, own))

    @abstractmethod
    async def _choose(self, request: Request, compartment: Hashable, pick: Pick) -> Link:
        """Pick a link in the group of the client of `request`, and have the request use it."""

    @abstractmethod
    def _new_link(self, group: LinkGroup, legacy: bool) -> Link: ...

    def _is_wanted(self, link: Link) -> bool:
        return False

    def _target_of(self, view: View) -> FilledUrl | None:
        return self._template.filled(view.values) if self._template else None

    def _upstream_of(self, group: LinkGroup) -> Upstream:
        return HttpUpstream(group.target, self._upstream.limits) if group.target else self._upstream

    def _capacity(self) -> Capacity:
        limits = self._upstream.limits
        if self._upstream.is_process:
            most, of_what = limits.processes, "processes"
        elif self._template and limits.tenant_links < limits.sessions:
            most, of_what = limits.tenant_links, "tenants' links"
        else:
            most, of_what = limits.sessions, "sessions"
        return Capacity(most, of_what, limits.session_idle_seconds, limits.sessions_per_caller)
