"""One budget for all the messages that this process holds, whether they are arriving, decoded or waiting to be read.

Whoever keeps a message's bytes has a `Hold`, grows it as they come, and releases it when they are gone. Each hold has
an owner, usually a caller. An owner may hold only in proportion to what is still free, so one alone gets half of the
budget, and however much the others hold, some is left for the next.
"""

from collections.abc import Hashable
from contextvars import ContextVar

from mcp_secure_params.transport.messages import TransportError

# Half of a container of 1 GiB. The rest is for the program, and for the copies of the message being worked on.
DEFAULT_BYTES = 512 * 1024 * 1024
# One owner gets half of the budget, and text that is not ASCII takes four times its length.
MESSAGES_PER_BUDGET = 8
# A message this small is not counted. The limits on connections and on calls in flight bound those.
UNCOUNTED_BYTES = 4 * 1024
# A hold up to this size may go past its owner's share. Callers without a token are all one owner, and one's large
# uploads must not shut out another's ordinary calls.
ORDINARY_BYTES = 256 * 1024


class OverBudget(TransportError):
    """There is no room for a message, at least for now."""


class PastShare(OverBudget):
    """A message needs more than one owner may ever hold, so trying again will not help."""


class MemoryBudget:
    """How many bytes are held, in all and by each owner."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.held = 0
        self._by_owner: dict[Hashable, int] = {}

    def set_limit(self, limit: int, largest_message: int) -> None:
        """The limit is raised, if need be, so that one owner has room for the largest message as text."""
        self.limit = max(limit, MESSAGES_PER_BUDGET * largest_message)

    def has_room(self, owner: Hashable, more: int, *, ordinary: bool) -> bool:
        free = self.limit - self.held - more
        share = 2 * free if ordinary else free
        return self._by_owner.get(owner, 0) + more <= share

    def add(self, owner: Hashable, change: int) -> None:
        self.held += change
        if owned := self._by_owner.pop(owner, 0) + change:
            self._by_owner[owner] = owned


BUDGET = MemoryBudget(DEFAULT_BYTES)


class Hold:
    """A part of the budget. `owner` is None for callers who have shown no token."""

    # These are on the class, since each call makes a hold and most never use it.
    owner: Hashable = None
    size = 0

    @classmethod
    def of(cls, owner: Hashable) -> "Hold":
        hold = cls()
        hold.owner = owner
        return hold

    def check(self, more: int) -> None:
        """Raises OverBudget if `more` bytes would not fit."""
        if self.size + more > BUDGET.limit // 2:
            raise PastShare(f"The message needs over half of the limit of {BUDGET.limit} buffered bytes")
        if not BUDGET.has_room(self.owner, more, ordinary=self.size + more <= ORDINARY_BYTES):
            raise OverBudget(f"There is no room for the message within the limit of {BUDGET.limit} buffered bytes")

    def grow(self, more: int) -> None:
        """Raises OverBudget, and holds no more than before, if `more` bytes do not fit."""
        self.check(more)
        self.resize(self.size + more)

    def resize(self, size: int) -> None:
        """Count bytes that are already in memory, and so cannot be refused."""
        if size != self.size:
            BUDGET.add(self.owner, size - self.size)
            self.size = size

    def release(self) -> None:
        if self.size:
            self.resize(0)

    def pass_to(self, other: "Hold | None") -> None:
        """Let `other` hold these bytes instead. Raises OverBudget if they do not fit there."""
        if other:
            size = self.size
            self.release()
            other.grow(size)

    def set_owner(self, owner: Hashable) -> None:
        if self.size:
            BUDGET.add(self.owner, -self.size)
            BUDGET.add(owner, self.size)
        self.owner = owner


class RequestHold(Hold):
    """What one client's request holds, with the replies to it, until it has been answered."""

    closed = False

    def resize(self, size: int) -> None:
        # Work that outlives its request must not add to a hold that nobody will release.
        super().resize(0 if self.closed else size)

    def close(self) -> None:
        self.closed = True
        if self.size:
            self.release()


SERVING: ContextVar[RequestHold | None] = ContextVar("serving", default=None)


def request_hold() -> RequestHold | None:
    """The hold of the client's request that this task works for. A task that a request began may outlive it."""
    hold = SERVING.get()
    return None if hold is None or hold.closed else hold
