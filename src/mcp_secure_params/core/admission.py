"""The checks that a `tools/call` passes before any tool sees it, in the order in which they apply."""

from collections.abc import Mapping
from itertools import islice
from typing import Any, Literal

import msgspec

from mcp_secure_params.core.errors import Reason, Refusal
from mcp_secure_params.core.headers import check_headers
from mcp_secure_params.core.limits import DEFAULT_LIMITS, Limits
from mcp_secure_params.core.masking import MARKER, holds_marker
from mcp_secure_params.core.names import ProtocolKeys, fold, quote
from mcp_secure_params.core.protocol import EXTENSION, SECURE_ARGUMENTS, Json
from mcp_secure_params.core.records import Record
from mcp_secure_params.core.spellings import texts_in
from mcp_secure_params.core.tool import SecureTool

OnCollision = Literal["reject", "discard"]

# Each string or number in them is searched for in replies, in a dozen spellings.
MAX_SECURE_VALUES = 10_000

_CALL_KEYS = ProtocolKeys(["name", "arguments", SECURE_ARGUMENTS, "_meta", "inputResponses", "requestState", "task"])


class Admitted(Record):
    """A call that passed. `discarded` names the secure parameters that the model tried to set."""

    arguments: Json
    values: Json
    discarded: tuple[str, ...] = ()


def tool_name(params: Mapping[str, Any]) -> str:
    """Check the envelope of a `tools/call`, and return the name of its tool."""
    _CALL_KEYS.check(params)
    name, arguments = params.get("name"), params.get("arguments")
    if not isinstance(name, str):
        raise Refusal(Reason.MALFORMED, "The tool's name must be a string")
    if arguments is not None and not isinstance(arguments, dict):
        raise Refusal(Reason.MALFORMED, "arguments must be an object")
    return name


def admit(
    tool: SecureTool,
    params: Mapping[str, Any],
    *,
    capable: bool = True,
    on_collision: OnCollision = "reject",
    headers: Mapping[str, str] | None = None,
    limits: Limits = DEFAULT_LIMITS,
) -> Admitted:
    """Judge `params`, which passed `tool_name`, and change nothing in them. Raises a refusal.

    `capable` is whether the client declared the extension. `headers` are those of a modern HTTP request.
    """
    arguments, values = params.get("arguments") or {}, params.get(SECURE_ARGUMENTS)
    if not capable and tool.secure and (tool.secure.required or values):
        required: Json = {"requiredCapabilities": {"extensions": {EXTENSION: {}}}}
        raise Refusal(Reason.MISSING_CAPABILITY, f"Missing required client capability: {EXTENSION}", required)

    kept, discarded = _without_collisions(tool, arguments, on_collision)
    values = {} if values is None else values
    _check_shape(tool, values, limits)
    if tool.secure:
        tool.secure.check(values)
    if tool.mirrors and headers is not None:
        check_headers(tool.mirrors, {**kept, **values}, headers)
    return Admitted(kept, values, discarded)


def check_arguments(tool: SecureTool, arguments: Json) -> None:
    """The last checks, of faults that the model can correct. Raises a refusal."""
    if arguments and holds_marker(arguments):
        raise Refusal(
            Reason.MASKED_VALUE,
            f"The arguments hold {MARKER}, which stands where a secret was removed from a result. Using it could "
            "overwrite the real value. Leave that part out, or change only the parts around it",
        )
    # Where rules changed a tool, its server might read an unlisted argument as a ruled one.
    if tool.admits_extra is None or tool.public_names.issuperset(arguments):
        return
    for key in arguments:
        if key not in tool.public_names and not tool.admits_extra(key):
            raise Refusal(Reason.UNKNOWN_ARGUMENT, f"The tool {quote(tool.name)} has no argument {quote(key)}")


def collisions(tool: SecureTool, arguments: Json) -> dict[str, str]:
    """The keys of `arguments` that spell a secure parameter, each with that parameter's name."""
    # Presence counts, even with null or the right value (SEP-3221, section 5).
    return {key: name for key in arguments if (name := tool.guarded.get(fold(key))) is not None}


def collision(key: str) -> Refusal:
    return Refusal(Reason.COLLISION, f"The argument {quote(key)} is set by the application, and cannot be in arguments")


def _without_collisions(tool: SecureTool, arguments: Json, on_collision: OnCollision) -> tuple[Json, tuple[str, ...]]:
    if not tool.guarded or tool.public_names.issuperset(arguments):
        return arguments, ()
    colliding = collisions(tool, arguments)
    if colliding and on_collision != "discard":
        raise collision(next(iter(colliding)))
    kept = {key: value for key, value in arguments.items() if key not in colliding}
    return kept, tuple(sorted(set(colliding.values())))


def _check_shape(tool: SecureTool, values: Any, limits: Limits) -> None:
    if not isinstance(values, dict):
        raise Refusal(Reason.MALFORMED, f"{SECURE_ARGUMENTS} must be an object")
    if not values:
        return
    declared = tool.secure.names if tool.secure else frozenset()
    if not declared.issuperset(values):
        # The key goes unquoted: a host that swaps a name and its value would see the value in an error.
        takes = ", ".join(map(quote, sorted(declared))) or "none"
        message = f"{SECURE_ARGUMENTS} has a key that {quote(tool.name)} does not declare; it takes {takes}"
        raise Refusal(Reason.UNDECLARED_VALUE, message)
    check_size(values, limits)


def check_size(values: Json, limits: Limits) -> None:
    """Refuse a host's `values` unless they are JSON within the limits."""
    try:
        size = len(msgspec.json.encode(values))
    except (TypeError, ValueError, RecursionError):
        size = None  # raised below, so that the refusal has no context that quotes the value
    if size is None:
        raise Refusal(Reason.INVALID_VALUE, f"{SECURE_ARGUMENTS} holds a value that is not JSON, or not valid Unicode")
    if size > limits.secure_arguments_bytes:
        raise Refusal(Reason.LIMIT, f"{SECURE_ARGUMENTS} is past the limit of {limits.secure_arguments_bytes} bytes")
    if size > MAX_SECURE_VALUES and any(islice(texts_in(values), MAX_SECURE_VALUES, None)):
        raise Refusal(Reason.LIMIT, f"{SECURE_ARGUMENTS} is past the limit of {MAX_SECURE_VALUES} strings and numbers")
