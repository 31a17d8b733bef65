"""The room that one server's links have, and which link gives way when there is none left."""

from collections.abc import Callable, Collection, Iterator
from itertools import filterfalse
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
        self._callers: dict[Link, str | None] = {}
        self._by_caller: dict[str, set[Link]] = {}
        self._past_share: set[str] = set()

    def __len__(self) -> int:
        return len(self._callers)

    def __iter__(self) -> Iterator[Link]:
        return iter(self._callers)

    def add(self, link: Link, caller: str | None) -> None:
        self._callers[link] = caller
        if caller is not None:
            own = self._by_caller.setdefault(caller, set())
            own.add(link)
            if len(own) > self._share:
                self._past_share.add(caller)

    def discard(self, link: Link) -> None:
        if (caller := self._callers.pop(link, None)) is not None:
            own = self._by_caller[caller]
            own.remove(link)
            if len(own) <= self._share:
                self._past_share.discard(caller)
            if not own:
                del self._by_caller[caller]

    def giving_way_to(self, caller: str | None) -> Link | None:
        """The link to close before `caller` gets another, or None if there is room. Raises a refusal if none may be."""
        if len(self) < self.capacity.most:
            return None
        own: Collection[Link] = () if caller is None else self._by_caller.get(caller, ())
        if len(own) >= self._share:
            link, whose = self._longest_idle(own), "all of this caller's"
        else:
            surplus = [link for each in self._past_share for link in self._by_caller[each]]
            link, whose = self._longest_idle(surplus) or self._longest_idle(self._callers), "all"
        if link is None:
            limit = f"{self.capacity.most} {self.capacity.of_what}"
            raise Refusal(Reason.LIMIT, f"The proxy is past the limit of {limit}, and {whose} are busy")
        return link

    def _longest_idle(self, links: Collection[Link]) -> Link | None:
        longest = min(links, key=attrgetter("used"), default=None)
        if longest and self._is_busy(longest):  # which is rare, and only then are all the others asked
            return min(filterfalse(self._is_busy, links), key=attrgetter("used"), default=None)
        return longest
