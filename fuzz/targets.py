"""The targets for what the product parses itself."""

import tempfile
from contextlib import suppress
from decimal import Decimal
from pathlib import Path

import yaml

from fuzz.choices import Choices, words_in
from fuzz.relay import relay
from mcp_secure_params.config.loader import load_settings
from mcp_secure_params.core.admission import admit, check_arguments, tool_name
from mcp_secure_params.core.errors import Refusal, SchemaError, SettingsError
from mcp_secure_params.core.headers import mirror_headers
from mcp_secure_params.core.schema import from_text
from mcp_secure_params.core.sealing import Sealer
from mcp_secure_params.core.tool import compile_tool
from mcp_secure_params.transport.framing import Events, Lines, Oversized, TooLarge
from mcp_secure_params.transport.messages import MessageError, decode, encode

LINES = b'{"jsonrpc":"2.0","id":1,"method":"a","params":{"b":[1.5,"c"]}}\n{"result":{},"jsonrpc":"2.0","id":"d"}\n'
JSON_PIECES = [
    *rb'{ } [ ] " , : - 0 .0 e9 e-9 E999999999999999999 e-999999999999999999 null NaN \ud83d \u0000 "id": \ '.split(),
    *(b"\n", b"\r", b"", b"9" * 5000, b"[" * 20, b"[" * 2000, b"\xef\xbb\xbf", b"\xed\xa0\xbd", b'"error":null,'),
]


def framing(data):
    """Lines do not depend on how the bytes arrive, and a message means the same once it is written anew."""
    choices = Choices(data)
    stream, limit = choices.spliced(LINES, JSON_PIECES), choices.pick([10_000, 60])
    lines = Lines(limit)
    found = [line for chunk in choices.chunks(stream) for line in lines.feed(chunk)]
    for line, whole in zip(found, stream.split(b"\n")[:-1], strict=True):
        if len(whole) > limit:
            assert line.id == Oversized.of(whole).id
            continue
        assert line == whole
        try:
            message = decode(line, 16)
        except MessageError as error:
            encode(error.as_response())
        else:
            assert decode(encode(message), 16) == message


def events(data):
    """Events do not depend on how the bytes arrive."""
    choices = Choices(data)
    pieces = [b"\n", b"\r", b"\r\n", b"", b":", b" ", b"data:", b"event:", b"id:", b"retry:", b"\xef\xbb\xbf", b"\0"]
    stream = choices.spliced(
        b"id: 1\nretry: 5\nevent: message\ndata: one\ndata: two\n\n: note\r\ndata:3\r\n\r\n", pieces
    )
    limit = choices.pick([1000, 12])

    def read(chunks):
        parser = Events(limit)
        with suppress(TooLarge):
            return [event for chunk in chunks for event in parser.feed(chunk)], parser.last_id, parser.retry_seconds
        return None

    assert read(choices.chunks(stream)) == read([stream])


TOOL = {
    "name": "tool",
    "inputSchema": {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "properties": {
            "query": {"type": "string", "pattern": "^(?!x)", "default": "a"},
            "tenant": {"$ref": "#/$defs/name"},
            "region": {"enum": ["eu", "us"], "type": "string", "x-mcp-header": "Region"},
            "size": {"anyOf": [{"type": "integer", "multipleOf": 2, "minimum": 0}, {"type": "null"}]},
        },
        "patternProperties": {"^x-": {"type": "string"}},
        "allOf": [{"required": ["query"]}],
        "dependentRequired": {"size": ["region"]},
        "required": ["tenant"],
        "examples": [{"query": "a", "tenant": "b"}],
        "$defs": {"name": {"type": "string", "minLength": 1, "$anchor": "name"}},
    },
    "secureInputSchema": {
        "type": "object",
        "properties": {
            "token": {"type": "string", "writeOnly": True},
            "scope": {"items": {"properties": {"key": {"format": "password"}, "next": {"$ref": "#"}}}},
        },
    },
    "outputSchema": {"type": "object", "properties": {"a": {"type": "integer"}}},
}
VALUES = {"tenant": "acme", "region": "eu", "token": "secret-1", "scope": [{"key": "secret-2"}]}
CALL = {"name": "tool", "arguments": {"query": "a", "x-a": "b"}, "secureArguments": VALUES}
SCHEMA_WORDS = [
    *words_in(TOOL, CALL),
    *("$id", "id", "$dynamicRef", "$dynamicAnchor", "$recursiveRef", "definitions", "dependencies", "dependentSchemas"),
    *("oneOf", "not", "if", "then", "else", "const", "propertyNames", "additionalProperties", "unevaluatedProperties"),
    *("prefixItems", "additionalItems", "contains", "uniqueItems", "exclusiveMinimum", "contentSchema", "#name"),
    *("minProperties", "maxProperties", "#/properties/tenant", "#/examples/0", "#/allOf/0", "#/allOf/\xb2"),
    *(f"http://json-schema.org/draft-0{draft}/schema#" for draft in (4, 7)),
]


def schemas(data):
    """A tool is compiled or refused, and so is a call to it."""
    choices = Choices(data)
    bind, expose = choices.pick([(["size"], ["tenant", "region"]), ([], ["tenant", "region"]), (["tenant"], [])])
    listed = choices.changed(choices.changed(TOOL, SCHEMA_WORDS), SCHEMA_WORDS)
    try:
        tool = compile_tool(listed, bind=bind, expose=expose)
    except SchemaError:
        return
    assert not tool.public_names & {*bind, *expose}
    for name in tool.bound.names if tool.bound else ():
        tool.bound.fault_in_part({name: from_text(choices.pick(["2", "1e400", "[", "null"]), tool.bound.schema, name)})
    params = choices.changed(CALL, SCHEMA_WORDS)
    with suppress(Refusal):
        tool_name(params)
        admitted = admit(tool, params, headers=choices.pick([None, {"mcp-param-region": "eu"}]))
        check_arguments(tool, admitted.arguments)
        mirror_headers(tool.upstream_mirrors, admitted.arguments | admitted.values)
        encode(tool.mask_result({"structuredContent": params}, tool.masker(admitted.values)))


SEALER = Sealer("k" * 32)
TOKEN = SEALER.seal([1, "state"], ["tenant"], 10**6)


def sealing(data):
    """A token gives its own payload, in its own context, or is refused."""
    choices = Choices(data)
    token = choices.spliced(TOKEN.encode(), [b"", b"=", b"A", b"-", b".", b"\n", b"sp1."]).decode(errors="replace")
    given = choices.changed({"token": token, "context": ["tenant"]}, ["tenant", "other"])
    with suppress(Refusal):
        payload = SEALER.open(given.get("token"), given.get("context"), "state")
        assert (payload, given["context"]) == ([1, "state"], ["tenant"])


CONFIG = {
    "version": 1,
    "listen": "127.0.0.1:8080",
    "auth": {"issuer": "https://id.example.com", "audience": "https://mcp.example.com"},
    "allowed_origins": ["https://app.example.com"],
    "audit": "audit.jsonl",
    "limits": {"call_seconds": 1.5, "tools": 5},
    "mcpServers": {
        "a": {
            "url": "http://127.0.0.1:9000/mcp",
            "headers": {"Authorization": "Bearer ${FUZZ_UNSET:-x}"},
            "bind": {"region": "eu", "tenant": {"claim": ["org", "id"]}, "key": {"env": "PATH", "secret": False}},
            "expose": {"instance": {"in_claim": "instances"}},
            "tools": {"b": {"bind": {"bucket": "c"}}},
        },
        "d": {"command": "e", "args": ["f"], "env": {"G": "h"}, "cwd": ".", "hide": ["i"], "allow": ["prompts"]},
    },
}
CONFIG_WORDS = [*words_in(CONFIG), "disabled", "type", "on_collision", "workers", "~x", "${", "9" * 5000]
YAML_PIECES = [
    *b"&a *a <<: !!str ! [ ] { } ? | > --- %YAML ' \" \\U # ${ ~ 1e999".split(),
    b"\n",
    b"\t",
    b" ",
    b"",
    b"\0",
]
yaml.SafeDumper.add_representer(Decimal, lambda dumper, value: dumper.represent_str(str(value)))


def config(data):
    """A file gives settings or a SettingsError."""
    choices = Choices(data)
    text = yaml.safe_dump(choices.changed(CONFIG, CONFIG_WORDS)).encode()
    with tempfile.TemporaryDirectory() as folder, suppress(SettingsError):
        path = Path(folder, "proxy.yaml")
        path.write_bytes(choices.spliced(text, YAML_PIECES) if choices.below(2) else text)
        load_settings(path)


TARGETS = {target.__name__: target for target in (framing, events, relay, schemas, sealing, config)}
