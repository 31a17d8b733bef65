"""Takes secure values out of what comes back.

A secret is masked everywhere. Other secure text is masked in errors and logs only, since in a successful result a
tenant id is data.
"""

import base64
import re
from collections.abc import Collection, Iterable, Iterator
from decimal import Decimal
from functools import cached_property
from itertools import chain
from typing import Any, TypeVar, cast

import msgspec

from mcp_secure_params.core.protocol import Json
from mcp_secure_params.core.search import Search, TooTangled
from mcp_secure_params.core.spellings import MIN_INSIDE_WORD, spellings, texts_in, traces

MASK = "***"
# Up to this many values, or spellings of them, a search for each beats building an automaton for all.
FEW_TEXTS, FEW_NEEDLES = 64, 256
# Likewise up to this many bytes searched, counted once for each call whose values are sought.
FEW_BYTES = 16 * 1024 * 1024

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
# Pydantic quotes the two ends of a long input, and no search for the whole value would find them.
_SHORTENED_INPUT = re.compile(r"(?<=input_value=).{1,30}\.\.\..{1,30}(?=, input_type=)")


class _Needles:
    """Every spelling of some values, and the search for them."""

    def __init__(self, texts: Iterable[str], large: Collection["_Needles"] = ()) -> None:
        """It also searches for the `large` groups, each of which keeps its own automaton."""
        self.texts, self._large = set(texts), large
        # The empty trace is in everything.
        self._traces = [b""] if len(self.texts) > FEW_TEXTS else [*chain.from_iterable(map(traces, self.texts))]

    @cached_property
    def _whole_word(self) -> dict[str, bool]:
        """Each spelling, and whether it counts only as a whole word. Most calls never need them."""
        needles: dict[str, bool] = {}
        for text in self.texts:
            for needle in spellings(text):
                needles[needle] = len(text) < MIN_INSIDE_WORD and needles.get(needle, True)
        return needles

    @cached_property
    def _search(self) -> Search | None:
        return Search(self._whole_word) if len(self._whole_word) > FEW_NEEDLES else None

    def may_be_in(self, encoded: bytes) -> bool:
        return any(map(encoded.__contains__, self._traces))

    def mask(self, node: Any, in_data: bool = False) -> Any:
        if isinstance(node, str):
            return self.mask_text(node)
        if isinstance(node, _SEQUENCES):
            return [self.mask(item, in_data) for item in node]
        if isinstance(node, dict):
            return self._mask_object(node, in_data)
        if in_data and isinstance(node, _NUMBERS):
            text = str(node)
            if text in self._whole_word or (self._large and any(text in each._whole_word for each in self._large)):
                return MASK
        return node

    def _mask_object(self, node: Json, in_data: bool) -> Json:
        masked: Json = {}
        for key, value in node.items():
            if in_data or key not in _PROTOCOL_KEYS:
                if not in_data and (key in _OPAQUE_KEYS or (key in _TIME_KEYS and _TIME.fullmatch(str(value)))):
                    masked[key] = value
                    continue
                name = self.mask_text(key)
                while name != key and (name in masked or name in node):
                    name += f"#{len(masked) + 1}"  # two masked keys must not become one
                masked[name] = self.mask(value, in_data)
            elif isinstance(value, str) and key in _KEYWORD_KEYS and value in _KEYWORDS:
                masked[key] = value
            elif isinstance(value, str) and (key == "blob" or (key == "data" and "mimeType" in node)):
                masked[key] = self._mask_binary(value)
            else:
                masked[key] = self.mask(value, key in _DATA_KEYS)
        return masked

    def _mask_binary(self, encoded: str) -> str:
        try:
            text = base64.b64decode(encoded, validate=True).decode(errors="surrogateescape")
        except ValueError:
            return self.mask_text(encoded)
        masked = self.mask_text(text)
        return encoded if masked is text else base64.b64encode(masked.encode(errors="surrogateescape")).decode()

    def mask_text(self, text: str) -> str:
        try:
            spans = self._all_spans(text)
        except TooTangled:
            return MASK
        if not spans:
            return text
        spans.sort()
        # Values may overlap, and masking them in turn would leave the tail of the second.
        pieces, done = [], 0
        for start, end in spans:
            if start >= done:
                pieces += [text[done:start], MASK]
            done = max(done, end)
        return "".join(pieces) + text[done:]

    def _all_spans(self, text: str) -> list[tuple[int, int]]:
        if self._search is None:
            spans = [span for needle in self._whole_word if needle in text for span in self._spans(needle, text)]
        else:
            spans = [
                (start, start + len(needle))
                for needle, start in self._search.places(text)
                if not (self._whole_word[needle] and _inside_word(text, start, start + len(needle)))
            ]
        for group in self._large:
            spans += group._all_spans(text)
        return spans

    def _spans(self, needle: str, text: str) -> Iterator[tuple[int, int]]:
        start = text.find(needle)
        while start >= 0:
            end = start + len(needle)
            if self._whole_word[needle] and _inside_word(text, start, end):
                start = text.find(needle, start + 1)
            else:
                yield start, end
                start = text.find(needle, end)


def _inside_word(text: str, start: int, end: int) -> bool:
    before = text[max(start - 3, 0) : start]
    # The last character of an escape, as in "\n" or "%20", is not part of a word.
    after_escape = before[-2:-1] == "\\" or before[-3:-2] == "%"
    joined_left = before[-1:].isalnum() and text[start].isalnum() and not after_escape
    return joined_left or (text[end : end + 1].isalnum() and text[end - 1].isalnum())


def _mask(node: T, groups: Collection[_Needles]) -> T:
    """`node` itself if it holds no needle, or else a masked copy."""
    if not groups:
        return node
    # One search of the encoded whole is far cheaper than a walk, and nearly always finds nothing.
    try:
        encoded = msgspec.json.encode(node)
    except (UnicodeEncodeError, TypeError):
        pass
    else:
        if len(groups) <= FEW_TEXTS or len(groups) * len(encoded) <= FEW_BYTES:
            groups = [group for group in groups if group.may_be_in(encoded)]
    if not groups:
        return node
    return cast(T, (next(iter(groups)) if len(groups) == 1 else _together(groups)).mask(node))


def _together(groups: Collection[_Needles]) -> _Needles:
    few = (text for group in groups if len(group.texts) <= FEW_TEXTS for text in group.texts)
    return _Needles(few, [group for group in groups if len(group.texts) > FEW_TEXTS])


class Masker:
    """Masks one call's values. It costs next to nothing until there is something to search."""

    __slots__ = ("_all_needles", "_bases", "_others", "_secret_needles", "_secrets")

    def __init__(self, secrets: Iterable[Any] = (), others: Iterable[Any] = (), *bases: "Masker") -> None:
        """It also masks what `bases` do. Their spellings are worked out once, however many maskers share them."""
        self._secrets = tuple(secrets)
        self._others = tuple(others)
        self._bases = bases
        self._secret_needles: set[_Needles] | None = None
        self._all_needles: set[_Needles] | None = None

    @classmethod
    def merged(cls, maskers: Collection["Masker"]) -> "Masker":
        """It masks what all of `maskers` do in one search, which is slow to prepare and quick to repeat."""
        secrets = [secret for each in maskers for secret in each._secrets]
        others = [other for each in maskers for other in each._others]
        return cls(secrets, others, *{base for each in maskers for base in each._bases})

    def __repr__(self) -> str:
        return "Masker(...)"

    def text(self, text: str) -> str:
        """An exception's message or a log line, without any secure value."""
        return _mask(_SHORTENED_INPUT.sub(MASK, text) if "input_value=" in text else text, self._everything())

    def error(self, error: T) -> T:
        """A JSON-RPC error object, or the params of a log notification, without any secure value."""
        return _mask(error, self._everything())

    def message(self, body: T) -> T:
        """The params of progress or of an input request, or any other part of a message, without secrets."""
        return _mask(body, self._only_secrets())

    def listing(self, page: T) -> T:
        """A page of tools, prompts or resources, without secrets."""
        return self.message(page)

    def result(self, result: Json) -> Json:
        """A result without secrets and, if it is a tool error or a new task, without any secure value."""
        if result.get("resultType") == "task":
            return self.task(result)
        if result.get("isError"):
            return _mask(result, self._everything())
        return _mask(result, self._only_secrets()) if self._secrets or self._bases else result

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

    def _only_secrets(self) -> set[_Needles]:
        if self._secret_needles is None:
            own = {_Needles(texts_in(self._secrets))} if self._secrets else set()
            self._secret_needles = own.union(*map(Masker._only_secrets, self._bases))
        return self._secret_needles

    def _everything(self) -> set[_Needles]:
        if self._all_needles is None:
            own = {_Needles(texts_in(self._others))} if self._others else set()
            self._all_needles = own.union(self._only_secrets(), *map(Masker._everything, self._bases))
        return self._all_needles
