"""`prompts`: a prompt is compiled and admitted as a tool is, whose parameters are all text."""

from typing import Any

from mcp_secure_params.core.errors import SchemaError
from mcp_secure_params.core.names import quote
from mcp_secure_params.core.protocol import SECURE_SCHEMA, Json
from mcp_secure_params.policy.engine import Engine
from mcp_secure_params.policy.operation import Operation
from mcp_secure_params.policy.policy import Rules, matches


def as_tool(prompt: Json) -> Json:
    """The definition of a tool with the parameters of `prompt`."""
    arguments = _arguments(prompt)
    properties = {
        name: {"type": "string", "description": str(each.get("description") or "")} for name, each in arguments.items()
    }
    required = [name for name, each in arguments.items() if each.get("required")]
    return {"name": prompt["name"], "inputSchema": {"type": "object", "properties": properties, "required": required}}


def compile_prompt(engine: Engine, prompt: Json, tools: dict[str, Json]) -> Operation | None:
    """`prompt` under the server-wide pins and confinements, or None if it is not offered."""
    general = engine.policy.rules
    if not matches(prompt["name"], engine.policy.prompts):
        return None
    try:
        operation = engine.compile(as_tool(prompt), Rules(general.pins, general.confine), tools)
    except SchemaError as error:
        engine.warn(f"hiding the prompt {quote(prompt['name'])}: {error}")
        return None
    return None if operation.impossible and not engine.policy.observe else operation


def shown(prompt: Json, operation: Operation, capable: bool) -> Json | None:
    """`prompt` without its secure arguments, or None if the client could not supply those."""
    if (tool := operation.tool.listing(capable)) is None:
        return None
    properties, required = tool["inputSchema"].get("properties", {}), tool["inputSchema"].get("required", ())
    arguments = []
    for name, argument in _arguments(prompt).items():
        if name in properties:
            described = {"description": text} if (text := properties[name].get("description")) else {}
            arguments.append({**argument, **described, "required": name in required})
    return {**prompt, "arguments": arguments} | ({SECURE_SCHEMA: tool[SECURE_SCHEMA]} if SECURE_SCHEMA in tool else {})


def named(items: Any) -> dict[str, Json]:
    """The objects in a list that have a name, by that name."""
    objects = [each for each in items if isinstance(each, dict)] if isinstance(items, list) else []
    return {each["name"]: each for each in objects if isinstance(each.get("name"), str)}


def _arguments(prompt: Json) -> dict[str, Json]:
    return named(prompt.get("arguments"))
