"""The check on what kind of statement it is, and on the clauses that it has."""

from collections.abc import Collection, Iterator

from sqlglot import exp
from sqlglot.tokenizer_core import TokenType

from mcp_secure_params.policy.rules.rule import OutOfBounds
from mcp_secure_params.policy.rules.sql.dialects import MYSQL, SQLITE
from mcp_secure_params.policy.rules.sql.statement import Statement

# fmt: off
# The nodes of ordinary statements, so not INTO, FOR UPDATE or a variable. `Condition` covers literals, columns,
# operators and calls.
_ORDINARY = (
    exp.Select, exp.SetOperation, exp.Subquery, exp.Values, exp.With, exp.CTE, exp.From, exp.Join, exp.Lateral,
    exp.Table, exp.TableAlias, exp.Where, exp.Group, exp.Rollup, exp.Cube, exp.GroupingSets, exp.Having, exp.Order,
    exp.Ordered, exp.Limit, exp.Offset, exp.Fetch, exp.LimitOptions, exp.Distinct, exp.TableSample,
    exp.Insert, exp.Update, exp.Delete, exp.Schema, exp.OnConflict, exp.Returning,
    exp.Condition, exp.Alias, exp.Identifier, exp.Star, exp.Var, exp.Tuple, exp.Interval, exp.IntervalSpan,
    exp.AtTimeZone, exp.Filter, exp.WithinGroup, exp.WindowSpec, exp.Slice, exp.Kwarg, exp.ColumnDef, exp.DataType,
    exp.DataTypeParam, exp.JSONPath, exp.JSONPathPart, exp.JSONKeyValue, exp.National, exp.Introducer, exp.All,
)
# fmt: on
_CHANGES: dict[type, str] = {exp.Insert: "insert", exp.Update: "update", exp.Delete: "delete"}


def check_clauses(statement: Statement, kinds: Collection[str]) -> None:
    """Refuses a statement that is not of `kinds`, holds one that is not, or has an unusual clause."""
    if not set(_kinds_in(statement)) <= set(kinds):
        raise OutOfBounds(f"must be one {' or '.join(kinds).upper()} statement, and hold no other kind")
    for node in statement.nodes:
        if not isinstance(node, _ORDINARY) or isinstance(node, exp.NextValueFor):
            raise OutOfBounds(f"has SQL that is not allowed ({type(node).__name__})")
    # Within one WITH, MariaDB may not see the CTEs of another, and then reads the real tables of those names.
    if statement.dialect is MYSQL and sum(isinstance(node, exp.With) for node in statement.nodes) > 1:
        raise OutOfBounds("must have all its CTEs in one WITH")
    # sqlglot takes these two ways to read a table for a column or an alias.
    for index, token in enumerate(statement.tokens):
        if token.token_type is TokenType.TABLE:
            raise OutOfBounds("must have SELECT * FROM in place of TABLE")
        if statement.dialect is SQLITE and token.token_type is TokenType.IN and statement.word(index + 1) != "(":
            raise OutOfBounds("must have a list or a SELECT in brackets after IN")


def _kinds_in(statement: Statement) -> Iterator[str]:
    if type(statement.tree) not in _CHANGES:
        yield "select" if isinstance(statement.tree, exp.Query | exp.Values) else "other"
    for node in statement.nodes:
        if kind := _CHANGES.get(type(node)):
            yield kind
            # SQLite's `OR REPLACE` removes the rows that are in the way.
            if str(node.args.get("alternative")).upper() == "REPLACE":
                yield "delete"
        if isinstance(node, exp.OnConflict) and node.expressions:
            yield "update"
