"""The room that one server's links have, and which link gives way when there is none left."""

import time
from collections import OrderedDict
from collections.abc import Callable, Collection
from itertools import filterfalse, takewhile
from operator import attrgetter
from typing import NamedTuple

from mcp_secure_params.core.errors import Reason, Refusal
from mcp_secure_params.upstream.link import Link

# A caller's share is at most one in this many, since there may be less room in all than `sessions_per_caller`.
SHARES = 4


class Capacity(NamedTuple):
    """How many links there may be, and what a refusal calls them."""

    most: int
    of_what: str
    idle_seconds: float
    per_caller: int


class LinkRoom:
    """The links that count against a capacity, each with the caller for whom it was opened.

    Any caller may use room that is free. Once it is full, those who have more than their share give way first, so a
    caller with many values cannot close everyone else's sessions. Callers without a token are not told apart.
    """

    def __init__(self, capacity: Capacity, is_busy: Callable[[Link], bool]) -> None:
        self.capacity, self._is_busy = capacity, is_busy
        self._share = max(1, min(capacity.per_caller, capacity.most // SHARES))
        # Both have the longest unused first.
        self._callers: OrderedDict[Link, str | None] = OrderedDict()
        self._by_caller: dict[str, OrderedDict[Link, None]] = {}
        self._past_share: set[str] = set()

    def __len__(self) -> int:
        return len(self._callers)

    def add(self, link: Link, caller: str | None) -> None:
        self._callers[link], link.when_used = caller, self._move_to_end
        if caller is not None:
            own = self._by_caller.setdefault(caller, OrderedDict())
            own[link] = None
            if len(own) > self._share:
                self._past_share.add(caller)

    def discard(self, link: Link) -> None:
        link.when_used = None
        if (caller := self._callers.pop(link, None)) is not None:
            own = self._by_caller[caller]
            del own[link]
            if len(own) <= self._share:
                self._past_share.discard(caller)
            if not own:
                del self._by_caller[caller]

    def long_unused(self) -> list[Link]:
        """Those that have not been used for the capacity's `idle_seconds`."""
        oldest = time.monotonic() - self.capacity.idle_seconds
        return list(takewhile(lambda link: link.used < oldest, self._callers))

    def giving_way_to(self, caller: str | None) -> Link | None:
        """The link to close before `caller` gets another, or None if there is room. Raises a refusal if none may be."""
        if len(self) < self.capacity.most:
            return None
        own: Collection[Link] = () if caller is None else self._by_caller.get(caller, ())
        if len(own) >= self._share:
            link, whose = self._longest_idle(own), "all of this caller's"
        else:
            surplus = filter(None, (self._longest_idle(self._by_caller[each]) for each in self._past_share))
            link, whose = min(surplus, key=attrgetter("used"), default=None) or self._longest_idle(self._callers), "all"
        if link is None:
            limit = f"{self.capacity.most} {self.capacity.of_what}"
            raise Refusal(Reason.LIMIT, f"The proxy is past the limit of {limit}, and {whose} are busy")
        return link

    def _longest_idle(self, links: Collection[Link]) -> Link | None:
        return next(filterfalse(self._is_busy, links), None)

    def _move_to_end(self, link: Link) -> None:
        self._callers.move_to_end(link)
        if (caller := self._callers[link]) is not None:
            self._by_caller[caller].move_to_end(link)
