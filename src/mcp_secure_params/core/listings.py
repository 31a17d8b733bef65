"""What holds of a listed tool beyond one compiled definition: the names of a faulty one, and those it had before."""

from collections.abc import Collection, Iterable
from contextlib import suppress

from mcp_secure_params.core.errors import SchemaError
from mcp_secure_params.core.names import quote
from mcp_secure_params.core.protocol import SECURE_SCHEMA, Json, object_at
from mcp_secure_params.core.schema import Secrets, declared_names
from mcp_secure_params.core.schema.document import members


def parameter_names(listed: Json) -> frozenset[str]:
    """The names in both of a tool's schemas, as far as they can be told."""
    names: frozenset[str] = frozenset()
    for schema in (listed.get("inputSchema"), listed.get(SECURE_SCHEMA)):
        if isinstance(schema, dict):
            try:
                names |= declared_names(schema)
            except SchemaError:
                names |= frozenset(members(schema, "properties"))
    return names


def secret_names(tools: Iterable[Json], names: Collection[str]) -> set[str]:
    """Those of `names` that are marked as secret in each tool that has them."""
    marks: dict[str, bool] = {}
    for listed in tools if names else ():
        for schema in (object_at(listed, "inputSchema"), object_at(listed, SECURE_SCHEMA)):
            for name in members(schema, "properties").keys() & names:
                with suppress(SchemaError):
                    marks[name] = marks.get(name, True) and name in Secrets(schema).names
    return {name for name, marked in marks.items() if marked}


class RuledNames(dict[str, frozenset[str]]):
    """The ruled parameters that each tool has had. One that is gone may have been renamed, and be the model's now."""

    def check_and_note(self, tool: str, names: frozenset[str], rules: Collection[str]) -> None:
        """Note that `tool` has `names`. Raises SchemaError if it has lost one that is still among `rules`."""
        if lost := self.get(tool, frozenset()).intersection(rules) - names:
            raise SchemaError(f"it no longer has the ruled parameter {quote(min(lost))}")
        if names:
            self[tool] = names
