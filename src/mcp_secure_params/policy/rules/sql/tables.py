"""The check on the tables that a statement names."""

from collections.abc import Iterator

from sqlglot import exp

from mcp_secure_params.policy.rules.rule import OutOfBounds
from mcp_secure_params.policy.rules.sql.dialects import MYSQL, SQLITE
from mcp_secure_params.policy.rules.sql.patterns import AllowedTables
from mcp_secure_params.policy.rules.sql.statement import Statement, is_function


def check_tables(statement: Statement, allowed: AllowedTables) -> dict[int, str]:
    """Refuses a table that is not `allowed`. Returns the schemas to write into the text, by their place in it."""
    schemas = {}
    for table in _real_tables(statement):
        name, db = statement.name_of(table.this), table.args.get("db")
        if table.args.get("catalog"):
            raise OutOfBounds("must name its tables as `table` or `schema.table`")
        if statement.dialect is MYSQL and db is None and not table.this.quoted and name.lower() == "dual":
            continue
        if schema := allowed.check(None if db is None else statement.name_of(db), name):
            schemas[table.this.meta["start"]] = schema
    return schemas


def _real_tables(statement: Statement) -> Iterator[exp.Table]:
    """The nodes that name a table or a view, and not a function or a CTE."""
    pending: list[tuple[exp.Expr, frozenset[str]]] = [(statement.tree, frozenset())]
    while pending:
        node, ctes = pending.pop()
        if isinstance(node, exp.Table) and not is_function(node):
            may_be_cte = node.args.get("db") is None and not _is_written_to(node)
            if not may_be_cte or statement.name_of(node.this) not in ctes:
                yield node
        if clause := node.args.get("with_"):
            names = [statement.name_of(cte.args["alias"].this) for cte in clause.expressions]
            for index, cte in enumerate(clause.expressions):
                # In a CTE's own body, the name of one that it cannot see yet means a real table.
                seen = names if statement.dialect is SQLITE else names[: index + 1 if clause.recursive else index]
                pending.append((cte, ctes.union(seen)))
            ctes = ctes.union(names)
        pending += ((child, ctes) for child in node.iter_expressions() if child is not clause)


def _is_written_to(table: exp.Table) -> bool:
    """Whether `table` is the target of a change, which is a real table even if a CTE has its name."""
    target = table.parent if isinstance(table.parent, exp.Schema) else table
    return isinstance(target.parent, exp.DML) and target.arg_key in ("this", "tables")
