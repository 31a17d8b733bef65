"""The links of a listener: opened in our own name for many clients, or in a legacy session's name for it alone."""

from collections.abc import Hashable

from mcp_secure_params.policy.view import View
from mcp_secure_params.proxy.downstream.request import Request
from mcp_secure_params.proxy.downstream.session import Attachment, Session
from mcp_secure_params.proxy.relay.link_pool import LinkGroup
from mcp_secure_params.proxy.relay.links import Links, Pick
from mcp_secure_params.upstream.eras import LEGACY, MODERN, Introduction
from mcp_secure_params.upstream.link import Link


class ListenerLinks(Links):
    """A group's `clients` is a session, or else the protocol version that we ask for in the name of many."""

    _stateless: Link | None = None
    """The link that serves every modern client, where there is one. Most requests are for it, and skip the pool."""

    async def choose_for_lists(self, request: Request, view: View) -> Link:
        if request.modern and (link := self._stateless) and not link.closed:
            return request.use(link)
        link = await super().choose_for_lists(request, view)
        if request.modern and link.must_be_stateless and request.target is None:
            self._stateless = link
        return link

    async def choose_for_review(self, view: View) -> Link:
        return await self.pool.for_lists(LinkGroup(self._target_of(view), MODERN), view.compartment)

    async def _choose(self, request: Request, compartment: Hashable, pick: Pick) -> Link:
        session, modern = request.session, LinkGroup(request.target, MODERN)
        if session is None or session.single_use:
            return request.use(await pick(modern, compartment))
        group = self._group_of(session, request.method, modern)
        link = request.use(await pick(group, compartment))
        if group is not modern and (link.opened or await link.ready()).modern:
            # The server will not be legacy, so the session has no use for a link of its own.
            await self.pool.drop(link)
            group, link = modern, request.use(await pick(modern, compartment))
            (await link.ready()).only_modern = True
        if group.one_client and session.shared_era:
            await self._move(session, link)
        request.attachment = session.attach(link)
        return link

    def _group_of(self, session: Session, method: str, modern: LinkGroup) -> LinkGroup:
        server = self.pool.server_of(modern)
        if server and server.only_modern:
            return modern
        # An HTTP session costs next to nothing. A child that several use does not say whose its messages are.
        is_personal = session.introduction.takes_questions or session.log_level or method == "logging/setLevel"
        if is_personal or not self._upstream.is_process:
            return LinkGroup(modern.target, session, one_client=True, lasting=False)
        session.shared_era = session.shared_era or (MODERN if server and not server.modern else LEGACY[-1])
        return modern if session.shared_era == MODERN else LinkGroup(None, LEGACY[-1])

    async def _move(self, session: Session, link: Link) -> None:
        """Have a session watch on `link`, which is its own, the resources that it has watched on shared ones."""
        session.shared_era = None
        for shared in [each for each in session.attachments if each.owner is None]:
            attachment = session.attachments.pop(shared)
            uris = shared.subscriptions.watched_by(attachment)
            shared.subscriptions.remove(attachment)
            for uri in uris:
                await link.subscriptions.subscribe({"uri": uri}, session.attach(link))

    def _new_link(self, group: LinkGroup, legacy: bool) -> Link:
        upstream, clients = self._upstream_of(group), group.clients
        if not isinstance(clients, Session):
            return Link(upstream, Introduction(str(clients)), legacy=legacy)
        link = Link(upstream, clients.introduction, Attachment(clients), legacy=legacy)
        clients.attach(link)
        return link

    def _is_wanted(self, link: Link) -> bool:
        """A session that is listening keeps the last link that it has."""
        if not isinstance(link.owner, Attachment) or link.owner.session.stream is None:
            return False
        return all(other is link or other.closed for other in link.owner.session.attachments)
