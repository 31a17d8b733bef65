"""The first step of a call: `admit`, with the collisions that it cannot see, and a note of what the model tried."""

from mcp_secure_params.core.admission import Admitted, admit, collision, collisions
from mcp_secure_params.core.errors import Refusal
from mcp_secure_params.core.names import quote
from mcp_secure_params.core.protocol import Json
from mcp_secure_params.policy.context import Context
from mcp_secure_params.policy.engine import Engine
from mcp_secure_params.policy.operation import Operation


def admitted_call(operation: Operation, params: Json, engine: Engine, context: Context) -> Admitted:
    """The call's arguments without any secure parameter, and the host's values. Raises a refusal."""
    tool, arguments = operation.tool, params.get("arguments") or {}
    on_collision = engine.policy.on_collision or "reject"
    if context.bindings and not tool.public_names.issuperset(arguments):
        tool = tool.guarding(set(context.bindings.names).difference(engine.policy.values))
    headers = context.headers if context.modern else None
    try:
        admitted = admit(
            tool, params, capable=context.capable, on_collision=on_collision, headers=headers, limits=engine.limits
        )
    except Refusal:
        context.notes.overridden = tuple(sorted(set(collisions(tool, arguments).values())))
        raise
    if operation.nested_pins:
        admitted.arguments, nested = _without_nested_pins(operation, admitted.arguments)
        admitted.discarded += nested
        if nested and on_collision == "reject":
            context.notes.overridden = nested
            raise collision(nested[0])
    if admitted.discarded:
        context.notes.overridden = admitted.discarded
        engine.warn(f"discarded the model's {', '.join(admitted.discarded)} in a call to {quote(tool.name)}")
    return admitted


def _without_nested_pins(operation: Operation, arguments: Json) -> tuple[Json, tuple[str, ...]]:
    """A copy of `arguments` without any spelling of a nested pin, and the names of the pins that it had."""
    arguments, found = dict(arguments), set()
    for name, path in operation.nested_pins.items():
        for holder in path.holders(arguments, required=False):
            for key in path.spellings_in(holder, path.key):
                del holder[key]
                found.add(name)
    return arguments, tuple(sorted(found))
