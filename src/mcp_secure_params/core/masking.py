"""Takes secure values out of what comes back.

A `Masker` holds a call's values, which are of two kinds. A secret, with its parts (`credentials.py`), is masked
everywhere. Any other value is masked in errors and logs only, since in a successful result a tenant id is data.

To mask a message, `finder.py` first tells whether any spelling (`spellings.py`) of a value may be in it. If none can
be, the message is returned as it is. Otherwise a walk (`masking_walks.py`) copies it, and replaces each place that a
`Finder` reports. The walk knows the protocol, and leaves its words and its opaque tokens alone.

In an error the replacement is `MASK`. In anything else it is `MARKER`, because a model may write a result back, and
`holds_marker` then keeps it from overwriting real data. There, a secret that is as ordinary as `postgres` or `4711` is
masked in text only: in a name, a number or an image it stands by chance.

Masking never changes its input, and any thread may do it.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any, TypeVar

import msgspec

from mcp_secure_params.core.credentials import parts_of
from mcp_secure_params.core.finder import ValueGroup
from mcp_secure_params.core.masking_walks import MARKER, MASK, ErrorWalk, ListingWalk, ResultWalk
from mcp_secure_params.core.protocol import Json
from mcp_secure_params.core.spellings import MIN_INSIDE_WORD, inside_base64, texts_in

__all__ = ["MARKER", "MASK", "Masker", "holds_marker"]

T = TypeVar("T")

# A masked blob has the marker inside its Base64.
_MARKER_TRACES = (MARKER[1:-1].encode(), *inside_base64(MARKER.encode()))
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
        self._secret_values: set[ValueGroup] | None = None
        self._all_values: set[ValueGroup] | None = None

    @classmethod
    def merged(cls, maskers: Collection["Masker"]) -> "Masker":
        """One masker for the values of all `maskers`, which is slow to prepare and quick to repeat."""
        secrets = [secret for each in maskers for secret in each._secrets]
        others = [other for each in maskers for other in each._others]
        return cls(secrets, others, *{base for each in maskers for base in each._bases})

    @classmethod
    def of_secrets(cls, maskers: Iterable["Masker"]) -> "Masker":
        """A masker for the secrets of `maskers`, and none of their other values."""
        masker = cls()
        masker._secret_values = set[ValueGroup]().union(*map(Masker._only_secrets, maskers))
        return masker

    def __repr__(self) -> str:
        return "Masker(...)"

    def text(self, text: str) -> str:
        """An exception's message or a log line, without any secure value."""
        return self.error(_SHORTENED_INPUT.sub(MASK, text) if "input_value=" in text else text)

    def error(self, error: T) -> T:
        """A JSON-RPC error object, or the params of a log notification, without any secure value."""
        return ErrorWalk.over(error, self._everything())

    def message(self, body: T) -> T:
        """The params of progress or of an input request, or any other part of a message, without secrets."""
        return ResultWalk.over(body, self._only_secrets())

    def listing(self, page: T) -> T:
        """A page of tools, prompts or resources, without secrets."""
        return ListingWalk.over(page, self._only_secrets())

    def result(self, result: Json) -> Json:
        """A result without secrets and, if it is a tool error or a new task, without any secure value."""
        if result.get("resultType") == "task":
            return self.task(result)
        if result.get("isError"):
            return self.error(result)
        return ResultWalk.over(result, self._only_secrets()) if self._secrets or self._bases else result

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

    def _only_secrets(self) -> set[ValueGroup]:
        if self._secret_values is None:
            groups = {ValueGroup(_sought(self._secrets, secret=True))} if self._secrets else set()
            for base in self._bases:
                groups |= base._only_secrets()
            self._secret_values = groups
        return self._secret_values

    def _everything(self) -> set[ValueGroup]:
        if self._all_values is None:
            groups = {ValueGroup(_sought(self._others, secret=False))} if self._others else set()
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
