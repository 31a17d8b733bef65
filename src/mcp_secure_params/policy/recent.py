"""The maskers of recent calls, for the next call with the same values and for what cannot be traced to a call."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable

from mcp_secure_params.core.limits import MIB
from mcp_secure_params.core.masking import Masker

# A child logs a call's values a moment after it answers, so the values of this many finished calls stay masked.
RECENT_CALLS, RECENT_BYTES = 1024, 8 * MIB
# The spellings of one more string or line take about this much memory, however short it is.
BYTES_PER_TEXT = 512
# Merging the recent calls' maskers costs about as much as this many searches with a single one.
SEARCHES_PER_MERGE = 8 * RECENT_CALLS


class RecentMaskers:
    """A masker is found only by the very values that it masks, so it tells one caller nothing of another."""

    def __init__(self, calls: int = RECENT_CALLS) -> None:
        self._calls = calls
        self._recent: OrderedDict[tuple[Hashable, str], Masker] = OrderedDict()
        self._bytes = 0
        self._merged, self._merged_from, self._searches = Masker(), set[Masker](), 0

    def masker(self, kind: Hashable, values: object, make: Callable[[], Masker]) -> Masker:
        """The masker for a call of this `kind` with these `values`, which `make` makes unless it is known."""
        key = (kind, repr(values))
        if masker := self._recent.get(key):
            self._recent.move_to_end(key)
            return masker
        masker = self._recent[key] = make()
        self._bytes += _weight(key[1])
        while len(self._recent) > self._calls or (self._bytes > RECENT_BYTES and len(self._recent) > 1):
            self._bytes -= _weight(self._recent.popitem(last=False)[0][1])
        return masker

    def of_any_call(self, base: Masker, in_flight: Iterable[Masker]) -> Masker:
        """The masker for what may be about any recent call, or any that is `in_flight`."""
        maskers = {*self._recent.values(), *in_flight}
        apart = maskers - self._merged_from
        self._searches += len(apart)
        if self._searches > SEARCHES_PER_MERGE:
            self._merged, self._merged_from, self._searches, apart = Masker.merged(maskers), maskers, 0, set()
        return Masker((), (), base, self._merged, *apart)


def _weight(values: str) -> int:
    return len(values) + BYTES_PER_TEXT * (values.count(",") + values.count("\\n"))
