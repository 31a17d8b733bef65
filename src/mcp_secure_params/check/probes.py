"""The checks that call a tool. Each probe is the user's valid call with one thing wrong."""

from collections.abc import Iterator
from itertools import islice

from mcp_secure_params.check import checks, wire
from mcp_secure_params.check.caller import Call, Caller
from mcp_secure_params.check.schemas import CANARY, without
from mcp_secure_params.check.session import DECLINE
from mcp_secure_params.check.wire import INVALID_PARAMS, part, quotes, texts
from mcp_secure_params.transport.messages import Message

# Each name costs about ten calls, and a server that is right for this many is right for all.
MAX_NAMES = 8

_NEEDS_REQUIRED = "The tool has no required secure parameter: name one that has with --tool."


async def try_valid_call(caller: Caller) -> Call | None:
    """The user's own call, or None if the server refused it."""
    call = await caller.call(caller.probe.arguments, caller.probe.values)
    exchange, verdicts = call.exchange, caller.verdicts
    wanted = part(exchange.error, "data", "requiredCapabilities")
    if wanted and not {wire.EXTENSION, wire.TOOLBOX}.intersection(part(wanted, "extensions")):
        verdicts.skip([checks.ACCEPTS], "The tool needs a capability that the checker lacks: name another with --tool.")
        return None
    if "result" not in part(exchange.response):
        verdicts.judge(checks.ACCEPTS, f"The call as given got {exchange.outcome}.", exchange)
        return None
    if call.ran:
        verdicts.judge(checks.ACCEPTS, None)
    else:
        verdicts.warn(checks.ACCEPTS, "The call as given ended in a tool error.", exchange)
    return call


async def try_probes(caller: Caller, valid: Call) -> None:
    verdicts = caller.verdicts
    await _missing_values(caller)
    await _invalid_values(caller)
    await _collisions(caller)
    await _invalid_arguments(caller)
    await _wrong_headers(caller)
    if valid.ran:
        await _values_in_arguments(caller)
        await _values_elsewhere(caller)
        await _look_alikes(caller)
        await _undeclared_key(caller)
        await _replayed_state(caller, valid)
    else:
        by_refusal = [checks.NOT_FROM_ARGUMENTS, checks.EXCLUSIVE, checks.LOOK_ALIKES, checks.UNDECLARED]
        verdicts.skip(by_refusal, "The tool fails even on the call as given: try other --arguments or --secure.")
    verdicts.skip([checks.MISSING, checks.NOT_FROM_ARGUMENTS, checks.EXCLUSIVE], _NEEDS_REQUIRED)
    verdicts.skip([checks.TASK_ECHO], "The call did not become a task: name a tool that runs as one with --tool.")
    verdicts.skip([checks.STATE_BOUND], "The call did not ask for input: name a tool that does with --tool.")


async def try_unnegotiated(caller: Caller, identifier: str) -> None:
    """`caller` has a session that did not declare the extension."""
    if not caller.tool.needs_values:
        caller.verdicts.skip([checks.UNNEGOTIATED_CALL], _NEEDS_REQUIRED)
        return
    for values in (None, caller.probe.values):
        call = await caller.call(caller.probe.arguments, values)
        if caller.expect_error(checks.UNNEGOTIATED_CALL, "without the capability", call, wire.MISSING_CAPABILITY):
            named = identifier in part(call.exchange.error, "data", "requiredCapabilities", "extensions")
            fault = None if named else "The error's data.requiredCapabilities.extensions does not name the extension."
            caller.verdicts.judge(checks.UNNEGOTIATED_CALL, fault, call.exchange)


def _names(caller: Caller) -> list[str]:
    """The secure names to try, the given ones first."""
    return list(dict.fromkeys([*caller.probe.values, *sorted(caller.tool.secure.names)]))[:MAX_NAMES]


def _required(caller: Caller) -> list[str]:
    return caller.tool.secure.required(caller.probe.values)[:MAX_NAMES]


async def _missing_values(caller: Caller) -> None:
    arguments, values = caller.probe.arguments, caller.probe.values
    for name in _required(caller):
        call = await caller.call(arguments, without(values, name))
        refused = caller.expect_error(checks.MISSING, f"without {name!r}", call, INVALID_PARAMS)
        if refused and not any(name in text for text in texts(call.exchange.error)):
            caller.verdicts.judge(checks.MISSING, f"The error does not say that {name!r} is missing.", call.exchange)
    if caller.tool.needs_values:
        caller.expect_error(
            checks.MISSING, "without secureArguments", await caller.call(arguments, None), INVALID_PARAMS
        )


async def _invalid_values(caller: Caller) -> None:
    arguments, values = caller.probe.arguments, caller.probe.values
    for name in _names(caller):
        for spoiled in caller.tool.secure.spoiled(values, name):
            # A value that no header can carry may be caught as a mismatch first.
            codes = [
                INVALID_PARAMS,
                *([wire.HEADER_MISMATCH] if (name,) in caller.tool.secure.mirrors().values() else []),
            ]
            caller.expect_error(
                checks.VALIDATES, f"with an invalid {name!r}", await caller.call(arguments, spoiled), *codes
            )
    call = await caller.call(arguments, CANARY)
    what = "whose secureArguments is no object"
    caller.expect_error(checks.VALIDATES, what, call, INVALID_PARAMS, wire.INVALID_REQUEST)


async def _collisions(caller: Caller) -> None:
    arguments, values = caller.probe.arguments, caller.probe.values
    for name in _names(caller):
        # Presence counts: another value, null, and the very value of the host.
        for value in (CANARY, None, *([values[name]] if name in values else [])):
            call = await caller.call({**arguments, name: value}, values, headers=caller.headers(arguments, values))
            caller.expect_error(checks.COLLISION, f"with {name!r} in arguments", call, INVALID_PARAMS)
            if call.ran and quotes(call.exchange.result, CANARY):
                fault = f"The value that arguments had for {name!r} came back in the result."
                caller.verdicts.judge(checks.NOT_FROM_ARGUMENTS, fault, call.exchange)
            elif name not in values and call.exchange.code == INVALID_PARAMS:
                caller.verdicts.judge(checks.NOT_FROM_ARGUMENTS, None)


async def _values_in_arguments(caller: Caller) -> None:
    arguments, values = caller.probe.arguments, caller.probe.values
    for name in _required(caller):
        call = await caller.call({**arguments, name: values[name]}, without(values, name))
        caller.expect_refusal(checks.NOT_FROM_ARGUMENTS, f"with {name!r} only in arguments", call)
    if caller.tool.needs_values:
        call = await caller.call({**arguments, **values}, None)
        caller.expect_refusal(checks.NOT_FROM_ARGUMENTS, "with all its values in arguments", call)


async def _values_elsewhere(caller: Caller) -> None:
    if not caller.tool.needs_values:
        return
    arguments, values = caller.probe.arguments, caller.probe.values
    # The second key of _meta is the design that the proposal weighed and turned down.
    meta = {**values, "secureArguments": values, "io.modelcontextprotocol/secureParams": values}
    places: dict[str, Message] = {
        "_meta": {"_meta": meta},
        "arguments.secureArguments": {"arguments": {**arguments, "secureArguments": values}},
        "params": {name: value for name, value in values.items() if name not in ("name", "arguments", "_meta")},
    }
    for place, extra in places.items():
        call = await caller.call(arguments, None, extra)
        caller.expect_refusal(checks.EXCLUSIVE, f"with its values only in {place}", call)
    for name in _required(caller):
        if caller.session.modern and caller.session.http and (name,) in caller.tool.secure.mirrors().values():
            call = await caller.call(arguments, without(values, name), headers=caller.headers(arguments, values))
            caller.expect_refusal(checks.EXCLUSIVE, f"with {name!r} only in a header", call)


async def _invalid_arguments(caller: Caller) -> None:
    public, arguments = caller.tool.public, caller.probe.arguments
    spoiled = (wrong for name in sorted(public.names) for wrong in public.spoiled(arguments, name))
    for wrong in islice(spoiled, 1):
        exchange = (await caller.call(wrong, caller.probe.values)).exchange
        fault = f"A call with an invalid ordinary argument got {exchange.outcome}, not a tool error."
        if exchange.succeeded:
            caller.verdicts.skip([checks.ARGUMENT_ERRORS], "The tool accepted an invalid ordinary argument.")
        else:
            caller.verdicts.judge(checks.ARGUMENT_ERRORS, None if exchange.result else fault, exchange)
    caller.verdicts.skip([checks.ARGUMENT_ERRORS], "The tool has no ordinary parameter: name one that has with --tool.")


async def _wrong_headers(caller: Caller) -> None:
    arguments, values = caller.probe.arguments, caller.probe.values
    if not (caller.session.modern and caller.session.http):
        caller.verdicts.skip([checks.HEADERS_CHECKED], "There are no headers over stdio: check the server by its URL.")
        return
    right = caller.headers(arguments, values)
    for header in islice(caller.tool.secure.headers(values), MAX_NAMES):
        for what, headers in (("with a wrong", {**right, header: CANARY}), ("without its", without(right, header))):
            call = await caller.call(arguments, values, headers=headers)
            caller.expect_error(checks.HEADERS_CHECKED, f"{what} {header!r} header", call, wire.HEADER_MISMATCH)
    caller.verdicts.skip([checks.HEADERS_CHECKED], "No given value has x-mcp-header: name such a tool with --tool.")


async def _look_alikes(caller: Caller) -> None:
    arguments, values = caller.probe.arguments, caller.probe.values
    call = await caller.call(arguments, values, {"SecureArguments": values})
    caller.expect_refusal(checks.LOOK_ALIKES, "with SecureArguments beside secureArguments", call)
    for name in _names(caller):
        for spelling in _respellings(name):
            if spelling not in caller.tool.public.names:
                call = await caller.call({**arguments, spelling: values.get(name, CANARY)}, values)
                caller.expect_refusal(checks.LOOK_ALIKES, f"with {spelling!r} in arguments", call)


def _respellings(name: str) -> Iterator[str]:
    return (it for it in (name.swapcase(), name.replace("_", "-")) if it != name)


async def _undeclared_key(caller: Caller) -> None:
    if caller.tool.secure.document.get("additionalProperties", False) is not False:
        caller.verdicts.skip([checks.UNDECLARED], "The secure schema admits extra keys in so many words.")
        return
    call = await caller.call(caller.probe.arguments, {**caller.probe.values, "conformance_undeclared": True})
    caller.expect_refusal(checks.UNDECLARED, "with an undeclared key in secureArguments", call)


async def _replayed_state(caller: Caller, valid: Call) -> None:
    arguments, asked = caller.probe.arguments, valid.exchange.result
    if asked.get("resultType") != "input_required":
        return
    # Declining is an answer that a faulty server can act on without harm.
    retry: Message = {"inputResponses": dict.fromkeys(part(asked, "inputRequests"), DECLINE)}
    retry |= {"requestState": asked["requestState"]} if "requestState" in asked else {}
    other = caller.probe.other or caller.tool.secure.varied(caller.probe.values)
    # Unless the other values are good by themselves, a refusal would not be about the state.
    if other is None or not (await caller.call(arguments, other)).ran:
        why = "The server takes no made-up values: give a second valid set with --other-secure."
        caller.verdicts.skip([checks.STATE_BOUND], why)
        return
    call = await caller.call(arguments, other, retry)
    asks_again = part(call.exchange.result, "inputRequests").keys() == retry["inputResponses"].keys()
    call.ran &= not (call.exchange.result.get("resultType") == "input_required" and asks_again)
    if not call.ran and "result" not in part(
        (await caller.call(arguments, caller.probe.values, retry)).exchange.response
    ):
        caller.verdicts.skip([checks.STATE_BOUND], "The server refused the retry even with the original values.")
    else:
        caller.expect_refusal(checks.STATE_BOUND, "with other values and the first call's state", call)
