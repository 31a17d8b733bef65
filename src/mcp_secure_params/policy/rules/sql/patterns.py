"""The patterns under `tables`, and the names that they match."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from mcp_secure_params.core.names import quote
from mcp_secure_params.core.notation.node import Node
from mcp_secure_params.policy.rules.rule import OutOfBounds
from mcp_secure_params.policy.rules.sql.dialects import POSTGRES, SQLITE, SqlDialect
from mcp_secure_params.policy.templates import TEMPLATE, Template, Values

# PostgreSQL cuts a longer name to this many bytes, and so would open another table than the one that matched.
MAX_POSTGRES_NAME = 63
# More than MySQL allows, and than anyone types in SQLite. It bounds the time that a pattern takes.
MAX_NAME = 128

_PART = r'(?:"[^".]+"|[^\s"`\[\].,]+)'
_PATTERN = re.compile(rf"{_PART}(\.{_PART})?")


@dataclass(frozen=True)
class _NamePattern:
    """The pattern for the name of one schema or one table."""

    pieces: tuple[str, ...]
    """The literal text before, between and after its wildcards."""

    @property
    def exact(self) -> str | None:
        return self.pieces[0] if len(self.pieces) == 1 else None

    def matches(self, name: str) -> bool:
        return bool(re.fullmatch(".*".join(map(re.escape, self.pieces)), name))


@dataclass(frozen=True)
class _TablePattern:
    schema: _NamePattern | None
    table: _NamePattern
    has_value: bool


class AllowedTables:
    """The tables that one call may name."""

    def __init__(self, templates: Iterable[Template], values: Values, dialect: SqlDialect) -> None:
        self._dialect = dialect
        self._patterns = [pattern for template in templates for pattern in _patterns(template, values, dialect)]

    def check(self, schema: str | None, table: str) -> str | None:
        """The schema to write before a table that has none, if it needs one. Raises OutOfBounds.

        Without it the database would search its path, and could find a table of that name in another schema.
        """
        if any(self._matches(pattern, schema, table) for pattern in self._patterns):
            return None
        if schema is None and (meant := self._schema_meant(table)):
            return meant
        # The name is the model's own, and is quoted whether or not such a table exists.
        advice = "" if schema else ", or needs its schema"
        raise OutOfBounds(f"names the table {quote(table)}, which is not allowed{advice}")

    def _matches(self, pattern: _TablePattern, schema: str | None, table: str) -> bool:
        most = MAX_POSTGRES_NAME if self._dialect is POSTGRES else MAX_NAME
        if any(len(name.encode(errors="replace")) > most for name in (schema or "", table)):
            return False
        if pattern.schema is None:
            is_here = schema is None or (self._dialect is SQLITE and schema == SQLITE.default_schema)
            return is_here and self._name_matches(pattern.table, table)
        if schema is None and self._dialect is SQLITE and pattern.table.exact:
            # SQLite looks there before any attached database, and would show an added schema in a column's name.
            schema = SQLITE.default_schema
        if schema is None or not self._name_matches(pattern.schema, schema):
            return False
        if self._dialect.system.match(schema):
            return pattern.table.matches(table)
        return self._name_matches(pattern.table, table)

    def _name_matches(self, pattern: _NamePattern, name: str) -> bool:
        """Whether `pattern` matches `name`. A wildcard does not reach the database's own catalogues."""
        system = self._dialect.system
        return pattern.matches(name) and (not system.match(name) or bool(system.match(pattern.pieces[0])))

    def _schema_meant(self, table: str) -> str | None:
        """The schema whose patterns list `table` by name, else the default schema, else the caller's only one."""
        schemas = {pattern: pattern.schema.exact for pattern in self._patterns if pattern.schema}
        fitting = {
            pattern: schema for pattern, schema in schemas.items() if schema and self._matches(pattern, schema, table)
        }
        candidates = {schema for pattern, schema in fitting.items() if pattern.table.exact}
        if not candidates:
            is_alone = len(set(schemas.values())) == 1
            candidates = {
                schema
                for pattern, schema in fitting.items()
                if schema == self._dialect.default_schema or (pattern.has_value and is_alone)
            }
        if self._dialect.default_schema in candidates:
            return self._dialect.default_schema
        return candidates.pop() if len(candidates) == 1 else None


def _patterns(template: Template, values: Values, dialect: SqlDialect) -> Iterator[_TablePattern]:
    if template.whole:
        for text in template.texts(values):
            names = dialect.table_name(text, quoted=True).split(".", 1)
            yield _table_pattern([[name] for name in names], has_value=True)
    else:
        yield _table_pattern(_pieces(template, values, dialect), has_value=bool(template.names))


def _pieces(template: Template, values: Values, dialect: SqlDialect) -> list[list[str]]:
    """The pieces of each name in `template`. A value is read as if in quotes, and its dots and stars are literal."""
    names, quoted = [[""]], False
    for part in template.parts:
        if not isinstance(part, str):
            names[-1][-1] += dialect.table_name(Template((part,)).text(values), quoted=True)
            continue
        for character in part:
            if character == '"':
                quoted = not quoted
            elif character == ".":
                names.append([""])
            elif character == "*":
                names[-1].append("")
            else:
                names[-1][-1] += dialect.table_name(character, quoted)
    return names


def _table_pattern(names: list[list[str]], has_value: bool) -> _TablePattern:
    *schema, table = (_NamePattern(tuple(pieces)) for pieces in names)
    return _TablePattern(schema[0] if schema else None, table, has_value)


def _well_formed(template: Template, node: Node) -> Template:
    if not _PATTERN.fullmatch(template.text(dict.fromkeys(template.names, "a"))):
        raise node.error('expected one `table` or `schema.table`; put a name that has spaces in "double quotes"')
    return template


TABLE_PATTERN = TEMPLATE.then(_well_formed)
