"""SQL tokens as sqlglot's tree, and what the tree says of the tables in it."""

import logging

from sqlglot import Dialect, exp
from sqlglot.errors import ParseError
from sqlglot.tokens import Token, TokenType

from mcp_secure_params.policy.rules.rule import OutOfBounds
from mcp_secure_params.policy.rules.sql.dialects import SQLITE, SqlDialect

# The nodes that the parser may make, with those that it drops when it backtracks. Some nestings double that work with
# each level.
MAX_NODES = 5000


def tree_of(text: str, tokens: list[Token], dialect: SqlDialect) -> exp.Expr:
    """The one statement in `tokens`. Raises OutOfBounds."""
    if tokens and tokens[-1].token_type is TokenType.SEMICOLON:
        tokens = tokens[:-1]
    if not tokens or any(token.token_type is TokenType.SEMICOLON for token in tokens):
        raise OutOfBounds("must be exactly one SQL statement")
    for token in tokens:
        if token.token_type is TokenType.R_PAREN:
            # sqlglot then keeps a call as it is written. For a function that it knows, it may drop arguments.
            token.comments = [exp.SQLGLOT_ANONYMOUS]

    def silence(record: logging.LogRecord) -> bool:
        return False

    # sqlglot's warnings quote the text.
    logger = logging.getLogger("sqlglot")
    logger.addFilter(silence)
    try:
        (tree,) = Dialect.get_or_raise(dialect.name).parser(max_nodes=MAX_NODES).parse(tokens, text)
    except Exception as error:  # on odd input sqlglot raises more than ParseError
        raise OutOfBounds(_fault(error, dialect)) from None
    finally:
        logger.removeFilter(silence)
    if tree is None:
        raise OutOfBounds("must be exactly one SQL statement")
    return tree


def _fault(error: Exception, dialect: SqlDialect) -> str:
    first = error.errors[0] if isinstance(error, ParseError) and error.errors else {}
    if isinstance(error, RecursionError) or str(MAX_NODES) in first.get("description", ""):
        return "is too long or too deeply nested to be checked"
    place = f" (line {first['line']}, column {first['col']})" if first.get("line") else ""
    return f"must be {dialect.title} that can be parsed{place}"


def named_tables(tree: exp.Expr, dialect: SqlDialect) -> list[exp.Table]:
    """The nodes in `tree` that name a table or a view, and not a function or a CTE."""
    tables = []
    pending: list[tuple[exp.Expr, frozenset[str]]] = [(tree, frozenset())]
    while pending:
        node, visible = pending.pop()
        if isinstance(node, exp.Table) and not is_function(node):
            may_be_cte = not node.db and not _is_written_to(node)
            if not may_be_cte or name_of(node.this, dialect) not in visible:
                tables.append(node)
        if clause := node.args.get("with_"):
            names = [name_of(cte.args["alias"].this, dialect) for cte in clause.expressions]
            for index, cte in enumerate(clause.expressions):
                pending.append((cte, visible.union(_seen_by(index, names, clause, dialect))))
            visible = visible.union(names)
        pending += ((child, visible) for child in node.iter_expressions() if child is not clause)
    return tables


def _seen_by(index: int, names: list[str], clause: exp.With, dialect: SqlDialect) -> list[str]:
    """The CTEs of `clause` that the one at `index` can refer to. Any other of their names means a real table there."""
    if dialect is SQLITE:
        return names
    return names[: index + 1] if clause.recursive else names[:index]


def _is_written_to(table: exp.Table) -> bool:
    """Whether `table` is the target of a change, which is a real table even if a CTE has its name."""
    target = table.parent if isinstance(table.parent, exp.Schema) else table
    return isinstance(target.parent, exp.DML) and target.arg_key in ("this", "tables")


def is_function(source: exp.Expr) -> bool:
    """Whether `source` is a function in a FROM clause."""
    if isinstance(source, exp.Unnest):
        return True
    return isinstance(source, exp.Table | exp.Lateral) and not isinstance(source.this, exp.Identifier | exp.Subquery)


def name_of(identifier: object, dialect: SqlDialect) -> str:
    """The name by which the database knows the table, schema or alias that is written as `identifier`."""
    if not isinstance(identifier, exp.Identifier) or "start" not in identifier.meta:
        raise OutOfBounds("must name its tables as `table` or `schema.table`")
    return dialect.table_name(identifier.name, identifier.quoted)
