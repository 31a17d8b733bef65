"""`sql`: one statement, on some tables, that calls only harmless functions.

sqlglot reads more than any one database does, and reads some of it differently. So a statement passes four lists of
what is known to be safe, and whatever is not on them is refused:

1. `tokens`: each token, and each gap between two, has a form that the database splits in the same way.
2. `clauses`: each clause is an ordinary one.
3. `calls`: each function is in `harmless` or in the policy.
4. `tables`: each table that is no CTE matches a pattern.

The database gets the model's own text, since text written anew from the tree could give other results or column
names. Only where a setting of the database would decide its meaning is a token spelt out.
"""

from dataclasses import dataclass
from typing import Any

from mcp_secure_params.core.notation.node import Node
from mcp_secure_params.core.notation.shapes import WORDS, Shape, choice, list_of, record
from mcp_secure_params.core.protocol import Json
from mcp_secure_params.policy.rules.rule import Call, Rule, text_of
from mcp_secure_params.policy.rules.sql.dialects import DIALECTS
from mcp_secure_params.policy.rules.sql.patterns import TABLE_PATTERN, AllowedTables
from mcp_secure_params.policy.templates import Template, Values, names_in

# With the limits on tokens and nodes, it keeps the time for one statement near a tenth of a second.
MAX_SQL = 20_000


@dataclass(frozen=True)
class Sql(Rule):
    """One statement in `dialect`, of a kind in `statements`, on `tables`. It may also call `functions`."""

    dialect: str
    tables: tuple[Template, ...]
    statements: tuple[str, ...] = ("select",)
    functions: tuple[str, ...] = ()

    @property
    def uses(self) -> frozenset[str]:
        return names_in(self.tables)

    def shown(self) -> Json:
        kinds = " or ".join(self.statements).upper()
        tables = ", ".join(dict.fromkeys(table.constant or "the caller's own" for table in self.tables))
        title = DIALECTS[self.dialect].title
        return {"description": f"Must be one {title} {kinds} statement, on these tables only: {tables}."}

    async def check(self, value: Any, call: Call) -> str:
        return self.admitted(text_of(value, MAX_SQL), call.values)

    def admitted(self, text: str, values: Values) -> str:
        """The text to send. Raises OutOfBounds."""
        # These import sqlglot.
        from mcp_secure_params.policy.rules.sql.calls import check_calls
        from mcp_secure_params.policy.rules.sql.clauses import check_clauses
        from mcp_secure_params.policy.rules.sql.statement import Statement
        from mcp_secure_params.policy.rules.sql.tables import check_tables

        dialect = DIALECTS[self.dialect]
        statement = Statement(text, dialect)
        check_clauses(statement, self.statements)
        check_calls(statement, self.functions)
        return statement.text_with(check_tables(statement, AllowedTables(self.tables, values, dialect)))


def _sql(given: Json, node: Node) -> Sql:
    for key in ("tables", "statements"):
        if given.get(key) == ():
            raise node.error(f"the list {key!r} cannot be empty")
    # This loads the parser, so that the first call need not.
    Sql(given["dialect"], ()).admitted("select 1", {})
    return Sql(**given)


_FIELDS: dict[str, Shape[Any]] = {
    "dialect": choice(*DIALECTS).about("The database that runs the statement."),
    "tables": list_of(TABLE_PATTERN).about("The tables and views that it may name, as `table` or `schema.table`."),
    "statements": list_of(choice("select", "insert", "update", "delete")).about("Its kinds. The default is select."),
    "functions": WORDS.about("The functions and types that it may use besides the harmless built-in ones."),
}
SQL = record(_FIELDS, required=("dialect", "tables")).then(_sql).about("One SQL statement, on these tables only.")
