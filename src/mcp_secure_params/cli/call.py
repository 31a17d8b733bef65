"""The `call` command."""

import asyncio
from collections.abc import Iterator
from decimal import Decimal
from functools import partial
from typing import Annotated

from cyclopts import Parameter

from mcp_secure_params.cli.arguments import (
    AsJson,
    Directory,
    Headers,
    JsonText,
    Name,
    Seconds,
    UsageError,
    parse_object,
    parse_target,
    refuse_variable,
)
from mcp_secure_params.cli.connecting import ANSWER_SECONDS, answered, connected
from mcp_secure_params.cli.credentials import masker_for
from mcp_secure_params.cli.hosts import file_named_by, target_of
from mcp_secure_params.cli.reports import clip, show_json, write
from mcp_secure_params.cli.terminal import plain, say
from mcp_secure_params.core.errors import SchemaError
from mcp_secure_params.core.headers import mirror_headers
from mcp_secure_params.core.limits import DEFAULT_LIMITS
from mcp_secure_params.core.masking import Masker
from mcp_secure_params.core.names import quote
from mcp_secure_params.core.protocol import SECURE_ARGUMENTS, Json, object_at
from mcp_secure_params.core.suggestions import suggestion
from mcp_secure_params.core.tool import SecureTool, compile_tool
from mcp_secure_params.transport.messages import TransportError, encode
from mcp_secure_params.transport.targets import Target
from mcp_secure_params.upstream.input_rounds import complete
from mcp_secure_params.upstream.link import Link

# A tool does real work, so it gets longer than a server's other answers.
CALL_SECONDS = 60.0


def call(
    *target: str,
    tool: Annotated[str, Parameter(metavar="NAME")],
    arguments: JsonText = None,
    secure: JsonText = None,
    header: Headers = (),
    server: Name = None,
    project: Directory = None,
    timeout: Seconds | None = None,
    log: bool = False,
    as_json: AsJson = False,
) -> int:
    """Make one tool call, with secure values.

    It prints the result with secrets masked, and exits 1 if the server refuses the call or the tool fails. For example:

        mcp-secure-params call --tool total --arguments '{"item": "anvil"}' \\
            --secure '{"tenant": "acme"}' -- python examples/secure_server.py
        mcp-secure-params call .mcp.json --server git --tool git_status

    Args:
        target: A URL, a host's config file, or -- COMMAND [ARG...] at the end.
        tool: The tool to call.
        arguments: What the model would set, as a JSON object.
        secure: What the host would supply, as a JSON object.
        header: Send this header to a server at a URL. May be repeated.
        server: The entry of the config file, if it has several.
        project: The entry's project in ~/.claude.json, or "none".
        timeout: Seconds to wait for each answer. By default 10, and 60 for the call.
        log: Show what the server writes to its log, masked.
        as_json: Print the whole result, or the error, as JSON.
    """
    given, values = parse_object(arguments, "--arguments", Decimal), parse_object(secure, "--secure", Decimal)
    refuse_variable(secure or "", "--secure")
    file = file_named_by(target, header, server, project)
    where = target_of(file.entry(server, project)) if file else parse_target(target, header)
    response = asyncio.run(_call(where, tool, given, values, timeout, log))
    error, result = object_at(response, "error"), object_at(response, "result")
    if as_json:
        show_json(result if "result" in response else response)
    else:
        write("".join(plain(part, lines=True).removesuffix("\n") + "\n" for part in _parts(result)))
    if "error" in response:
        say(clip(f"error: the server refused the call: {error.get('message')} ({error.get('code')})"))
    elif result.get("isError"):
        say(f"error: {quote(tool)} reported a failure")
    return 1 if "error" in response or result.get("isError") else 0


async def _call(target: Target, name: str, arguments: Json, values: Json, timeout: float | None, log: bool) -> Json:
    """The masked `result` or `error`, under that key."""
    masker = Masker((), values.values(), masker_for(target))
    async with connected(target, timeout or ANSWER_SECONDS, masker, show_log=log) as link:
        tool = _tool(link, name, values)
        # Nothing is validated here: how the server answers a wrong call is what one may have come to see.
        params = {"name": name, "arguments": arguments} | ({SECURE_ARGUMENTS: values} if values else {})
        async with answered(f"{quote(name)} did not answer", timeout or CALL_SECONDS):
            send = partial(link.call, "tools/call", headers=mirror_headers(tool.mirrors, arguments | values))
            response = await complete(params, send, _decline, DEFAULT_LIMITS)
    # No schema says that a value under a misspelt name is harmless.
    undeclared = [value for key, value in values.items() if key not in tool.guarded.values()]
    masker = tool.masker(values, Masker([*undeclared, *tool.secrets_in(arguments)]), masker)
    if isinstance(response.get("error"), dict):
        return {"error": masker.error(response["error"])}
    return {"result": masker.result(response["result"])}


def _tool(link: Link, name: str, values: Json) -> SecureTool:
    tools = link.catalogue.tools
    if name not in tools:
        raise UsageError(f"the server has no tool {quote(name)}{suggestion(name, tools)}")
    try:
        tool = compile_tool(tools[name])
    except SchemaError as error:
        raise TransportError(f"{quote(name)} cannot be called safely: {error}") from None
    if values and not tool.secure:
        # A server without the extension would ignore them, and run the tool with its defaults.
        raise UsageError(
            f"{quote(name)} has no secure parameters; use --arguments, or put the proxy's --expose in front"
        )
    return tool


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
