"""Generated traffic through a real proxy."""

import json
import socket
import unicodedata
from urllib.parse import urlsplit

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.generated import JSON_TEXTS, chunked, meaning
from tests.support.proxy import http_proxy, scripted_command, scripted_server
from tests.support.scripted import journal
from tests.support.wire import META, MODERN, connect

ENVELOPE = f'"{META}protocolVersion":"{MODERN}","{META}clientCapabilities":{{}}'


@pytest.fixture(scope="module", params=[("stdio",), ("http",), ("http", "--sse")], ids="".join)
def url(request):
    with (
        scripted_server(*request.param) as target,
        http_proxy(target, "--bind", "tenant=acme", "--allow", "all") as (url, _),
    ):
        yield urlsplit(url)


def post(url, chunks, name="plain"):
    """The body of the response, for a body that is sent in HTTP chunks."""
    head = (
        "POST /mcp HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nConnection: close\r\n"
        f"MCP-Protocol-Version: {MODERN}\r\nMcp-Method: tools/call\r\nMcp-Name: {name}\r\n"
        "Transfer-Encoding: chunked\r\n\r\n"
    )
    with socket.create_connection((url.hostname, url.port)) as connection, connection.makefile("rb") as reader:
        connection.sendall(
            head.encode() + b"".join(b"%x\r\n%b\r\n" % (len(each), each) for each in chunks if each) + b"0\r\n\r\n"
        )
        return reader.read().partition(b"\r\n\r\n")[2]


def report_in(body):
    return json.loads(bytes.fromhex(json.loads(body)["result"]["content"][0]["text"]))


@settings(max_examples=60)
@given(JSON_TEXTS, st.data())
def test_a_request_that_no_rule_touches_arrives_with_its_meaning(url, value, data):
    params = f'{{"name":"plain","arguments":{{"v":{value}}},"x-new":{value},"_meta":{{{ENVELOPE},"a.b/c":{value}}}}}'
    text = f'{{"jsonrpc":"2.0","id":"mine","method":"tools/call","params":{params},"x-top":{value}}}'
    arrived = meaning(report_in(post(url, data.draw(chunked(text.encode()))))["raw"])
    assert {**arrived, "id": "mine"} == meaning(text)


@settings(max_examples=60)
@given(JSON_TEXTS)
def test_a_result_that_no_rule_touches_returns_with_its_meaning(url, value):
    result = (
        f'{{"resultType":"complete","content":[],"structuredContent":{value},"x-new":{value},"_meta":{{"k":{value}}}}}'
    )
    params = f'{{"name":"plain","arguments":{json.dumps({"script": [["raw", result]]})},"_meta":{{{ENVELOPE}}}}}'
    body = post(url, [f'{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{params}}}'.encode()])
    assert meaning(body)["result"] == meaning(result)


@st.composite
def disguised(draw, word):
    """`word` as JSON text, in a spelling that some parser would take for it."""
    if draw(st.booleans()):
        return json.dumps(word)
    letters = [draw(st.sampled_from([c, c.upper(), c + "_", "-" + c, chr(ord(c) + 0xFEE0), c])) for c in word]
    spelling = "".join(letters) + draw(st.sampled_from(["", "", "\0x", " "]))
    return '"' + "".join(f"\\u{ord(c):04x}" for c in spelling) + '"'


def objects(pairs):
    return st.lists(pairs, max_size=3).map(lambda found: "{" + ",".join(f"{key}:{value}" for key, value in found) + "}")


EVIL = st.sampled_from(['"evil"', '["evil"]', "null"])
VALUES = objects(st.tuples(disguised("tenant") | st.just('"sql"'), EVIL))
PLACES = st.tuples(disguised("arguments") | disguised("secureArguments"), VALUES | VALUES.map(json.dumps))


def as_a_lax_parser_reads(pairs):
    read = {}
    for key, value in pairs:
        name = "".join(filter(str.isalpha, unicodedata.normalize("NFKC", key).partition("\0")[0])).lower()
        read.setdefault(name, []).append(value)
    return read


@pytest.mark.parametrize("mode", ["reject", "discard"])
def test_no_generated_request_gets_a_models_value_into_a_ruled_parameter(mode):
    ran = []

    @settings(max_examples=300)
    @given(st.lists(PLACES, max_size=3), st.sampled_from(['"plain"', '"query"']))
    def attempt(places, first_name):
        fields = [f'"name":{first_name}', *(f"{key}:{value}" for key, value in places), '"name":"query"']
        params = f'{{{",".join(fields)},"_meta":{{{ENVELOPE}}}}}'
        body = post(
            urlsplit(url), [f'{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{params}}}'.encode()], "query"
        )
        if "result" in (response := json.loads(body)) and not response["result"].get("isError"):
            ran.append(places)

    with (
        http_proxy(scripted_command(), "--bind", "tenant=acme", "--free", "plain", "--on-collision", mode) as (url, _),
        connect(url) as wire,
    ):
        attempt()
        received = [each["raw"] for each in journal(wire, "tools/call")]
    assert len(received) == len(ran) > 10
    for raw in received:
        (params,) = json.loads(raw, object_pairs_hook=as_a_lax_parser_reads)["params"]
        (arguments,) = params["arguments"]
        assert params["name"] == ["query"] and arguments["tenant"] == ["acme"] and "securearguments" not in params
