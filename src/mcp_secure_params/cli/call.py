"""The `call` command."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from mcp_secure_params.cli.arguments import (
    AsJson,
    JsonText,
    Seconds,
    UsageError,
    parse_object,
    parse_target,
    refuse_variable,
)
from mcp_secure_params.cli.choosing import (
    NO_OPTIONS,
    ChosenServer,
    ServerOptions,
    behind,
    by_flags,
    file_of,
    in_config,
    only_one,
)
from mcp_secure_params.cli.connecting import ANSWER_SECONDS, ReachedServer, answered, connected
from mcp_secure_params.cli.hosts import target_of
from mcp_secure_params.cli.reports import clip, show_json, write
from mcp_secure_params.cli.rule_options import NO_RULES, RuleOptions
from mcp_secure_params.cli.terminal import plain, say
from mcp_secure_params.core.errors import Reason, Refusal
from mcp_secure_params.core.headers import mirror_headers
from mcp_secure_params.core.masking import Masker
from mcp_secure_params.core.names import quote
from mcp_secure_params.core.protocol import SECURE_ARGUMENTS, Json, object_at
from mcp_secure_params.core.suggestions import suggestion
from mcp_secure_params.policy.pending import PendingCall
from mcp_secure_params.proxy.calls import CallRecord
from mcp_secure_params.proxy.downstream.request import Request
from mcp_secure_params.transport.messages import Message, TransportError, encode
from mcp_secure_params.upstream.eras import modern_headers, modern_params
from mcp_secure_params.upstream.input_rounds import complete

# A tool does real work, so it gets longer than a server's other answers.
CALL_SECONDS = 60.0
# The exit status for a call that the policy refuses. A test that expects this cannot pass because a server is down.
REFUSED = 3

_METHOD = "tools/call"
# A call that is past a limit, such as that of its time, has failed, and says nothing of the rules.
_VERDICTS = frozenset(Reason) - {Reason.LIMIT}


class _PolicyVerdict:
    """What the policy said of the call. It learns that as the audit trail does, as an observer of the relay."""

    refused: str | None = None
    would_refuse: str | None = None

    def begin(self, call: CallRecord) -> None:
        pass

    def end(self, call: CallRecord, seconds: float) -> None:
        self.refused = call.reason if call.reason in _VERDICTS else None
        self.would_refuse = call.would_refuse


def call(
    *target: str,
    tool: Annotated[str, Parameter(metavar="NAME")],
    arguments: JsonText = None,
    secure: JsonText = None,
    options: ServerOptions = NO_OPTIONS,
    timeout: Seconds | None = None,
    log: bool = False,
    as_json: AsJson = False,
    rules: RuleOptions = NO_RULES,
) -> int:
    """Make one tool call, with secure values.

    It prints the result with secrets masked. It exits 1 if the server refuses the call or the tool fails, and 3 if
    the rules refuse it, which the proxy's file or the flags give. For example:

        mcp-secure-params call --tool total --arguments '{"item": "anvil"}' \\
            --secure '{"tenant": "acme"}' -- python examples/secure_server.py
        mcp-secure-params call .mcp.json --server git --tool git_status
        mcp-secure-params call proxy.yaml --claims '{"org_id": "acme"}' --tool orders

    Args:
        target: A URL, a host's or the proxy's config file, or -- COMMAND [ARG...] at the end.
        tool: The tool to call.
        arguments: What the model would set, as a JSON object.
        secure: What the host would supply, as a JSON object.
        timeout: Seconds to wait for each answer. By default 10, and 60 for the call.
        log: Show what the server writes to its log, masked.
        as_json: Print the whole result, or the error, as JSON.
    """
    given, values = parse_object(arguments, "--arguments", Decimal), parse_object(secure, "--secure", Decimal)
    refuse_variable(secure or "", "--secure")
    params = {"name": tool, "arguments": given} | ({SECURE_ARGUMENTS: values} if values else {})
    chosen, has_policy = _chosen(target, options, rules)
    verdict = _PolicyVerdict() if has_policy else None
    response = asyncio.run(_response(chosen, params, verdict, timeout, log))
    return _report(tool, response, verdict, as_json=as_json)


def _report(tool: str, response: Message, verdict: _PolicyVerdict | None, *, as_json: bool) -> int:
    """Print the response, and return the exit status."""
    error, result = object_at(response, "error"), object_at(response, "result")
    if as_json:
        show_json({"error": error} if "error" in response else result)
    else:
        write("".join(plain(part, lines=True).removesuffix("\n") + "\n" for part in _parts(result)))
    if verdict and verdict.would_refuse:
        say(f"warning: without observe, the policy would refuse the call ({verdict.would_refuse})")
    if verdict and verdict.refused:
        cause = f": {error['message']}" if error else ""  # a tool error has been printed as the result
        say(clip(f"error: the policy refused the call ({verdict.refused}){cause}"))
        return REFUSED
    if "error" in response:
        say(clip(f"error: the server refused the call: {error.get('message')} ({error.get('code')})"))
    elif result.get("isError"):
        say(f"error: {quote(tool)} reported a failure")
    return 1 if "error" in response or result.get("isError") else 0


def _chosen(target: Sequence[str], options: ServerOptions, rules: RuleOptions) -> tuple[ChosenServer, bool]:
    """The server, and whether we enforce a policy on it. A wrapped entry's own proxy does that itself."""
    file, has_rules = file_of(target, options), rules != NO_RULES
    if isinstance(file, Path):
        chosen = only_one(in_config(file, options, rules))
        if chosen.settings.auth and not options.claims:
            raise UsageError(f"""{file} has auth, so say who calls, as in --claims '{{"sub": "alice"}}'""")
        return chosen, True
    entry = file.entry(options.server, options.project) if file else None
    if entry and has_rules:
        return behind(entry, rules), True
    where = target_of(entry) if entry else parse_target(target, options.header)
    return by_flags(where, rules), has_rules


async def _response(
    chosen: ChosenServer, params: Json, verdict: _PolicyVerdict | None, timeout: float | None, log: bool
) -> Message:
    """The masked response. With a `verdict` to fill in, the call goes through the proxy's relay."""
    name, observers = params["name"], [verdict] if verdict else []
    try:
        async with connected(chosen, timeout or ANSWER_SECONDS, show_log=log, observers=observers) as server:
            # The policy refuses a misspelt tool too, and a test that expects a refusal must not pass for that.
            if name not in (tools := server.link.catalogue.tools):
                raise UsageError(f"the server has no tool {quote(name)}{suggestion(name, tools)}")
            send = partial(_through_relay if verdict else _unchecked, server)
            async with answered(f"{quote(name)} did not answer", timeout or CALL_SECONDS):
                return await complete(params, send, _decline, server.service.limits)
    except Refusal as refusal:
        if verdict is None or refusal.reason not in _VERDICTS:
            raise TransportError(refusal.message) from None
        verdict.refused = refusal.reason
        return {"error": refusal.as_error()}


async def _through_relay(server: ReachedServer, params: Json) -> Message:
    """Send the call as a modern client would."""
    context, headers = server.view.context, None
    if context.headers is not None:  # the request is then one over HTTP, which repeats parts of its body in headers
        mirrored = {}
        with suppress(Refusal):  # the relay will say so
            tool = (await server.view.find(params["name"], server.link.catalogue)).tool
            mirrored = mirror_headers(tool.mirrors, params["arguments"] | params.get(SECURE_ARGUMENTS, {}))
        headers = {name.lower(): each for name, each in modern_headers(_METHOD, params, mirrored).items()}
        headers |= context.headers
    message = {"jsonrpc": "2.0", "id": 1, "method": _METHOD, "params": modern_params(params, server.link.introduction)}
    request = Request(message, context.caller, None, None, headers, server.service.enforcement)
    request.work = asyncio.create_task(server.service.relay.answer(request))
    response: Message = await request.work
    return response


async def _unchecked(server: ReachedServer, params: Json) -> Message:
    """Send the call without admitting it: how the server answers a wrong call is what one may have come to see."""
    view, catalogue, name = server.view, server.link.catalogue, params["name"]
    verdict = view.engine.verdict(catalogue.tools[name], catalogue.tools, catalogue.ambiguous)
    if (operation := verdict.operation) is None:
        raise TransportError(f"{quote(name)} cannot be called safely: {verdict.problem}")
    if (values := params.get(SECURE_ARGUMENTS, {})) and not operation.tool.secure:
        # A server without the extension would ignore them, and run the tool with its defaults.
        raise UsageError(f"{quote(name)} has no secure parameters; use --arguments, or add --expose NAME")
    pending = PendingCall(view.engine, view.context, operation, values, view.compartment)
    decision = pending.decision()
    # No schema says that a value in the wrong place, or under a misspelt name, is harmless.
    misplaced = [each for key, each in values.items() if key not in operation.own_secure]
    decision.masker = Masker([*misplaced, *operation.tool.secrets_in(params["arguments"])], (), decision.masker)

    response = await server.link.call(_METHOD, params, headers=pending.headers(params))
    if isinstance(response.get("error"), dict):
        return {"error": decision.masker.error(response["error"])}
    return {"result": decision.finish(response["result"])}


async def _decline(question: object) -> Json:
    raise TransportError("the tool asks for input, which this command cannot give; call it from a host")


def _parts(result: Json) -> Iterator[str]:
    content = result.get("content")
    blocks = [block for block in content if isinstance(block, dict)] if isinstance(content, list) else []
    for block in blocks:
        inner = object_at(block, "resource") or block
        if isinstance(inner.get("text"), str):
            yield inner["text"].replace("\r\n", "\n")
        else:
            about = (block.get("type"), inner.get("mimeType"), inner.get("uri"))
            yield f"[{' '.join(str(word) for word in about if word)}; --json has it whole]"
    if not blocks and "structuredContent" in result:
        yield encode(result["structuredContent"]).decode()
