"""Turns a fuzzer's bytes into small changes to sound input, so that most of them get past the first check."""

from copy import deepcopy
from decimal import Decimal

ODD_VALUES = [
    *(None, True, False, 0, 1, -1, 2**64, 10**1100, Decimal("1.5"), Decimal("1e400"), Decimal("1e-999999999")),
    *("", " ", "x", "\ud83d", "a\0b", "a\r\nb", "\xe9", "\xb2", "#", "(", "http://[", "x" * 300),
    *([], {}, [[]], [{}], [None], ["x"], [1], {"": None}, {"\ud83d": {}}, {"x": []}),
]


class Choices:
    """Once the bytes run out, every choice is the first, which changes nothing."""

    def __init__(self, data):
        self._bytes = iter(data)

    def below(self, count):
        return (next(self._bytes, 0) if count <= 256 else next(self._bytes, 0) << 8 | next(self._bytes, 0)) % count

    def pick(self, options):
        return options[self.below(len(options))]

    def changed(self, sound, words):
        """A copy of a JSON object with up to three members replaced, added or removed."""
        copy = deepcopy(sound)
        for _ in range(self.pick([0, 0, 0, 1, 1, 1, 2, 3])):
            places = list(_places(copy))
            if not places:
                break
            holder, key = self.pick(places)
            other, other_key = self.pick(places)
            value = deepcopy(self.pick([self.pick(ODD_VALUES)] * 2 + [self.pick(words), other[other_key]]))
            match self.below(4):
                case 0 | 1:
                    holder[key] = value
                case 2 if isinstance(holder, dict):
                    holder[self.pick(words)] = value
                case _:
                    del holder[key]
        return copy

    def spliced(self, sound, pieces):
        """`sound` with some of its bytes replaced by one of `pieces`, or by any byte."""
        for _ in range(self.below(8)):
            start = self.below(len(sound) + 1)
            piece = self.pick(pieces) if self.below(4) else bytes([self.below(256)])
            sound = sound[:start] + piece + sound[start + self.below(8) :]
        return sound

    def chunks(self, data):
        while data:
            size = self.below(32) or len(data)
            yield data[:size]
            data = data[size:]


def words_in(*documents):
    """The keys and strings of JSON values."""
    found = {each for holder, key in _places(list(documents)) for each in (key, holder[key]) if isinstance(each, str)}
    return sorted(found)


def _places(node):
    for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from _places(node[key])
