"""Strategies for JSON as text, since Python's own values cannot spell all that a peer may send."""

import json
from decimal import Decimal
from itertools import pairwise

from hypothesis import strategies as st

NUMBERS = st.from_regex(r"-?(0|[1-9][0-9]{0,30})(\.[0-9]{1,30})?([eE][+-]?[0-9]{1,3})?", fullmatch=True)
_ANY_CHARACTER = st.characters() | st.sampled_from('\ud83d\udc00\u2028\x00"\\/\n')
STRINGS = st.text(_ANY_CHARACTER, max_size=8).map(json.dumps) | st.text(max_size=8).map(
    lambda text: json.dumps(text, ensure_ascii=False)
)


def _objects(values):
    return st.lists(st.tuples(STRINGS, values), max_size=4).map(
        lambda pairs: "{" + ", ".join(f"{key}:{value}" for key, value in pairs) + "}"
    )


JSON_TEXTS = st.recursive(
    NUMBERS | STRINGS | st.sampled_from(["true", "false", "null"]),
    lambda values: _objects(values) | st.lists(values, max_size=4).map(lambda items: f"[{','.join(items)}]"),
    max_leaves=12,
)


def meaning(text):
    """The value of a JSON text, such that two are equal only if no reader could tell them apart."""
    return json.loads(
        text, parse_float=lambda each: ("float", Decimal(each)), parse_int=lambda each: ("integer", int(each))
    )


def chunked(data):
    cuts = st.lists(st.integers(0, len(data)), max_size=12).map(sorted) | st.just(list(range(len(data))))
    return cuts.map(lambda cuts: [data[start:end] for start, end in pairwise([0, *cuts, len(data)])])
