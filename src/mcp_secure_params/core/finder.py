"""Finds values in a message, in any of their spellings. All that makes masking fast is here.

A search has three stages, and nearly every message ends at the first:

1. The message is encoded as JSON and searched natively for the values' traces.
2. Each string is searched for the spellings' anchors: for each in turn if they are few, or else by one automaton.
3. From an anchor, the spelling is followed through the string.

What is prepared for a `ValueGroup` never changes afterwards, so threads may share it. A `Finder` serves one message.
"""

import re
import string
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, AnyStr, NamedTuple

import msgspec

from mcp_secure_params.core.limits import MIB
from mcp_secure_params.core.spellings import Anchor, Spelling, spellings, traces

# A group with more values than this is large. It is searched for traces only until that has cost FEW_BYTES in all.
FEW_VALUES = 64
# With more needles than this, one pass of an automaton beats a search for each.
FEW_NEEDLES = 32
# With more groups than this left after the search for traces, the small ones are searched as one.
FEW_GROUPS = 8
# Searching this many bytes for one value's traces takes about as long as indexing a large group. Starting such a search
# takes as long as its next BYTES_PER_SEARCH.
FEW_BYTES, BYTES_PER_SEARCH = 16 * MIB, 1024
# A stretch that more values than this have in common makes a poor anchor.
FEW_SHARERS = 8
# A long list is searched for traces this many items at a time, and only a batch that has one is walked.
BATCH = 64
# One native search passes over this much, since on a thread too it keeps every other call waiting.
SEARCH_WINDOW = MIB
# The automaton's matches are collected for this many characters at a time.
WINDOW = 16 * 1024
# Following spellings may take this many steps in a message, and one more for every few characters that are searched.
# Only values and texts that are made to overlap come near it.
MAX_STEPS, CHARACTERS_PER_EXTRA_STEP = 50_000, 8
# The places in one string are held in memory together.
MAX_PLACES = 250_000
# A run of Base64's characters this long, with this share of capitals, is encoded data and not a path or a name.
ENCODED_RUN, ENCODED_CAPITALS = 60, 0.2

_BACKSLASH, _PERCENT = b"\\%"
_SURROGATE = re.compile("[\ud800-\udfff]")
_IN_BASE64, _CAPITALS = string.ascii_letters + string.digits + "+/-_\r\n\\", string.ascii_uppercase.encode()
_ESCAPE_AT_END = re.compile(r"(?:\\[a-z]|%[0-9A-Fa-f]{2}|\\x[0-9A-Fa-f]{2}|\\u[0-9A-Fa-f]{4})\Z")


class SearchLimitReached(Exception):
    """A text has so many matches, or near matches, that they cannot all be found in good time."""


class TextPlace(NamedTuple):
    """Where a value stands in a text, and whether it is so ordinary that it may stand there by chance."""

    start: int
    end: int
    ordinary: bool


class ValueGroup:
    """A group of values to search for. What a search needs is prepared when it is first needed, and kept."""

    # Not with cached_property, whose one lock would make the event loop wait for a worker thread.
    __slots__ = ("_index", "_searched", "_traces", "texts")

    def __init__(self, texts: Iterable[str]) -> None:
        self.texts = set(texts)
        self._traces: dict[bool, list[bytes]] = {}
        self._index: _Index | None = None
        self._searched = 0

    def may_be_in(self, encoded: bytes) -> bool:
        if len(self.texts) > FEW_VALUES:
            self._searched += len(self.texts) * (len(encoded) + BYTES_PER_SEARCH)
            if self._index or self._searched > FEW_BYTES:
                return True
        wrapped = _BACKSLASH in encoded or _PERCENT in encoded  # a line break is escaped with one of these
        if (found := self._traces.get(wrapped)) is None:
            found = []
            for text in self.texts:
                found += traces(text, wrapped)
            self._traces[wrapped] = found
        if len(encoded) > SEARCH_WINDOW:
            return any(next(_places_of(trace, encoded), None) is not None for trace in found)
        for trace in found:  # noqa: SIM110 - on every call's path, and faster than any()
            if encoded.find(trace) >= 0:
                return True
        return False

    @property
    def index(self) -> "_Index":
        if self._index is None:
            self._index = _Index(self.texts)
        return self._index


class Finder:
    """The search of one message for the groups that `suspects` named."""

    def __init__(self, groups: Collection[ValueGroup]) -> None:
        if len(groups) > FEW_GROUPS:
            small = chain.from_iterable(group.texts for group in groups if len(group.texts) <= FEW_VALUES)
            groups = [ValueGroup(small), *(group for group in groups if len(group.texts) > FEW_VALUES)]
        self._groups = groups
        self._steps_left = MAX_STEPS

    def batches(self, items: Sequence[Any]) -> Iterator[tuple[Sequence[Any], bool]]:
        """`items` in batches, each with whether a value may be in it."""
        for start in range(0, len(items), BATCH):
            batch = items[start : start + BATCH]
            yield batch, len(items) <= BATCH or bool(suspects(batch, self._groups))

    def is_value(self, text: str) -> bool:
        return any(text in group.texts for group in self._groups)

    def places(self, text: str) -> list[TextPlace]:
        """Each place of a value in `text`, in order. Places may overlap. Raises SearchLimitReached."""
        self._steps_left += 1 + len(text) // CHARACTERS_PER_EXTRA_STEP
        places = []
        for group in self._groups:
            for spelling, anchor, at in group.index.candidates(text):
                if spelling.whole_word and anchor.needle == spelling.text and _inside_word(text, at, at + anchor.end):
                    continue  # the most common candidate, which costs no step
                span, steps = spelling.around(anchor, text, at, self._steps_left)
                self._steps_left -= steps
                if span and not (spelling.whole_word and (_inside_word(text, *span) or _inside_data(text, *span))):
                    places.append(TextPlace(*span, spelling.ordinary))
                if self._steps_left < 0 or len(places) > MAX_PLACES:
                    self._steps_left = max(self._steps_left, 0)
                    raise SearchLimitReached
        return sorted(places)


class _Index:
    """The anchors of every spelling of some values."""

    def __init__(self, texts: Collection[str]) -> None:
        every = [spelling for text in texts for spelling in spellings(text)]
        sharers = Counter(stretch for spelling in every for stretch in spelling.stretches())
        crowded = {stretch: count for stretch, count in sharers.items() if count > FEW_SHARERS}
        self._anchored: dict[str, list[tuple[Spelling, Anchor]]] = {}
        for spelling in every:
            for anchor in spelling.anchors(crowded):
                self._anchored.setdefault(anchor.needle, []).append((spelling, anchor))
        self._needles = list(self._anchored)
        self._automaton = None
        if len(self._needles) > FEW_NEEDLES:
            from ahocorasick_rs import AhoCorasick, Implementation  # few calls get here, and a proxy must start fast

            self._longest = max(map(len, self._needles))
            patterns = map(_without_surrogates, self._needles)
            self._automaton = AhoCorasick(patterns, store_patterns=False, implementation=Implementation.ContiguousNFA)

    def candidates(self, text: str) -> Iterator[tuple[Spelling, Anchor, int]]:
        """Each spelling that has an anchor in `text`, with that anchor and its place."""
        for needle, at in self._needles_in(text):
            for spelling, anchor in self._anchored[needle]:
                yield spelling, anchor, at

    def _needles_in(self, text: str) -> Iterator[tuple[str, int]]:
        if self._automaton is None:
            for needle in self._needles:
                if len(text) > SEARCH_WINDOW or needle in text:
                    for at in _places_of(needle, text):
                        yield needle, at
            return
        for offset in range(0, len(text), WINDOW):
            window = _without_surrogates(text[offset : offset + WINDOW + self._longest])
            for number, at, _ in self._automaton.find_matches_as_indexes(window, overlapping=True):
                if at < WINDOW and text.startswith(self._needles[number], offset + at):
                    yield self._needles[number], offset + at


def _places_of(needle: AnyStr, text: AnyStr) -> Iterator[int]:
    for start in range(0, len(text), SEARCH_WINDOW):
        end = start + SEARCH_WINDOW + len(needle) - 1
        at = text.find(needle, start, end)
        while at >= 0:
            yield at
            at = text.find(needle, at + 1, end)


def suspects(node: Any, groups: Collection[ValueGroup]) -> Collection[ValueGroup]:
    """The groups that have a trace in `node`, or all of them if that cannot be told cheaply."""
    try:
        encoded = msgspec.json.encode(node)
    except (UnicodeEncodeError, TypeError):
        return groups
    if len(groups) > FEW_VALUES and len(groups) * len(encoded) > FEW_BYTES:
        return groups
    return [group for group in groups if group.may_be_in(encoded)]


def _inside_word(text: str, start: int, end: int) -> bool:
    if text[end : end + 1].isalnum() and text[end - 1].isalnum():
        return True
    joined_left = start > 0 and text[start - 1].isalnum() and text[start].isalnum()
    # The last character of an escape, as in "\n" or "%20", is not part of a word.
    return joined_left and not _ESCAPE_AT_END.search(text, max(start - len("\\u0000"), 0), start)


def _inside_data(text: str, start: int, end: int) -> bool:
    """Whether a place is within a long run of Base64, in which "+" and "/" do not end words."""
    before, rest = text[max(start - ENCODED_RUN, 0) : start], text[start : end + ENCODED_RUN]
    run = before[len(before.rstrip(_IN_BASE64)) :] + rest[: len(rest) - len(rest.lstrip(_IN_BASE64))]
    if len(run) < ENCODED_RUN or run.isupper():
        return False
    return len(run) - len(run.encode().translate(None, _CAPITALS)) >= ENCODED_CAPITALS * len(run)


def _without_surrogates(text: str) -> str:
    """`text` as the automaton can take it."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)
