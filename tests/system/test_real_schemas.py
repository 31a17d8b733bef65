"""Each parameter of each tool that real servers list can be ruled."""

import pytest
from jsonschema import Draft202012Validator
from jsonschema.validators import validator_for

from mcp_secure_params.core.tool import compile_tool
from tests.support.node import node_program
from tests.support.processes import program
from tests.support.wire import LEGACY, connect

pytestmark = pytest.mark.system


@pytest.fixture(scope="module", params=["github", "filesystem", "git"])
def tools(request, tmp_path_factory):
    """They are only listed, never called."""
    name = f"mcp-server-{request.param}"
    command = [program(name)] if request.param == "git" else [*node_program(name), str(tmp_path_factory.mktemp("root"))]
    with connect(command, LEGACY) as wire:
        listed = list(wire.tools().values())
    assert len(listed) >= 12
    return listed


@pytest.mark.parametrize("rule", ["bind", "expose"])
def test_ruling_any_parameter_gives_two_valid_schemas_and_leaves_the_model_no_trace(tools, rule):
    ruled = 0
    for listed in tools:
        original = listed["inputSchema"]
        for name, definition in original.get("properties", {}).items():
            tool = compile_tool(listed, **{rule: [name]})
            public, moved = tool.definition["inputSchema"], (tool.bound if rule == "bind" else tool.secure).schema
            validator_for(public, Draft202012Validator).check_schema(public)
            Draft202012Validator.check_schema(moved)
            assert moved["type"] == "object" and moved["properties"] == {name: definition}
            assert moved["required"] == [name] or rule == "bind"
            assert ("secureInputSchema" in tool.listing(capable=True)) == (rule == "expose")

            # The other parameters stay as they were, and may use the same word. Nothing else may.
            rest = dict(public)
            assert rest.pop("properties", {}) == {key: it for key, it in original["properties"].items() if key != name}
            assert rest.pop("required", []) == [key for key in original.get("required", []) if key != name]
            assert name not in rest.values() and rest.keys() <= {"$schema", "type", "additionalProperties", "title"}
            ruled += 1
    assert ruled > len(tools)
