import pytest

from mcp_secure_params.core.errors import SchemaError
from mcp_secure_params.core.listings import RuledNames, parameter_names
from mcp_secure_params.core.suggestions import suggestion
from mcp_secure_params.core.tool import compile_tool


def test_the_names_of_a_tool_are_told_though_a_schema_is_faulty():
    faulty = {"properties": {"query": {}}, "$ref": "#/nowhere"}
    assert parameter_names({"inputSchema": faulty, "secureInputSchema": {"required": ["org"]}}) == {"query", "org"}
    assert parameter_names({"inputSchema": []}) == set()


def test_a_tool_may_lose_a_parameter_only_once_no_rule_names_it():
    had = RuledNames()
    had.check_and_note("log", frozenset({"repo"}), ["repo"])
    for _ in range(2):
        with pytest.raises(SchemaError, match="no longer has the ruled parameter 'repo'"):
            had.check_and_note("log", frozenset(), ["repo"])
    had.check_and_note("log", frozenset(), ["branch"])


def test_a_ruled_name_is_guarded_on_a_tool_that_lacks_it():
    tool = compile_tool({"name": "log", "inputSchema": {"properties": {"repo": {}}}}, expose=["repo"])
    assert tool.guarding(["tenant_id"]).guarded == {"repo": "repo", "tenantid": "tenant_id"}


@pytest.mark.parametrize(
    ("name", "ending"),
    [("tenant_", "mean 'Tenant' or 'tenant'?"), ("REGOIN", "mean 'region'?"), ("x", "'Tenant', 'region', 'tenant'")],
)
def test_a_wrong_name_is_answered_with_the_near_ones_or_else_with_all(name, ending):
    assert suggestion(name, {"tenant", "Tenant", "region"}).endswith(ending)
