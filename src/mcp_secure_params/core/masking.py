"""Takes secure values out of what comes back.

A `Masker` holds a call's values, which are of two kinds. A secret, with its parts (`credentials.py`), is masked
everywhere. Any other value is masked in errors and logs only, since in a successful result a tenant id is data.

To mask a message, `finder.py` first tells whether any spelling (`spellings.py`) of a value may be in it.
If none can be, the message is returned as it is. Otherwise a walk copies it, and replaces each place that a `Finder`
reports. The walk knows the protocol, and leaves its words and its opaque tokens alone.

In an error the replacement is `MASK`. In anything else it is `MARKER`, because a model may write a result back, and
`holds_marker` then keeps it from overwriting real data. There, a secret that is as ordinary as `postgres` or `4711` is
masked in text only: in a name, a number or an image it stands by chance.

Masking never changes its input, and any thread may do it.
"""

import base64
import re
from collections.abc import Collection, Iterable, Sequence
from decimal import Decimal
from typing import Any, TypeVar, cast

import msgspec

from mcp_secure_params.core.credentials import is_ordinary, names_credential, parts_of
from mcp_secure_params.core.finder import Finder, Place, SearchLimitReached, Values, suspects
from mcp_secure_params.core.protocol import Json
from mcp_secure_params.core.spellings import MIN_INSIDE_WORD, inside_base64, texts_in

MASK = "***"
# No ordinary text holds it, and no encoder changes what is between its brackets.
MARKER = "[masked-secret-7f3a]"
# A blob is text if this many characters at its start are UTF-8 without a NUL. Git judges a file by as many.
SNIFFED_CHARACTERS = 8000

T = TypeVar("T")

# A masked blob has the marker inside its Base64.
_MARKER_TRACES = (MARKER[1:-1].encode(), *inside_base64(MARKER.encode()))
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
# Pydantic quotes the two ends of a long input, and no search for the whole value would find them.
_SHORTENED_INPUT = re.compile(r"(?<=input_value=).{1,30}\.\.\..{1,30}(?=, input_type=)")


class Masker:
    """Masks one call's values. It costs next to nothing until there is something to search."""

    __slots__ = ("_all_values", "_bases", "_others", "_secret_values", "_secrets")

    def __init__(self, secrets: Iterable[Any] = (), others: Iterable[Any] = (), *bases: "Masker") -> None:
        """Masks `secrets`, the `others`, and what `bases` do. A base is prepared once, however many share it."""
        self._secrets = tuple(secrets)
        self._others = tuple(others)
        self._bases = bases
        self._secret_values: set[Values] | None = None
        self._all_values: set[Values] | None = None

    @classmethod
    def merged(cls, maskers: Collection["Masker"]) -> "Masker":
        """One masker for the values of all `maskers`, which is slow to prepare and quick to repeat."""
        secrets = [secret for each in maskers for secret in each._secrets]
        others = [other for each in maskers for other in each._others]
        return cls(secrets, others, *{base for each in maskers for base in each._bases})

    def __repr__(self) -> str:
        return "Masker(...)"

    def text(self, text: str) -> str:
        """An exception's message or a log line, without any secure value."""
        return self.error(_SHORTENED_INPUT.sub(MASK, text) if "input_value=" in text else text)

    def error(self, error: T) -> T:
        """A JSON-RPC error object, or the params of a log notification, without any secure value."""
        return _ErrorWalk.over(error, self._everything())

    def message(self, body: T) -> T:
        """The params of progress or of an input request, or any other part of a message, without secrets."""
        return _Walk.over(body, self._only_secrets())

    def listing(self, page: T) -> T:
        """A page of tools, prompts or resources, without secrets."""
        return _ListingWalk.over(page, self._only_secrets())

    def result(self, result: Json) -> Json:
        """A result without secrets and, if it is a tool error or a new task, without any secure value."""
        if result.get("resultType") == "task":
            return self.task(result)
        if result.get("isError"):
            return self.error(result)
        return _Walk.over(result, self._only_secrets()) if self._secrets or self._bases else result

    def task(self, task: Json) -> Json:
        """A task's state without any secure value. Its result and questions are masked as they are without a task."""
        masked = self.error({key: value for key, value in task.items() if key not in ("result", "inputRequests")})
        if "result" in task:
            masked["result"] = (self.result if isinstance(task["result"], dict) else self.error)(task["result"])
        if "inputRequests" in task:
            masked["inputRequests"] = self.message(task["inputRequests"])
        return masked

    def params(self, method: str, params: Json) -> Json:
        """The params of a server's notification or request, masked as befits its method."""
        if method in ("notifications/tasks", "notifications/tasks/status"):
            return self.task(params)
        return self.error(params) if method == "notifications/message" else self.message(params)

    def _only_secrets(self) -> set[Values]:
        if self._secret_values is None:
            groups = {Values(_sought(self._secrets, secret=True))} if self._secrets else set()
            for base in self._bases:
                groups |= base._only_secrets()
            self._secret_values = groups
        return self._secret_values

    def _everything(self) -> set[Values]:
        if self._all_values is None:
            groups = {Values(_sought(self._others, secret=False))} if self._others else set()
            self._all_values = groups.union(self._only_secrets(), *map(Masker._everything, self._bases))
        return self._all_values


def holds_marker(value: Any) -> bool:
    """Whether a JSON value holds a piece of a result from which a secret was masked."""
    try:
        encoded = msgspec.json.encode(value)
    except (UnicodeEncodeError, TypeError):
        encoded = ascii(value).encode()
    return max(map(encoded.find, _MARKER_TRACES)) >= 0


def _sought(values: Sequence[Any], secret: bool) -> list[str]:
    """The texts of `values`, and the pieces of them that a server may repeat alone."""
    sought = []
    for text in texts_in(values):
        sought.append(text)
        if secret and (parts := parts_of(text)):
            sought += filter(str.strip, parts)
        if "\n" in text:
            # Logs are read a line at a time, and a PEM key has many. Its first and last are those of any key.
            lines = (line for line in map(str.strip, text.splitlines()) if not line.startswith("-----"))
            sought += [text.strip(), *(line for line in lines if len(line) >= MIN_INSIDE_WORD)]
    return sought


class _Walk:
    """Copies one successful message, with the marker in the place of each value."""

    replacement = MARKER

    def __init__(self, finder: Finder) -> None:
        self._finder = finder

    @classmethod
    def over(cls, message: T, groups: Collection[Values]) -> T:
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

    def counts(self, place: Place, text: str) -> bool:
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
                name = self.name(key) if isinstance(key, str) else key
                while name != key and (name in masked or name in node):
                    name += f"#{len(masked) + 1}"  # two masked keys must not become one
                masked[name] = self.node(value, str(key), in_data)
        return masked

    def _binary(self, encoded: str, mime_type: str) -> str:
        try:
            text = base64.b64decode(encoded, validate=True).decode(errors="surrogateescape")
        except ValueError:
            return self.text(encoded)
        is_text = not mime_type.startswith(_MEDIA) and not _NOT_TEXT.search(text, 0, SNIFFED_CHARACTERS)
        masked = self.text(text, ordinary_too=is_text)
        # What only looks like Base64 may be the value itself.
        if masked is text:
            return self.text(encoded, ordinary_too=self._finder.is_value(encoded))
        return base64.b64encode(masked.encode(errors="surrogateescape")).decode()


class _ErrorWalk(_Walk):
    """Copies an error or a log line. Nothing in it is used again, so a value is masked in names and numbers too."""

    replacement = MASK

    def name(self, name: str) -> str:
        return self.text(name)

    def is_by_chance(self, number: str, key: str) -> bool:
        return False


class _ListingWalk(_Walk):
    """Copies a list of tools, prompts or resources, in which nearly everything is a name."""

    def string(self, text: str, key: str, in_data: bool) -> str:
        return self.text(text, ordinary_too=key in _PROSE_KEYS or bool(parts_of(text)))

    def counts(self, place: Place, text: str) -> bool:
        # A description may mention a name, such as postgres_query.
        neighbours = text[max(place.start - 1, 0) : place.start] + text[place.end : place.end + 1]
        return not any(char == "_" or char.isalnum() for char in neighbours)


def _is_protocols_own(key: str, value: Any) -> bool:
    """Whether a field is one that a client must get as it is."""
    if key in _OPAQUE_KEYS:
        return not isinstance(value, dict)  # a schema may have a property of that name
    if not isinstance(value, str):
        return False
    return (key in _KEYWORD_KEYS and value in _KEYWORDS) or (key in _TIME_KEYS and _TIME.fullmatch(value) is not None)
