"""A server's own tools as the policy's operations."""

from dataclasses import replace
from typing import NoReturn

from mcp.server.mcpserver.exceptions import InvalidSignature

from mcp_secure_params.core.errors import SchemaError
from mcp_secure_params.core.protocol import SECURE_SCHEMA, Json
from mcp_secure_params.policy.operation import Operation
from mcp_secure_params.policy.policy import Rules
from mcp_secure_params.server.function import SecureFunction


class FunctionOperation(Operation):
    """A tool under no rule but its own secure parameters. `function` is None for an ordinary tool."""

    def __init__(
        self,
        name: str,
        function: SecureFunction | None = None,
        input_schema: Json | None = None,
        output_schema: Json | None = None,
    ) -> None:
        """Raises InvalidSignature. An ordinary tool needs no schemas, since its framework checks its arguments."""
        listed = {"name": name, "inputSchema": input_schema or {}, "outputSchema": output_schema}
        try:
            super().__init__({**listed, SECURE_SCHEMA: function and function.schema}, Rules(), {}, _no_lookup)
        except SchemaError as error:
            raise InvalidSignature(f"The tool {name!r} cannot be offered safely: {error}") from None
        self.tool = replace(self.tool, upstream_mirrors=())  # the call goes no further, so it needs no headers made
        self.function = function


def _no_lookup(name: str) -> NoReturn:
    raise SchemaError("only a rule can look something up")
