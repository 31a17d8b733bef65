"""Whose request it is, and so which session of a legacy server gets it and which list of tools judges it.

A legacy server may keep state in a session, and may list tools that depend on that state. So each compartment, which
is one set of bound values, has a session and a catalogue of its own. The first compartment to send anything takes over
the session that the SDK opened. With a modern or a shared server, all requests are in that first compartment.
"""

from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable
from functools import partial
from typing import Any

import anyio
from mcp.types import Tool

from mcp_secure_params.client.bindings import CallValues
from mcp_secure_params.core.errors import Reason, Refusal
from mcp_secure_params.core.limits import Limits
from mcp_secure_params.core.protocol import Json
from mcp_secure_params.policy.catalogue import Catalogue

# A catalogue can take megabytes, so only this many are kept. A compartment that lost its own lists the tools again.
KEPT_CATALOGUES = 128

FIRST: Hashable = None
"""Stands for the session that the SDK opened."""

FetchPage = Callable[["SessionTools", Any], Awaitable[Json]]


class SessionTools:
    """What one session has listed."""

    def __init__(self, session: Hashable, fetch_page: FetchPage, limits: Limits) -> None:
        self.session = session
        self.catalogue = Catalogue(partial(fetch_page, self), limits, lock=anyio.Lock(), sleep=anyio.sleep)
        self._lock = anyio.Lock()
        self._whole: list[Tool] = []
        self._definitions: object = None
        self._bound: frozenset[str] = frozenset()

    async def whole(self, bound: frozenset[str], walk: Callable[[], Awaitable[list[Tool]]]) -> list[Tool]:
        """What `walk` finds for a task with these `bound` names. Its last answer is used for as long as it holds."""
        async with self._lock:
            is_same = self.catalogue.tools is self._definitions and bound == self._bound
            if not (is_same and self._whole and all(self.catalogue.fresh(tool.name) for tool in self._whole)):
                self._whole = await walk()
                self._definitions, self._bound = self.catalogue.tools, bound
            return list(self._whole)


class Compartments:
    """The compartments of one client."""

    def __init__(self, fetch_page: FetchPage, limits: Limits) -> None:
        self._fetch_page, self._limits = fetch_page, limits
        self.first = SessionTools(FIRST, fetch_page, limits)
        self._further: OrderedDict[Hashable, SessionTools] = OrderedDict()  # the longest unused first
        self._first_compartment: Hashable = None
        self._are_apart = self._can_open = False

    def keep_apart(self, *, can_open: bool) -> None:
        """Note that the server is a legacy one, and whether further sessions can be opened with it."""
        self._are_apart, self._can_open = True, can_open

    async def compartment_of(self, values: CallValues) -> Hashable:
        """The compartment of a request with these values, or None if compartments are not kept apart."""
        return await values.compartment() if self._are_apart else None

    async def tools_for(self, values: CallValues) -> SessionTools:
        """The tools that a task with these values may list. Listing them takes over no session."""
        if (
            self._first_compartment is None
            or not self._can_open
            or (compartment := await values.compartment()) == self._first_compartment
        ):
            return self.first
        if compartment not in self._further:
            self._further[compartment] = SessionTools(compartment, self._fetch_page, self._limits)
            if len(self._further) > KEPT_CATALOGUES:
                self._further.popitem(last=False)
        self._further.move_to_end(compartment)
        return self._further[compartment]

    def session_for(self, compartment: Hashable) -> Hashable:
        """The session for a request that is about to be sent. Raises a refusal if its compartment can have none."""
        if self._first_compartment is None:
            self._first_compartment = compartment
        if compartment is None or compartment == self._first_compartment:
            return FIRST
        if not self._can_open:
            raise Refusal(
                Reason.LIMIT,
                "This transport's one session with a legacy server has been used with other values, and the server may "
                "remember them. Give the client a URL or a command, or pass shared=True if the server keeps no state",
            )
        return compartment

    def expire_tools(self) -> None:
        """Note that a list has changed."""
        for tools in (self.first, *self._further.values()):
            tools.catalogue.expire()
