"""The check on the functions that a statement calls, in all the ways that a call can be written."""

from collections.abc import Collection, Iterator

from sqlglot import exp
from sqlglot.tokenizer_core import TokenType

from mcp_secure_params.core.names import quote
from mcp_secure_params.policy.rules.rule import OutOfBounds
from mcp_secure_params.policy.rules.sql.dialects import POSTGRES, lower_ascii
from mcp_secure_params.policy.rules.sql.harmless import KEYWORDS, POSTGRES_FIELDS, POSTGRES_TYPES, SIZED_TYPES
from mcp_secure_params.policy.rules.sql.statement import Statement, is_function

# PostgreSQL cuts a long name and, in some encodings, folds letters outside ASCII. Another spelling could then be it.
_MAX_PLAIN_ALIAS = 50


def check_calls(statement: Statement, listed: Collection[str]) -> None:
    """Refuses a call to a function, or a cast to a type, that is neither harmless nor `listed`."""
    dialect, extra = statement.dialect, frozenset(map(_folded, listed))
    sources = [node for node in statement.nodes if is_function(node)]
    called = list(_before_brackets(statement))
    if dialect is POSTGRES:
        called += _after_dots(statement, sources)
        for name in _types(statement):
            if name not in POSTGRES_TYPES and name not in extra:
                raise OutOfBounds(f"uses the type {quote(name)}, which is not allowed")
    # In SQLite, `FROM upper('x')` searches a virtual table of that name, so fewer functions may stand there.
    for names, harmless in ((called, dialect.functions), (map(_source_name, sources), dialect.table_functions)):
        for name in names:
            builtin = name.removeprefix("pg_catalog.") if dialect is POSTGRES else name
            if builtin not in harmless and name not in extra:
                raise OutOfBounds(f"calls {quote(name)}, which is not among the functions that are allowed there")


def _folded(name: str) -> str:
    """A dotted name in lower case, except for what is in quotes."""
    return ".".join(part if part.startswith('"') else lower_ascii(part) for part in name.split("."))


def _before_brackets(statement: Statement) -> Iterator[str]:
    """The dotted name of each call. It is read from the tokens, since sqlglot renames and drops some calls."""
    column_lists = {owner.meta.get("start") for owner in _owners_of_column_lists(statement)}
    plain_calls = {node.meta.get("start") for node in statement.nodes if isinstance(node, exp.Anonymous)}
    for index, token in enumerate(statement.tokens):
        if statement.word(index + 1) != "(" or not _is_name(statement, index) or token.start in column_lists:
            continue
        first = index
        while statement.word(first - 1) == ".":
            first -= 2
        name = "".join(map(statement.word, range(first, index + 1)))
        may_be_syntax = first == index and token.token_type is not TokenType.IDENTIFIER
        is_syntax = name.split()[-1] in KEYWORDS | SIZED_TYPES and token.start not in plain_calls
        if not (may_be_syntax and is_syntax):
            yield name


def _is_name(statement: Statement, index: int) -> bool:
    initial = statement.word(index)[0]
    is_word = initial.isidentifier() or not initial.isascii()
    return is_word or initial == '"' or statement.tokens[index].token_type is TokenType.IDENTIFIER


def _owners_of_column_lists(statement: Statement) -> Iterator[exp.Expr]:
    """The names before lists of columns, as in `WITH t(a)` and `INSERT INTO t(a)`."""
    for node in statement.nodes:
        if isinstance(node, exp.TableAlias) and node.this and node.columns:
            yield node.this
        elif isinstance(node, exp.Schema) and isinstance(table := node.this, exp.Table):
            yield table.args["alias"].this if table.alias else table.this


def _source_name(source: exp.Expr) -> str:
    """The dotted name of a function in FROM."""
    if isinstance(source, exp.Unnest) or isinstance(source.this, exp.Unnest):
        return "unnest"
    if not isinstance(source.this, exp.Anonymous):
        raise OutOfBounds("must have only tables, subqueries and table functions in FROM")
    return lower_ascii(".".join(filter(None, (source.text("catalog"), source.text("db"), source.this.name))))


def _after_dots(statement: Statement, sources: list[exp.Expr]) -> Iterator[str]:
    """The `f` of each `x.f` that PostgreSQL could read as the call `f(x)` on a plain value, such as a file's name.

    That is where `x` is no name, as in `('a').f`, or is the alias of a function in FROM.
    """
    columns = _columns_by_alias(statement, sources)
    for index in range(2, len(statement.tokens)):
        if statement.word(index - 1) != "." or not _is_name(statement, index):
            continue
        owner, field = (statement.name_at(statement.tokens[each].start) for each in (index - 2, index))
        is_column = _is_name(statement, index - 2) and (owner not in columns or field in columns[owner])
        if not is_column and field not in POSTGRES_FIELDS:
            yield field


def _columns_by_alias(statement: Statement, sources: list[exp.Expr]) -> dict[str, set[str]]:
    """The names that are certain to be columns of each function in FROM."""
    columns: dict[str, set[str]] = {}
    for source in sources:
        alias = source.args.get("alias")
        name = statement.name_of(alias.this) if alias and alias.this else _source_name(source).rpartition(".")[2]
        if not name.isascii() or len(name) > _MAX_PLAIN_ALIAS:
            raise OutOfBounds("must give each function in FROM a short alias in ASCII")
        declared = [*(alias.columns if alias else ()), source.args.get("offset")]
        names = {statement.name_of(each.find(exp.Identifier)) for each in declared if isinstance(each, exp.Expr)}
        # These two have no name of their own for their one column, which takes the alias.
        if not (alias and alias.columns) and _source_name(source) in ("generate_series", "unnest"):
            names.add(name)
        # An alias may stand twice, in two subqueries.
        columns[name] = columns.get(name, names) & names
    return columns


def _types(statement: Statement) -> Iterator[str]:
    """The name of each type. Some read PostgreSQL's catalogue: `regclass` and its kind, and a table's row type."""
    for node in statement.nodes:
        if isinstance(node, exp.DataType):
            if isinstance(node, exp.IntervalSpan) or isinstance(node.this, exp.Interval):
                yield "interval"
            elif isinstance(node.this, exp.DType) and node.this is not exp.DType.USERDEFINED:
                yield node.this.name.lower()
            else:
                yield _folded(node.sql(POSTGRES.name))
