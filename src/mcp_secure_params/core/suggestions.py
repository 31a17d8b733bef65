"""Words for a message about a name that is not among those known."""

import difflib
from collections.abc import Collection

from mcp_secure_params.core.names import fold, quote

# A message lists this many names, and counts the rest.
LISTED_NAMES = 10


def near_names(name: str, known: Collection[str]) -> list[str]:
    """The look-alikes of `name` or, if it has none, the names that are spelt most like it."""
    if alike := sorted(each for each in known if fold(each) == fold(name)):
        return alike
    by_fold = {fold(each): each for each in sorted(known)}
    return [by_fold[close] for close in difflib.get_close_matches(fold(name), by_fold)]


def suggestion(name: str, known: Collection[str]) -> str:
    """The end of a message which says that something lacks `name`."""
    if near := near_names(name, known):
        return f"; did you mean {' or '.join(map(quote, near))}?"
    return f"; it has {some_of(sorted(known))}" if known else ""


def some_of(names: list[str], most: int = LISTED_NAMES) -> str:
    named = ", ".join(map(quote, names[:most]))
    return named if len(names) <= most else f"{named} and {len(names) - most} more"
