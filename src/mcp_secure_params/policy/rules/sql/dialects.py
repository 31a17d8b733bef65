"""What the `sql` rule knows of each database: how it splits text and matches names, and what is harmless in it."""

import re
import string
from dataclasses import dataclass

from mcp_secure_params.policy.rules.sql import harmless

_LOWER_ASCII = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)

_SINGLE_QUOTED = r"'(?:[^']|'')*+'"
_DOUBLE_QUOTED = r'"(?:[^"]|"")*+"'
_BACKTICKED = r"`(?:[^`]|``)*+`"
_BINARY = r"[xXbB]'[0-9A-Fa-f]*'"
# No comment within a comment, which only PostgreSQL nests. MySQL runs `/*!`, `/*M!` and `/*+`.
_BLOCK_COMMENT = r"/\*(?![!+]|[Mm]!)(?:(?!/\*|\*/).)*+\*/"
# Only some databases end a line at a lone carriage return.
_REST_OF_LINE = r"[^\r\n]*+(?:\r?\n|\Z)"


@dataclass(frozen=True)
class SqlDialect:
    """One database's SQL."""

    name: str
    """Its name in a policy and in sqlglot."""
    title: str
    tokens: re.Pattern[str]
    """The quoted forms, operators and placeholders on whose extent sqlglot and the database agree."""
    gap: re.Pattern[str]
    """Likewise the spaces and comments between tokens."""
    folds_unquoted: bool
    folds_quoted: bool
    default_schema: str | None
    system: re.Pattern[str]
    """The start of the names of its own schemas and tables, which describe all the others."""
    functions: frozenset[str]
    table_functions: frozenset[str]

    def table_name(self, text: str, quoted: bool) -> str:
        """The name by which the database looks up a table or a schema that is written as `text`."""
        return lower_ascii(text) if (self.folds_quoted if quoted else self.folds_unquoted) else text

    def quoted(self, name: str) -> str:
        mark = "`" if self is MYSQL else '"'
        return mark + name.replace(mark, mark * 2) + mark


def lower_ascii(text: str) -> str:
    """`text` as databases fold it. `str.lower` would also make a `k` of the Kelvin sign."""
    return text.translate(_LOWER_ASCII)


def _any_of(*forms: str) -> re.Pattern[str]:
    return re.compile("|".join(forms), re.DOTALL)


def _gap(line_comment: str) -> re.Pattern[str]:
    return re.compile(rf"(?:[ \t\r\n]|{_BLOCK_COMMENT}|(?:{line_comment}){_REST_OF_LINE})*+", re.DOTALL)


POSTGRES = SqlDialect(
    name="postgres",
    title="PostgreSQL",
    tokens=_any_of(
        _SINGLE_QUOTED,
        _DOUBLE_QUOTED,
        _BINARY,
        r"[eE]'(?:[^'\\]|''|\\.)*+'",
        r"(\$(?:[A-Za-z_][A-Za-z0-9_]*)?\$)(?:(?!\1).)*+\1",
        r"[-+*/<>=~!@#%^&|?:]+|[(),.;\[\]$]",
    ),
    gap=_gap("--"),
    folds_unquoted=True,
    folds_quoted=False,
    default_schema="public",
    system=re.compile(r"pg_|information_schema\Z"),
    functions=harmless.POSTGRES_FUNCTIONS,
    table_functions=harmless.POSTGRES_TABLE_FUNCTIONS,
)

SQLITE = SqlDialect(
    name="sqlite",
    title="SQLite",
    # No named placeholders: SQLite reads all of `:a(')` as one.
    tokens=_any_of(_SINGLE_QUOTED, _DOUBLE_QUOTED, _BACKTICKED, _BINARY, r"\[[^\]]*\]", r"[-+*/<>=~!%&|]+|[(),.;?]"),
    gap=_gap("--"),
    folds_unquoted=True,
    folds_quoted=True,
    default_schema="main",
    system=re.compile(r"sqlite_|pragma_|(dbstat|bytecode|tables_used|fsdir|zipfile)\Z"),
    functions=harmless.SQLITE_FUNCTIONS,
    table_functions=harmless.SQLITE_TABLE_FUNCTIONS,
)

MYSQL = SqlDialect(
    name="mysql",
    title="MySQL",
    # No backslash before a quote, where `sql_mode` would decide whether the text ends. No `@`, which starts a variable.
    tokens=_any_of(
        r"[nN]?'(?:[^'\\]|''|\\[^'])*+'",
        r'"(?:[^"\\]|""|\\[^"])*+"',
        _BACKTICKED,
        _BINARY,
        r"[-+*/<>=~!%^&|]+|[(),.;?]",
    ),
    gap=_gap(r"#|--(?=[ \t\r\n]|\Z)"),
    folds_unquoted=False,
    folds_quoted=False,
    default_schema=None,
    system=re.compile(r"(information_schema|performance_schema|mysql|sys)\Z", re.IGNORECASE),
    functions=harmless.MYSQL_FUNCTIONS,
    table_functions=frozenset(),
)

DIALECTS = {dialect.name: dialect for dialect in (POSTGRES, SQLITE, MYSQL)}
