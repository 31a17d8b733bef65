"""Takes the entries for secure parameters out of a tool's description, which the model reads."""

import inspect
import re
from collections.abc import Collection

_NAME = r"[`*]*(?P<name>[\w-]+)[`*]*"
_ENTRIES = [
    re.compile(r"[:@](?:param|parameter|arg|argument|key|keyword) (?:.*? )??(?P<name>[\w-]+) ?:(?P<text>.*)"),  # Sphinx
    re.compile(r"[:@]type (?P<name>\w+) ?:.*"),
    re.compile(rf"{_NAME}(?: :.*)?"),  # NumPy: what follows the colon is the type
    re.compile(rf"(?:[-*+] )?{_NAME} ?(?:\(.*?\))? ?(?::\**| --? )(?P<text>.*)"),  # Google, or a Markdown list
]
_HEADING = r"(?i:(?:keyword |other )?(?:args|arguments|params|parameters))"
# A heading is empty if the text ends there, or a blank line and then something not indented under it follow.
_EMPTY_SECTION = re.compile(rf"^( *){_HEADING}(?::|\n *-+) *(?:\s*\Z|\n\s*\n(?=\1[^\s*-]))", re.MULTILINE)


def take_entries(description: str, names: Collection[str]) -> tuple[str, dict[str, str]]:
    """`description` without its entries for `names`, and the text of each entry."""
    kept: list[str] = []
    taken: dict[str, list[str]] = {}
    words: list[str] | None = None
    entry_indent, blanks = 0, 0
    for line in inspect.cleandoc(description).splitlines():
        text, indent = line.strip(), len(line) - len(line.lstrip())
        if not text:
            blanks += 1
            continue
        if words is not None and indent > entry_indent:
            words.append(text)
        else:
            kept += [""] * blanks
            if entry := _entry(text, names):
                words, entry_indent = taken.setdefault(entry["name"], []), indent
                words.append(entry.groupdict().get("text", ""))
            else:
                words = None
                kept.append(line)
        blanks = 0
    if not taken:
        return description, {}
    rest = re.sub(r"\n{3,}", "\n\n", _EMPTY_SECTION.sub("", "\n".join(kept))).strip()
    return rest, {name: " ".join(words).strip() for name, words in taken.items()}


def _entry(line: str, names: Collection[str]) -> re.Match[str] | None:
    matches = (pattern.fullmatch(line) for pattern in _ENTRIES)
    return next((match for match in matches if match and match["name"] in names), None)
