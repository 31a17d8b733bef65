"""The walks that copy a message with its values masked: one for results, one for errors and one for listings."""

import base64
import codecs
import re
from collections.abc import Collection, Iterator
from decimal import Decimal
from typing import Any, TypeVar, cast

from mcp_secure_params.core.credentials import is_ordinary, names_credential, parts_of
from mcp_secure_params.core.finder import Finder, SearchLimitReached, TextPlace, ValueGroup, suspects
from mcp_secure_params.core.protocol import Json

MASK = "***"
# No ordinary text holds it, and no encoder changes what is between its brackets.
MARKER = "[masked-secret-7f3a]"
# A blob is text if this many characters at its start stand for UTF-8 without a NUL.
SNIFFED = 8000
# A blob is converted this many characters at a time, and other threads run in between.
PIECE = 1024 * 1024

T = TypeVar("T")

_SEQUENCES, _NUMBERS = (list, tuple), (int, float, Decimal)
# Under these keys the server's own data begins, and no word belongs to the protocol.
_DATA_KEYS = frozenset({"structuredContent", "data"})
# Opaque tokens are compared or decrypted by their owner, and are never shown.
_OPAQUE_KEYS = frozenset({"requestState", "progressToken", "taskId", "cursor", "nextCursor"})
# A tenant named "text" or "error" must not turn a message into one that no client can read.
_PROTOCOL_KEYS = frozenset(
    """_meta annotations audience blob code content contents data error inputRequests isError level logger maxTokens
    message messages method mimeType mode name params priority progress properties requestedSchema required resource
    result resultType role status statusMessage structuredContent text total type uri url version""".split()  # noqa: SIM905
)
_KEYWORD_KEYS = frozenset({"type", "resultType", "level", "method", "mode", "role", "status"})
_KEYWORDS = frozenset(
    """text image audio resource resource_link object string number integer boolean array complete input_required task
    debug info notice warning error critical alert emergency elicitation/create roots/list sampling/createMessage form
    url user assistant working completed failed cancelled""".split()  # noqa: SIM905
)
# Nor may tenant 12 spoil the times of a task that was made at noon.
_TIME_KEYS, _TIME = ("createdAt", "lastUpdatedAt"), re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+(Z|[+-]\d\d:\d\d)")
# Under these keys stand names, which a client sends back or looks up.
_NAME_KEYS = frozenset({"name", "mimeType", "uri", "uriTemplate", "required", "enum", "const", "$ref", "format"})
# In a listing, only these keys hold what is written for a reader. All else is a name or a rule.
_PROSE_KEYS = frozenset({"description", "title", "default", "examples"})
_MEDIA, _NOT_TEXT = ("image/", "audio/", "video/", "application/pdf"), re.compile("[\0\udc80-\udcff]")


class ResultWalk:
    """Copies one successful message, with the marker in the place of each value."""

    replacement = MARKER

    def __init__(self, finder: Finder) -> None:
        self._finder = finder
        self._names: dict[str, str] = {}  # every row of a table has the same keys

    @classmethod
    def over(cls, message: T, groups: Collection[ValueGroup]) -> T:
        """`message` itself if no value can be in it, or else a masked copy."""
        if groups and (suspected := suspects(message, groups)):
            return cast(T, cls(Finder(suspected)).node(message, "", in_data=False))
        return message

    def node(self, node: Any, key: str, in_data: bool) -> Any:
        """`node`, which stands under `key`. `in_data` is whether it is the server's own data, and not the protocol."""
        if isinstance(node, str):
            return self.string(node, key, in_data)
        if isinstance(node, dict):
            return self._object(node, in_data)
        if isinstance(node, _SEQUENCES):
            masked: list[Any] = []
            for batch, suspected in self._finder.batches(node):
                masked += [self.node(item, key, in_data) for item in batch] if suspected else batch
            return masked
        if in_data and isinstance(node, _NUMBERS) and self._finder.is_value(str(node)):
            return node if self.is_by_chance(str(node), key) else self.replacement
        return node

    def string(self, text: str, key: str, in_data: bool) -> str:
        # A URI that has a password or a key in it is more than a name.
        is_name = not in_data and key in _NAME_KEYS and not parts_of(text)
        return self.name(text) if is_name else self.text(text)

    def name(self, name: str) -> str:
        return self.text(name, ordinary_too=False)

    def is_by_chance(self, number: str, key: str) -> bool:
        return is_ordinary(number) and not names_credential(key)

    def text(self, text: str, ordinary_too: bool = True) -> str:
        try:
            places = self._finder.places(text)
        except SearchLimitReached:
            return self.replacement
        # Values may overlap, and masking them in turn would leave the tail of the second.
        pieces, done = [], 0
        for place in places:
            if not place.ordinary or (ordinary_too and self.counts(place, text)):
                if place.start >= done:
                    pieces += [text[done : place.start], self.replacement]
                done = max(done, place.end)
        return "".join([*pieces, text[done:]]) if pieces else text

    def counts(self, place: TextPlace, text: str) -> bool:
        """Whether an ordinary value is masked at this place of a text."""
        return True

    def _object(self, node: Json, in_data: bool) -> Json:
        masked: Json = {}
        for key, value in node.items():
            if not in_data and _is_protocols_own(key, value):
                masked[key] = value
            elif isinstance(value, str) and (key == "blob" or (key == "data" and "mimeType" in node)):
                masked[key] = self._binary(value, str(node.get("mimeType")))
            elif not in_data and key in _PROTOCOL_KEYS:
                masked[key] = self.node(value, key, key in _DATA_KEYS)
            else:
                if (name := self._names.get(key)) is None:
                    name = self._names[key] = self.name(key) if isinstance(key, str) else key
                while name != key and (name in masked or name in node):
                    name += f"#{len(masked) + 1}"  # two masked keys must not become one
                masked[name] = self.node(value, str(key), in_data)
        return masked

    def _binary(self, encoded: str, mime_type: str) -> str:
        """A blob or an image, with the values masked inside its Base64."""
        if self._finder.is_value(encoded):
            return self.replacement  # a key can look like Base64
        try:
            head = _decoded(encoded[:SNIFFED])[:-3]  # the cut may split a character
            is_text = not mime_type.startswith(_MEDIA) and not _NOT_TEXT.search(head)
            if not is_text and self.text(encoded, ordinary_too=False) is encoded:
                return encoded
            text = _decoded(encoded)
        except ValueError:
            return self.text(encoded)
        masked = self.text(text, ordinary_too=is_text)
        return encoded if masked is text else _encoded(masked)


class ErrorWalk(ResultWalk):
    """Copies an error or a log line. Nothing in it is used again, so a value is masked in names and numbers too."""

    replacement = MASK

    def name(self, name: str) -> str:
        return self.text(name)

    def is_by_chance(self, number: str, key: str) -> bool:
        return False


class ListingWalk(ResultWalk):
    """Copies a list of tools, prompts or resources, in which nearly everything is a name."""

    def string(self, text: str, key: str, in_data: bool) -> str:
        return self.text(text, ordinary_too=key in _PROSE_KEYS or bool(parts_of(text)))

    def counts(self, place: TextPlace, text: str) -> bool:
        # A description may mention a name, such as postgres_query.
        neighbours = text[max(place.start - 1, 0) : place.start] + text[place.end : place.end + 1]
        return not any(char == "_" or char.isalnum() for char in neighbours)


def _pieces(text: str) -> Iterator[str]:
    return (text[start : start + PIECE] for start in range(0, len(text), PIECE))


def _decoded(encoded: str) -> str:
    """The bytes in some Base64, as a text from which `_encoded` makes the same bytes. Raises ValueError."""
    pieces = (base64.b64decode(piece, validate=True) for piece in _pieces(encoded))
    return "".join(codecs.iterdecode(pieces, "utf-8", "surrogateescape"))


def _encoded(text: str) -> str:
    return base64.b64encode(b"".join(codecs.iterencode(_pieces(text), "utf-8", "surrogateescape"))).decode()


def _is_protocols_own(key: str, value: Any) -> bool:
    """Whether a field is one that a client must get as it is."""
    if key in _OPAQUE_KEYS:
        return not isinstance(value, dict)  # a schema may have a property of that name
    if not isinstance(value, str):
        return False
    return (key in _KEYWORD_KEYS and value in _KEYWORDS) or (key in _TIME_KEYS and _TIME.fullmatch(value) is not None)
