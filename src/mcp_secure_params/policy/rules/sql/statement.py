"""The checks on one SQL statement: its clauses, its functions and its tables."""

from collections.abc import Collection, Iterator

from sqlglot import exp
from sqlglot.tokens import TokenType

from mcp_secure_params.core.names import quote
from mcp_secure_params.policy.rules.rule import OutOfBounds
from mcp_secure_params.policy.rules.sql.dialects import MYSQL, POSTGRES, SQLITE, SqlDialect, lower_ascii
from mcp_secure_params.policy.rules.sql.harmless import KEYWORDS, POSTGRES_FIELDS, SIZED_TYPES
from mcp_secure_params.policy.rules.sql.tables import AllowedTables
from mcp_secure_params.policy.rules.sql.tokens import settled_string, spelling, tokens_of
from mcp_secure_params.policy.rules.sql.tree import is_function, name_of, named_tables, tree_of

# fmt: off
# The nodes of ordinary statements. `Condition` covers literals, columns, operators and calls.
_ORDINARY = (
    exp.Select, exp.SetOperation, exp.Subquery, exp.Values, exp.With, exp.CTE, exp.From, exp.Join, exp.Lateral,
    exp.Table, exp.TableAlias, exp.Where, exp.Group, exp.Rollup, exp.Cube, exp.GroupingSets, exp.Having, exp.Order,
    exp.Ordered, exp.Limit, exp.Offset, exp.Fetch, exp.LimitOptions, exp.Distinct,
    exp.Insert, exp.Update, exp.Delete, exp.Schema, exp.OnConflict, exp.Returning,
    exp.Condition, exp.Alias, exp.Identifier, exp.Star, exp.Var, exp.Tuple, exp.Interval, exp.IntervalSpan,
    exp.AtTimeZone, exp.Filter, exp.WithinGroup, exp.WindowSpec, exp.Slice, exp.Kwarg, exp.ColumnDef, exp.DataType,
    exp.DataTypeParam, exp.JSONPath, exp.JSONPathPart, exp.JSONKeyValue, exp.National, exp.Introducer,
)
# fmt: on
_KINDS = {exp.Insert: "insert", exp.Update: "update", exp.Delete: "delete"}


class Statement:
    """The one statement in `text`. Each method raises OutOfBounds."""

    def __init__(self, text: str, dialect: SqlDialect) -> None:
        self._text = text
        self._dialect = dialect
        self._tokens = tokens_of(text, dialect)
        self._tree = tree_of(text, self._tokens, dialect)
        self._nodes = list(self._tree.walk())

    def check_clauses(self, kinds: Collection[str]) -> None:
        """Refuses a statement that is not of `kinds`, holds one that is not, or has an unusual clause."""
        if not set(self._kinds()) <= set(kinds):
            raise OutOfBounds(f"must be one {' or '.join(kinds).upper()} statement, and hold no other kind")
        for node in self._nodes:
            if not isinstance(node, _ORDINARY) or isinstance(node, exp.NextValueFor | exp.ObjectIdentifier):
                raise OutOfBounds(f"has SQL that is not allowed ({type(node).__name__})")
        # sqlglot takes these two ways to read a table for a column or an alias.
        for index, token in enumerate(self._tokens):
            if token.token_type is TokenType.TABLE:
                raise OutOfBounds("must have SELECT * FROM in place of TABLE")
            if self._dialect is SQLITE and token.token_type is TokenType.IN and self._word(index + 1) != "(":
                raise OutOfBounds("must have a list or a SELECT in brackets after IN")

    def _kinds(self) -> Iterator[str]:
        if type(self._tree) not in _KINDS:
            yield "select" if isinstance(self._tree, exp.Query | exp.Values) else "other"
        for node in self._nodes:
            if kind := _KINDS.get(type(node)):
                yield kind
            if isinstance(node, exp.OnConflict) and node.expressions:
                yield "update"
            if isinstance(node, exp.Insert) and node.args.get("alternative") == "REPLACE":
                yield "delete"

    def check_functions(self, listed: Collection[str]) -> None:
        """Refuses a call to a function, or a cast to a type, that is neither harmless nor `listed`."""
        extra = frozenset(map(lower_ascii, listed))
        for name in self._called():
            self._check_function(name, self._dialect.functions | extra)
        sources = [node for node in self._nodes if is_function(node)]
        for source in sources:
            # In SQLite, `FROM upper('x')` searches a virtual table of that name.
            self._check_function(_function_name(source), self._dialect.table_functions | extra)
        if self._dialect is POSTGRES:
            self._check_types(extra)
            self._check_fields(sources, extra)

    def _check_function(self, name: str, allowed: frozenset[str]) -> None:
        plain = name.removeprefix("pg_catalog.") if self._dialect is POSTGRES else name
        if name not in allowed and plain not in allowed:
            raise OutOfBounds(f"calls {quote(name)}, which is not among the functions that are allowed there")

    def _called(self) -> Iterator[str]:
        """The dotted name of each call. It is read from the tokens, since sqlglot renames and drops some calls."""
        column_lists = {
            owner.meta.get("start") for node in self._nodes if (owner := _owner_of_column_list(node)) is not None
        }
        for index, token in enumerate(self._tokens):
            name = self._word(index)
            is_name = token.token_type is TokenType.IDENTIFIER or name[0].isalpha() or name[0] in '_"'
            if self._word(index + 1) != "(" or not is_name or token.start in column_lists:
                continue
            first = index
            while self._word(first - 1) == ".":
                first -= 2
            if first < index:
                yield "".join(map(self._word, range(first, index + 1)))
            elif name.split()[-1] not in KEYWORDS | SIZED_TYPES or token.token_type is TokenType.IDENTIFIER:
                yield name

    def _word(self, index: int) -> str:
        """The token at `index` as it is written, in lower case unless it is quoted. Past either end it is empty."""
        written = spelling(self._text, self._tokens[index]) if 0 <= index < len(self._tokens) else ""
        return written if written.startswith('"') else lower_ascii(written)

    def _check_types(self, extra: frozenset[str]) -> None:
        """Refuses the types that read PostgreSQL's catalogue: `regclass` and its kind, and a table's own row type."""
        for node in self._nodes:
            if isinstance(node, exp.DataType) and node.this is exp.DType.USERDEFINED:
                name = lower_ascii(node.sql("postgres"))
                if name not in extra:
                    raise OutOfBounds(f"uses the type {quote(name)}, which is not allowed")

    def _check_fields(self, sources: list[exp.Expr], extra: frozenset[str]) -> None:
        """Refuses `x.f` where PostgreSQL could read it as the call `f(x)` on a plain value.

        That is where `x` is in brackets, or is the alias of a function in FROM.
        """
        fields: dict[str, set[str]] = {}
        for source in sources:
            alias = source.args.get("alias")
            name = name_of(alias.this, POSTGRES) if alias and alias.this else _function_name(source).rpartition(".")[2]
            declared = {lower_ascii(column.name) for column in alias.columns} if alias else set()
            # An alias may stand twice, and then only what both declare is certain to be a column.
            fields[name] = fields.get(name, declared) & declared
        for index in range(2, len(self._tokens)):
            owner, field = (lower_ascii(self._tokens[each].text) for each in (index - 2, index))
            if self._word(index - 1) != "." or field in POSTGRES_FIELDS | {"*"}:
                continue
            if self._word(index - 2) in (")", "]") or (owner in fields and field not in fields[owner]):
                self._check_function(field, self._dialect.functions | extra)

    def on_tables(self, allowed: AllowedTables) -> str:
        """The text to send, if it names only `allowed` tables."""
        edits = {
            token.start: new for token in self._tokens if (new := settled_string(self._text, token, self._dialect))
        }
        ends = {token.start: token.end + 1 for token in self._tokens}
        for table in named_tables(self._tree, self._dialect):
            name, db = name_of(table.this, self._dialect), table.args.get("db")
            if table.catalog:
                raise OutOfBounds("must name its tables as `table` or `schema.table`")
            if self._dialect is MYSQL and not db and not table.this.quoted and lower_ascii(name) == "dual":
                continue
            if schema := allowed.check(name_of(db, self._dialect) if db else None, name):
                start = table.this.meta["start"]
                edits[start] = f"{self._dialect.quoted(schema)}.{self._text[start : ends[start]]}"
        text = self._text
        for start in sorted(edits, reverse=True):
            text = text[:start] + edits[start] + text[ends[start] :]
        return text


def _owner_of_column_list(node: exp.Expr) -> exp.Expr | None:
    """The name before a list of columns, as in `WITH t(a)` or `INSERT INTO t(a)`, if `node` has one."""
    if isinstance(node, exp.TableAlias) and node.columns:
        return node.this  # type: ignore[no-any-return]
    if isinstance(node, exp.Schema) and isinstance(node.this, exp.Table):
        return node.this.this  # type: ignore[no-any-return]
    return None


def _function_name(source: exp.Expr) -> str:
    """The dotted name of a function in FROM."""
    if isinstance(source, exp.Unnest) or isinstance(source.this, exp.Unnest):
        return "unnest"
    if not isinstance(source.this, exp.Anonymous):
        raise OutOfBounds("must have only tables, subqueries and table functions in FROM")
    return lower_ascii(".".join(filter(None, (source.text("catalog"), source.text("db"), source.this.name))))
