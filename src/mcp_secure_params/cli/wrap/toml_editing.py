"""Gives an entry of Codex's TOML new fields, and leaves alone whatever text need not change, comments included."""

import re
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import AbstractTable, Array, InlineTable, Item, Key, SingleKey, String, Table, Whitespace

from mcp_secure_params.cli.hosts.toml import BOM, SECTION
from mcp_secure_params.cli.wrap.json_editing import Renamed, shared_start
from mcp_secure_params.core.protocol import Json, without

# Undoing rebuilds these keys from the proxy's flags, which cannot tell how they were written. A comment can.
_KEPT_AS_COMMENTS = ("bearer_token_env_var", "env_http_headers")

_Body = list[tuple[Key | None, Item]]
"""tomlkit's record of one stretch of a table, with its comments and blank lines, from which it writes the text."""


def edited_toml(text: str, name: str, fields: Json, renamed: Renamed) -> str | None:
    """`text` with `fields` as the entry `name`, or None if that would change the meaning of anything else."""
    bom = BOM if text.startswith(BOM) else ""
    newline = "\r\n" if "\r\n" in text else "\n"
    # The last line gets an end for the time being, so that another can follow it.
    end = "" if text.endswith("\n") else newline
    text = text.removeprefix(BOM) + end
    wanted = _with_entry(text, name, fields)
    marker = f"# Before {SingleKey(name).as_string()} was wrapped: "
    if _with_entry(uncommented := text.replace("\n" + marker, "\n"), name, fields) == wanted:
        text = uncommented
    entry = _data(text)[SECTION][name]
    if going := [key for key in _KEPT_AS_COMMENTS if key in entry and key not in fields]:
        rest = _TomlEditor(text, newline, {}).edited(name, without(entry, *going))
        commented = _missing_lines_marked(text, rest, marker)
        text = commented if _data(commented) == _data(rest) else rest  # in an inline table, they share a line
    text = _TomlEditor(text, newline, renamed).edited(name, fields)
    return bom + text.removesuffix(end) if _data(text) == wanted else None


def _data(text: str) -> Json:
    """What `text` says, which is nothing if it is not valid."""
    try:
        return tomlkit.parse(text).unwrap()
    except TOMLKitError:
        return {}


def _with_entry(text: str, name: str, fields: Json) -> Json:
    data = _data(text)
    return data and data | {SECTION: data[SECTION] | {name: fields}}


def _missing_lines_marked(text: str, rest: str, marker: str) -> str:
    """`text`, with `marker` before each line that `rest` lacks."""
    kept, lines = deque(rest.split("\n")), []
    for line in text.split("\n"):
        lines.append(kept.popleft() if kept and kept[0] == line else marker + line)
    return "\n".join(lines)


class _TomlEditor:
    """Changes one entry through the bodies of its tables, since tomlkit cannot rename a key or add one in between."""

    def __init__(self, text: str, newline: str, renamed: Renamed) -> None:
        self._document, self._newline, self._renamed = tomlkit.parse(text), newline, renamed
        self._spellings: dict[str, str] = {}

    def edited(self, name: str, fields: Json) -> str:
        old = self._document.unwrap()[SECTION][name]
        tables = _tables(name, [table.value.body for table in _tables(SECTION, [self._document.body])])
        # A string that moves keeps its quotes and escapes.
        self._spellings = {str(each): each.as_string() for table in tables for each in _moving_strings(table)}
        self._table(tables, old, fields, ())
        return self._document.as_string()

    def _table(self, tables: Sequence[AbstractTable], old: Json, new: Json, path: tuple[str, ...]) -> None:
        bodies = [table.value.body for table in tables]
        places = {name: _places(name, bodies) for name in old}
        kept = {}
        for name in old:
            new_name = self._renamed.get((*path, name), name)
            if new_name not in new or new_name in kept:
                for body, item in places[name]:
                    _remove(body, item)
                continue
            kept[new_name] = name
            if isinstance(old[name], dict) and isinstance(new[new_name], dict):
                members = [item for _, item in places[name] if isinstance(item, AbstractTable)]
                self._table(members, old[name], new[new_name], (*path, name))
            for body, item in places[name]:
                index = _index(body, item)
                key = body[index][0]
                assert key
                if not isinstance(item, AbstractTable) and old[name] != new[new_name]:
                    item = self._changed(item, new[new_name])
                body[index] = (key if new_name == name else _renamed_key(key, item, new_name)), item
        previous = None
        for name, value in new.items():
            if name not in kept:
                self._add(tables, previous, name, value)
            if name not in kept or not isinstance(value, dict):
                previous = name

    def _changed(self, item: Item, value: Any) -> Item:
        spelling = self._spell(value)
        if isinstance(item, Array) and isinstance(value, list):
            spelling = self._with_new_head(item, value)
        changed = tomlkit.value(spelling)
        vars(changed.trivia).update(vars(item.trivia))
        return changed

    def _with_new_head(self, array: Array, value: list[Any]) -> str:
        """The text of `array` as `value`. The items that both end in keep their text, and comments stay."""
        old, text = array.unwrap(), array.as_string()
        tail = shared_start(old[::-1], value[::-1])
        starts, comments, at = [], [], 1
        for index in range(len(old) + 1):
            gap = re.compile(r"(?:[\s,]|#.*)*").match(text, at)
            assert gap
            starts.append(gap.end())
            comments.append(re.findall(r"#[^\r\n]*", gap[0]))
            at = gap.end() + (len(array.item(index).as_string()) if index < len(old) else 0)
        opening = text[: starts[0]]
        separator = self._newline + opening.rpartition("\n")[2] if "\n" in opening and old else " "
        dropped = len(old) - tail
        moved = "".join(each + self._newline for some in comments[1 : dropped + 1] for each in some)
        head = [self._spell(each) for each in value[: len(value) - tail]]
        written = "".join(f"{each},{separator}" for each in head) if tail else f",{separator}".join(head)
        return opening + moved + written + text[starts[dropped] :]

    def _add(self, tables: Sequence[AbstractTable], previous: str | None, name: str, value: Any) -> None:
        """Add a member after the one named `previous`, or else first, and spaced as its neighbour is."""
        found = [(table, item) for table in tables for _, item in _places(previous or "", [table.value.body])]
        table, neighbour = found[0] if found else (tables[0], None)
        body, key, item = table.value.body, SingleKey(name), tomlkit.value(self._spell(value))
        index = 0 if neighbour is None else _index(body, neighbour) + 1
        if not isinstance(table, InlineTable):
            item.trivia.indent = "" if neighbour is None else neighbour.trivia.indent
            item.trivia.trail = self._newline
            body.insert(index, (key, item))
        elif neighbour is not None:
            body[index:index] = [(None, Whitespace(",")), (None, Whitespace(" ")), (key, item)]
        else:
            index = next((at for at, (each, _) in enumerate(body) if each), len(body))
            comma: _Body = [(None, Whitespace(",")), (None, Whitespace(" "))] if index < len(body) else []
            body[index:index] = [(key, item), *comma]

    def _spell(self, value: Any) -> str:
        if isinstance(value, list):
            return f"[{', '.join(map(self._spell, value))}]"
        if isinstance(value, dict):
            members = (f"{SingleKey(name).as_string()} = {self._spell(each)}" for name, each in value.items())
            return f"{{ {', '.join(members)} }}"
        return (isinstance(value, str) and self._spellings.get(value)) or tomlkit.item(value).as_string()


def _places(name: str, bodies: Sequence[_Body]) -> list[tuple[_Body, Item]]:
    """Where the member `name` stands. A table may be written in several stretches."""
    return [(body, item) for body in bodies for key, item in body if key and key.key == name]


def _tables(name: str, bodies: Sequence[_Body]) -> list[AbstractTable]:
    return [item for _, item in _places(name, bodies) if isinstance(item, AbstractTable)]


def _index(body: _Body, item: Item) -> int:
    return next(index for index, (_, each) in enumerate(body) if each is item)


def _moving_strings(entry: AbstractTable) -> Iterator[String]:
    for key, item in entry.value.body:
        if key and key.key in ("command", "url", "args"):
            yield from (each for each in (item if isinstance(item, Array) else [item]) if isinstance(each, String))
        elif key and isinstance(item, AbstractTable):
            yield from (each for _, each in item.value.body if isinstance(each, String))


def _remove(body: _Body, item: Item) -> None:
    """Remove a member, with the comma that parts it from a neighbour in an inline table."""
    index = _index(body, item)
    members = [at for at, (key, _) in enumerate(body) if key]
    has_commas = len(members) > 1 and any(isinstance(each, Whitespace) and "," in each.s for _, each in body)
    if isinstance(item, Table) and not has_commas:
        # Its comments stay, since the last ones are more likely about the next table.
        body[index : index + 1] = [(key, each) for key, each in item.value.body if key is None]
    elif not has_commas:
        del body[index]
    elif index == members[0]:
        del body[index : members[1]]
    else:
        del body[members[members.index(index) - 1] + 1 : index + 1]


def _renamed_key(key: Key, item: Item, name: str) -> Key:
    """The key with its new name, in the old one's quotes. A table's header is renamed along with it."""
    spelling = key.as_string().replace(key.key, name, 1)
    if not re.fullmatch(r"[\w-]+", name) and not re.search("['\"]", spelling):
        spelling = spelling.replace(name, SingleKey(name).as_string())
    if isinstance(item, Table) and item.display_name:
        item.display_name = name.join(item.display_name.rsplit(key.key, 1))
    if key.is_dotted():  # only the parser makes such a key
        return next(each for each, _ in tomlkit.parse(f"{spelling}.member = 0").body if each)
    return SingleKey(name, sep=key.sep, original=spelling)
