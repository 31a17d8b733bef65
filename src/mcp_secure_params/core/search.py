"""Finds any of very many texts in one pass, where a search for each would take too long."""

import re
from collections.abc import Collection, Iterator

# Only this much of each needle goes into the automaton, which takes dozens of bytes for each character.
HEAD = 32
# Matches are collected for this many characters at a time.
WINDOW = 16 * 1024
# Candidates that add nothing: this many, and one for each character passed. Needles made to overlap give thousands.
MAX_FRUITLESS = 200_000

_SURROGATE = re.compile("[\ud800-\udfff]")


class TooTangled(Exception):
    """The needles overlap so much in this text that they cannot all be found in good time."""


class Search:
    def __init__(self, needles: Collection[str]) -> None:
        from ahocorasick_rs import AhoCorasick, Implementation  # few calls get here, and a proxy must start fast

        self._needles = needles
        lengths: dict[str, set[int]] = {}
        for needle in needles:
            lengths.setdefault(_for_rust(needle[:HEAD]), set()).add(len(needle))
        self._lengths = list(lengths.values())
        self._heads = AhoCorasick(lengths, store_patterns=False, implementation=Implementation.NoncontiguousNFA)

    def places(self, text: str) -> Iterator[tuple[str, int]]:
        """Each needle in `text` with its start, overlapping ones too. Raises TooTangled."""
        fruitless = reached = 0
        for offset in range(0, len(text), WINDOW):
            window = _for_rust(text[offset : offset + WINDOW + HEAD])
            for index, found, _ in self._heads.find_matches_as_indexes(window, overlapping=True):
                start = offset + found
                for length in self._lengths[index]:
                    there = (needle := text[start : start + length]) in self._needles
                    if there:
                        yield needle, start
                    if there and start >= reached:
                        reached = start + length
                    elif (fruitless := fruitless + 1 + length // 1024) > MAX_FRUITLESS + start:
                        raise TooTangled


def _for_rust(text: str) -> str:
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)
