"""What a server says besides its responses passes here on its way to a client or to the log."""

from collections import OrderedDict
from collections.abc import Callable, Iterable

from mcp_secure_params.core.limits import MIB
from mcp_secure_params.core.masking import Masker
from mcp_secure_params.core.protocol import Json, object_at, without
from mcp_secure_params.proxy.rules.policy import Policy
from mcp_secure_params.proxy.rules.ruled_tool import RuledTool
from mcp_secure_params.transport.messages import Message, encode

# A child logs a call's values a moment after it answers, so the values of this many finished calls stay masked.
RECENT_CALLS, RECENT_BYTES = 1024, 8 * MIB
# The spellings of one more string or line take about this much memory, however short it is.
BYTES_PER_TEXT = 512
# Merging the recent calls' maskers costs about as much as this many searches with a single one.
SEARCHES_PER_MERGE = 8 * RECENT_CALLS


class Screen:
    def __init__(self, policy: Policy, in_flight: Callable[[], Iterable[Masker]]) -> None:
        self.policy = policy
        self._in_flight = in_flight
        self._recent: OrderedDict[tuple[RuledTool, Masker, bytes], Masker] = OrderedDict()
        self._recent_bytes = 0
        self._merged, self._merged_from, self._searches = Masker(), set[Masker](), 0

    def masker_for(self, ruled: RuledTool, values: Json) -> Masker:
        """The masker for a call, which is kept for the next call with the same values and for the log."""
        key = (ruled, self.policy.sources.masker, encode(values))
        if masker := self._recent.get(key):
            self._recent.move_to_end(key)
            return masker
        masker = self._recent[key] = ruled.masker(values)
        self._recent_bytes += _weight(key[2])
        while len(self._recent) > RECENT_CALLS or (self._recent_bytes > RECENT_BYTES and len(self._recent) > 1):
            self._recent_bytes -= _weight(self._recent.popitem(last=False)[0][2])
        return masker

    def any_call(self) -> Masker:
        """The masker for what cannot be traced to one call."""
        maskers = {*self._recent.values(), *self._in_flight()}
        apart = maskers - self._merged_from
        self._searches += len(apart)
        if self._searches > SEARCHES_PER_MERGE:
            self._merged, self._merged_from, self._searches, apart = Masker.merged(maskers), maskers, 0, set()
        return Masker((), (), self.policy.sources.masker, self._merged, *apart)

    def passed(self, message: Message, masker: Masker | None) -> Message | None:
        """A server's request or notification, masked. None if it is behind a closed door."""
        method = message["method"]
        if not self.policy.doors.passes(method):
            return None
        masker = masker or self.any_call()
        masked = {**masker.params(method, without(message, "params")), "jsonrpc": "2.0", "method": method}
        if "params" in message:
            masked["params"] = masker.params(method, object_at(message, "params"))
        return masked


def _weight(values: bytes) -> int:
    return len(values) + BYTES_PER_TEXT * (values.count(b",") + values.count(b"\\n"))
