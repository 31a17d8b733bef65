"""The links to one server, and which compartment may use which.

A legacy session or child remembers what it was asked, so it serves one compartment: one caller with one set of secure
values. A modern server, or a legacy one that gives no session, remembers nothing, and one link to it serves them all.

Which of the two a server is shows only once a link is open. So the first link of a group is a common one, which belongs
to no compartment. If it keeps state, it is used only for lists, which leave nothing behind, and each compartment gets
its own link.
"""

import asyncio
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

from mcp_secure_params.config.url_template import FilledUrl
from mcp_secure_params.policy.view import NOBODY
from mcp_secure_params.proxy.relay.link_room import Capacity, LinkRoom
from mcp_secure_params.transport.messages import TransportError
from mcp_secure_params.upstream.background import Background
from mcp_secure_params.upstream.handshake import OpenConnection
from mcp_secure_params.upstream.link import Link

# In place of a compartment, for the link that belongs to none.
_COMMON = object()


class LinkGroup(NamedTuple):
    """Links that differ only in their compartment."""

    target: FilledUrl | None
    """The URL and headers, where they vary by tenant, and otherwise None."""
    clients: Hashable
    """In whose name they are opened: a session, the host of a stdio proxy, or all clients of one era."""
    one_client: bool = False
    lasting: bool = True
    """Whether the clients are there for as long as the proxy runs, as a session is not."""


NewLink = Callable[[LinkGroup, bool], Link]
"""Makes a link that is not open yet. The flag says that the server is known to be a legacy one."""


class LinkPool:
    """`shared` says that the server keeps no state. `is_wanted` keeps a link that no request is using.

    A link that has to be opened counts towards the share of the `caller` who asked for it.
    """

    def __init__(
        self, new_link: NewLink, capacity: Capacity, *, shared: bool, is_wanted: Callable[[Link], bool]
    ) -> None:
        self._new_link, self._shared, self._is_wanted = new_link, shared, is_wanted
        self._groups: dict[LinkGroup, dict[Hashable, Link]] = {}
        self._places: dict[Link, tuple[LinkGroup, Hashable]] = {}
        self._room = LinkRoom(capacity, self._is_busy)
        """Those that the capacity bounds. The others are a few for the whole server, and are never closed."""
        self._closing: set[asyncio.Task[None]] = set()
        self._background = Background()

    def __iter__(self) -> Iterator[Link]:
        return iter(list(self._places))

    def server_of(self, group: LinkGroup) -> OpenConnection | None:
        """What the server said on one of the group's links, if any is open."""
        return next((link.opened for link in self._groups.get(group, {}).values() if link.opened), None)

    def serves(self, link: Link, compartment: Hashable) -> bool:
        """Whether `link`, which may keep state, is the one for `compartment`."""
        place = self._places.get(link)
        return place is not None and (self._shared or place[1] == compartment)

    async def for_lists(self, group: LinkGroup, compartment: Hashable, caller: str | None = None) -> Link:
        """The link for requests that leave nothing behind. It is the compartment's own, if the compartment has one."""
        links = self._groups.get(group, {})
        link = links.get(compartment) or links.get(_COMMON)
        if link is None and group.one_client and len(links) == 1:
            (link,) = links.values()  # a client has one list of tools, whatever values it sends
        return link if link and not link.closed else await self._open_common(group, caller)

    async def for_calls(self, group: LinkGroup, compartment: Hashable, caller: str | None) -> Link:
        """The link on which a request of `compartment` may run."""
        links = self._groups.get(group, {})
        if link := links.get(compartment):
            return link
        if links and _COMMON not in links:
            return self._add(group, compartment, caller)
        common = links.get(_COMMON)
        if not (common and common.opened):
            await self._open_common(group, caller)
            return await self.for_calls(group, compartment, caller)
        if self._shared:
            return common
        if not common.opened.keeps_state:
            common.must_be_stateless = True
            return common
        # The first compartment takes over the common link where it may be the only one, and no second child is started.
        if len(links) == 1 and (group.one_client or group.target or compartment == NOBODY):
            self._forget(common)
            return self._keep(common, group, compartment, caller)
        return self._add(group, compartment, caller)

    def drop(self, link: Link) -> asyncio.Task[None]:
        """Close a link, and return the task that does."""
        self._forget(link)
        closing = self._background.start(link.close())
        self._closing.add(closing)
        closing.add_done_callback(self._closing.discard)
        return closing

    def drop_idle(self) -> None:
        for link in self._room.long_unused():
            group, _ = self._places[link]
            # A host with a single compartment keeps its server, and what is in it, as it would without us.
            is_all_of_a_host = group.one_client and group.lasting and len(self._places) == 1
            if not (is_all_of_a_host or self._is_busy(link)):
                self.drop(link)

    async def close(self) -> None:
        for link in self:
            self.drop(link)
        await self._background.finish()

    async def _open_common(self, group: LinkGroup, caller: str | None) -> Link:
        link = self._groups.get(group, {}).get(_COMMON)
        if link and link.closed:
            self.drop(link)
        if link is None or link.closed:
            link = self._add(group, _COMMON, caller)
        link.hold()
        try:
            await link.ready()
        except TransportError:
            if link.closed and link.must_be_stateless:  # the server has come back in the other era
                return await self._open_common(group, caller)
            raise
        finally:
            link.release()
        return link

    def _add(self, group: LinkGroup, compartment: Hashable, caller: str | None) -> Link:
        if _is_counted(group, compartment) and (other := self._room.giving_way_to(caller)):
            self.drop(other)
        link = self._new_link(group, compartment is not _COMMON)
        # A process lingers after it is closed, so one that takes its place waits for it to end.
        is_full = len(self._room) + len(self._closing) >= self._room.capacity.most
        if self._closing and link.upstream.is_process and (is_full or not self._places):
            link.wait_for(asyncio.wait(set(self._closing)))
        return self._keep(link, group, compartment, caller)

    def _is_busy(self, link: Link) -> bool:
        return link.is_busy or self._is_wanted(link)

    def _keep(self, link: Link, group: LinkGroup, compartment: Hashable, caller: str | None) -> Link:
        self._groups.setdefault(group, {})[compartment], self._places[link] = link, (group, compartment)
        if compartment is not _COMMON:
            link.dedicate()
        if _is_counted(group, compartment):
            self._room.add(link, caller)
        return link

    def _forget(self, link: Link) -> None:
        if place := self._places.pop(link, None):
            group, compartment = place
            self._room.discard(link)
            del self._groups[group][compartment]
            if not self._groups[group]:
                del self._groups[group]


def _is_counted(group: LinkGroup, compartment: Hashable) -> bool:
    return not (group.lasting and group.target is None and compartment in (_COMMON, NOBODY))
