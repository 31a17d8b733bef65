"""One entry of `mcpServers`, in our spelling or in that of a host."""

from collections.abc import Iterator
from typing import Any

from mcp_secure_params.config.apps import APP, read_app
from mcp_secure_params.config.rules import RULE_FIELDS, rules
from mcp_secure_params.config.settings import SIDE_DOORS, Rules, ServerSettings
from mcp_secure_params.config.targets import IGNORED_KEYS, TARGET_FIELDS, read_target
from mcp_secure_params.core.notation.node import Node
from mcp_secure_params.core.notation.shapes import (
    FLAGS,
    WORDS,
    Shape,
    choice,
    list_of,
    mapping_of,
    record,
)
from mcp_secure_params.core.notation.variables import variables_in

_HIDE_KEYS = ("hide", "disabledTools", "excludeTools")
_NO_ALLOW_LIST = "a list of allowed tools is not supported; name the others under hide"
_REFUSED = {"includeTools": _NO_ALLOW_LIST}


def _tools(node: Node) -> dict[str, Rules]:
    if isinstance(node.value, list):
        if [item.value for item in node.value] != ["*"]:  # Copilot's way to say "every tool"
            raise node.error(_NO_ALLOW_LIST)
        return {}
    return _TOOLS.read(node)


_TOOLS = mapping_of(record(RULE_FIELDS).then(rules))
_FIELDS: dict[str, Shape[Any]] = {
    **TARGET_FIELDS,
    "app": APP,
    **RULE_FIELDS,
    "tools": Shape({"anyOf": [_TOOLS.schema, {"const": ["*"]}]}, _tools).about("Rules for single tools, by name."),
    **dict.fromkeys(_HIDE_KEYS, WORDS.about("Tools that are neither listed nor callable.")),
    "allow": list_of(choice(*SIDE_DOORS, "all")).about("Features to open, although no rule covers them."),
    "on_collision": choice("reject", "discard").about("What to do when the model sets a secure parameter."),
}
SERVER = record(_FIELDS, ignored=IGNORED_KEYS, refused=_REFUSED).named("server")


def secret_variables(server: Node) -> Iterator[str]:
    """The variables of a server's headers and secret bindings. It need not be valid, since it may not be wanted."""
    yield from variables_in(headers) if (headers := server.members.get("headers")) else ()
    tools = server.members["tools"].members.values() if "tools" in server.members else ()
    for bind in (each.members["bind"] for each in (server, *tools) if "bind" in each.members):
        for source in bind.members.values():
            variable, secret = source.members.get("env"), source.members.get("secret")
            if FLAGS.get(str(secret.value).lower(), True) if secret else variable:
                yield from [str(variable.value)] if variable else variables_in(source)


def read_server(name: str, node: Node, withheld: frozenset[str]) -> ServerSettings:
    given = SERVER.read(node)
    return ServerSettings(
        name,
        read_app(given, node) if "app" in given else read_target(given, node, withheld),
        rules(given, node),
        given.get("tools", {}),
        hide=frozenset(tool for key in _HIDE_KEYS for tool in given.get(key, ())),
        allow=frozenset(given.get("allow", ())),
        on_collision=given.get("on_collision", "reject"),
    )
