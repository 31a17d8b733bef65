"""`keep`: the rule that judges a result."""

from dataclasses import dataclass
from typing import Any

from mcp_secure_params.core.errors import Reason, Refusal
from mcp_secure_params.core.notation.shapes import WORD, record
from mcp_secure_params.core.protocol import Json
from mcp_secure_params.policy import results
from mcp_secure_params.policy.templates import TEMPLATE, Template, Values


def nothing_found() -> Refusal:
    """The answer for a result that is another caller's, and equally for one that reports a failure."""
    return Refusal(Reason.OUT_OF_BOUNDS, "What the call asks for does not exist, or is not available to you")


class _NoList(Exception):
    """The data has no list where `each` says."""


@dataclass(frozen=True, slots=True)
class Keep:
    """A result, or `each` item of a list in it, must have `wanted` at the path `at`."""

    wanted: Template
    at: str = results.WHOLE
    each: str | None = None

    def apply(self, result: Json, values: Values) -> Json:
        """`result` itself if all of it may be kept, or else what may. Raises a refusal if nothing may."""
        wanted = self.wanted.texts(values)
        if self.each is not None:
            return self._filtered(result, self.each, wanted)
        found = results.found_in(result, self.at) if self.at != results.WHOLE else _whole_text(result)
        if not results.all_among(found, wanted):
            raise nothing_found()
        return result

    def _filtered(self, result: Json, each: str, wanted: list[str]) -> Json:
        for reading in results.readings(result):
            try:
                kept = self._kept(reading.data, each, wanted)
            except _NoList:
                continue
            return result if kept == reading.data and _says_only(result, kept) else reading.result_with(kept, result)
        raise nothing_found()

    def _kept(self, data: Any, path: str, wanted: list[str]) -> Any:
        if isinstance(data, list):
            if path == results.WHOLE:
                return [item for item in data if results.all_among(results.values_at(item, self.at), wanted)]
            return [self._kept(item, path, wanted) for item in data]
        key, rest = results.first_step(data, path)
        if key is None:
            raise _NoList
        return data if data[key] is None else {**data, key: self._kept(data[key], rest, wanted)}


def _whole_text(result: Json) -> list[str]:
    return [] if result.get("isError") else [text.strip() for text in results.texts_of(result) or ()]


def _says_only(result: Json, data: Any) -> bool:
    """Whether the content of `result` holds `data` and nothing else."""
    texts = results.texts_of(result)
    return texts is not None and [results.json_or_text(text) for text in texts] in ([], [data], data)


KEEP = record(
    {
        "each": WORD.about("A dotted path to a list whose items are judged one by one, or `.` for the result itself."),
        "at": results.AT,
        "is": TEMPLATE.about("What must be there."),
    },
    required=["is"],
).then(lambda given, _: Keep(given["is"], given.get("at", results.WHOLE), given.get("each")))
