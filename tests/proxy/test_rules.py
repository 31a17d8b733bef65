"""What the rules do to lists and calls, and how they fail closed."""

import base64
import json
import subprocess
from urllib.parse import quote

import pytest

from mcp_secure_params.core.masking import MARKER
from tests.support.deployment import until
from tests.support.proxy import TRANSPORTS, proxy_command, scripted_command, scripted_server, through_proxy
from tests.support.scripted import TEXT, journal, note, seen, tool
from tests.support.wire import ERAS, EXTENSION, META, MODERN

SECRET = "s3cr3t/CANARY+token=9"
SCOPE = {"type": "object", "properties": {"org": {"$ref": "#/$defs/Id"}}}
SECURE = {"type": "object", "properties": {"tenant": TEXT, "region": TEXT}, "required": ["tenant", "region"]}
TOOLS = [
    tool("plain"),
    tool("query", ["tenant"], tenant=TEXT, token=TEXT, sql=TEXT, extra={"description": "Runs SQL for a tenant."}),
    tool("native", extra={"secureInputSchema": SECURE}),
    tool("shard", region=TEXT, port={"type": "integer", "maximum": 9999}),
    tool("routed", region={**TEXT, "x-mcp-header": "Region"}, zone={**TEXT, "x-mcp-header": "Zone"}),
    tool("clash", **dict.fromkeys(["tenant", "config", "callbacks", "self", "from", "x-y"], TEXT)),
    tool("future", extra={"outputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}, "x-future": [1]}),
    tool("typed", token=TEXT, extra={"outputSchema": {"type": "object", "properties": {"t": {"pattern": r"^\w"}}}}),
    tool("drop_table"),
    tool("look_alike", tenantId=TEXT, Tenant=TEXT),
    tool("overlap", key=TEXT, extra={"secureInputSchema": {"type": "object", "properties": {"key": TEXT}}}),
    tool("twice", a=TEXT),
    tool("twice", tenant=TEXT),
    {"name": "ping", "inputSchema": {"type": "object", "properties": {}, "additionalProperties": False}},
    {"name": "open", "inputSchema": {"type": "object", "properties": {"tenant": TEXT}, "additionalProperties": True}},
    {
        "name": "scoped",
        "inputSchema": {
            "type": "object",
            "properties": {"scope": {"$ref": "#/$defs/TenantScope"}, "filter": {"$ref": "#/$defs/Id"}},
            "$defs": {"TenantScope": SCOPE, "Id": TEXT},
        },
    },
]
FLAGS = ["--bind", "tenant=acme-corp", "--bind", "port=80", "--bind-secret", "token=API_TOKEN"]
FLAGS += ["--expose", "region", "--expose", "scope", "--hide", "drop_table", "--allow", "tools"]


@pytest.fixture(scope="module")
def tools_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("rules") / "tools.json"
    path.write_text(json.dumps(TOOLS))
    return path


@pytest.fixture(scope="module", params=[(down, era) for down in TRANSPORTS for era in ERAS], ids="-".join)
def wire(request, tools_file):
    down, era = request.param
    log = tools_file.with_name(f"{down}-{era}.log")
    up = "stdio" if down == "stdio" else "http"
    with (
        log.open("w") as stderr,
        scripted_server(up, "--tools", tools_file) as target,
        through_proxy(down, era, target, *FLAGS, env={"API_TOKEN": SECRET}, stderr=stderr) as wire,
    ):
        wire.log, wire.bad_status = log, None if down == "stdio" else 400 if wire.modern else 200
        yield wire


def arguments(reply):
    return seen(reply)["message"]["params"].get("arguments")


def refusal(wire, *args, **options):
    """The reason why a call is refused, having made sure that nothing went upstream."""
    before = len(journal(wire, "tools/call"))
    reply = wire.call(*args, **options)
    assert (reply.error["code"], reply.status) == (-32602, wire.bad_status)
    assert len(journal(wire, "tools/call")) == before
    return reply.error["data"]["reason"]


def test_a_bound_parameter_is_in_neither_schema_and_the_proxy_fills_it(wire):
    listed = wire.tools()["query"]
    assert listed["inputSchema"]["properties"].keys() == {"script", "sql"} and "secureInputSchema" not in listed
    assert not listed["inputSchema"].get("required")
    assert arguments(wire.call("query", {"sql": "x"})) == {"sql": "x", "tenant": "acme-corp", "token": SECRET}


def test_an_exposed_parameter_moves_and_is_required_and_bound_text_takes_its_type(wire):
    listed = wire.tools()["shard"]
    assert listed["secureInputSchema"]["required"] == ["region"] and "region" not in json.dumps(listed["inputSchema"])
    assert arguments(wire.call("shard", {}, {"region": "eu"})) == {"region": "eu", "port": 80}


def test_a_servers_own_secure_parameters_are_filled_or_passed_on(wire):
    assert wire.tools()["native"]["secureInputSchema"]["properties"].keys() == {"region"}
    params = seen(wire.call("native", {}, {"region": "eu"}))["message"]["params"]
    assert params["secureArguments"] == {"region": "eu", "tenant": "acme-corp"} and params["arguments"] == {}


def test_definitions_follow_the_parameters_that_use_them(wire):
    listed = wire.tools()["scoped"]
    assert listed["inputSchema"]["$defs"] == {"Id": TEXT}
    assert listed["secureInputSchema"]["$defs"] == {"TenantScope": SCOPE, "Id": TEXT}


@pytest.mark.parametrize(
    "attempt",
    [
        {"tenant": "b"},
        {"tenant": "acme-corp"},
        {"tenant": None},
        {"TENANT": "b"},
        {"ten-ant": "b"},
        {"to\u212aen": "b"},
    ],
)
@pytest.mark.parametrize("name", ["query", "open", "plain"])
def test_the_model_cannot_set_a_ruled_name_on_any_tool(wire, name, attempt):
    assert refusal(wire, name, attempt) == "collision"


@pytest.mark.parametrize(
    ("name", "values", "reason"),
    [
        ("shard", None, "missing_value"),
        ("shard", {"region": 1}, "invalid_value"),
        ("shard", {"region": "eu", "port": 1}, "undeclared_value"),
        ("query", {"tenant": "b"}, "undeclared_value"),
        ("plain", {"region": "eu"}, "undeclared_value"),
        ("shard", ["eu"], "malformed"),
        ("shard", {"region": "x" * 2**20}, "limit"),
    ],
    ids=lambda each: str(each)[:20],
)
def test_a_fault_in_the_hosts_values_is_a_protocol_error(wire, name, values, reason):
    assert refusal(wire, name, {}, values) == reason


@pytest.mark.parametrize("name", ["drop_table", "look_alike", "overlap", "twice", "no_such_tool"])
def test_a_hidden_tool_is_like_one_that_does_not_exist(wire, name):
    assert name not in wire.tools() and refusal(wire, name, {}) == "unknown_tool"
    assert wire.call(name).error["message"] == f"Unknown tool: '{name}'"


def test_an_unlisted_argument_is_a_tool_error_only_on_a_ruled_tool_that_admits_no_extras(wire):
    reply = wire.call("query", {"org": "b"})
    assert reply.result["isError"] and "'org'" in reply.text and "tenant" not in reply.text
    assert arguments(wire.call("open", {"org": "b"})) == {"org": "b", "tenant": "acme-corp"}
    assert arguments(wire.call("plain", {"org": "b"})) == {"org": "b"}


def test_a_tool_without_the_parameter_gets_nothing(wire):
    assert arguments(wire.call("ping", {})) == {}


def test_awkward_names_arrive_intact(wire):
    given = {name: name.upper() for name in ["config", "callbacks", "self", "from", "x-y"]}
    assert arguments(wire.call("clash", given)) == {**given, "tenant": "acme-corp"}


def test_fields_that_no_rule_knows_are_listed(wire):
    assert wire.tools()["future"] == next(each for each in TOOLS if each["name"] == "future")


@pytest.mark.parametrize("key", ["Arguments", "SecureArguments", "secure_arguments", "NAME", "meta"])
def test_a_look_alike_of_a_protocol_key_is_refused(wire, key):
    assert refusal(wire, "query", {}, **{key: {"tenant": "b"}}) == "malformed"


def test_of_two_equal_keys_the_server_gets_the_one_that_was_checked(wire):
    message = wire.message("tools/call", {"name": "query", "arguments": {"sql": "x"}})
    raw = json.dumps(message).replace(
        '"name": "query"', '"name":"drop_table","arguments":{"tenant":"b"},"name":"query"'
    )
    sent = seen(wire.send(message, raw=raw.encode()).result())["raw"]
    assert "drop_table" not in sent and sent.count('"tenant"') == 1 and '"acme-corp"' in sent


def test_no_other_shape_of_message_reaches_a_tool(wire):
    call = {"name": "query", "arguments": {"tenant": "smuggled"}}
    wire.send({key: value for key, value in wire.message("tools/call", call).items() if key != "id"}).result()
    wire.send({}, raw=json.dumps([wire.message("tools/call", call)]).encode()).result()
    assert "error" in wire.send({**wire.message("tools/list"), "Method": "tools/call", "Params": call}).result().message
    assert "error" in wire.request("Tools/Call", call).message
    assert "smuggled" not in json.dumps(journal(wire))


def test_side_doors_are_closed_and_not_advertised(wire):
    assert wire.server_capabilities().keys() == {"tools", "logging", "extensions"}
    for method, door in [
        ("resources/read", "resources"),
        ("prompts/list", "prompts"),
        ("completion/complete", "completions"),
        ("x/y", "all"),
    ]:
        error = wire.request(method).error
        assert error["code"] == -32601 and f"--allow {door}" in error["message"] and not journal(wire, method)


def spellings_of(secret):
    encoded = [base64.b64encode((prefix + secret + "!").encode()).decode() for prefix in ("", "a", "user:")]
    return [secret, quote(secret, safe=""), json.dumps(secret).replace("/", "\\/"), *encoded]


@pytest.mark.parametrize("name", ["query", "plain"])
def test_a_secret_is_masked_on_every_way_back(wire, name):
    text = " ".join(spellings_of(SECRET))
    blob = {"type": "resource", "resource": {"uri": "a:b", "blob": base64.b64encode(SECRET.encode()).decode()}}
    result = {"content": [{"type": "text", "text": text}, blob], "structuredContent": {SECRET: [SECRET]}}
    script = [["progress", {"progress": 1, "message": text}], ["result", result]]
    reply = wire.call(name, {"script": script}, _meta={"progressToken": 1})
    assert reply.text.count(MARKER) == 6 and reply.result["structuredContent"] == {MARKER: [MARKER]}
    assert base64.b64decode(reply.result["content"][1]["resource"]["blob"]) == MARKER.encode()
    assert reply.notifications[-1]["params"]["message"] == reply.text
    error = wire.call(name, {"script": [["error", {"code": 1, "message": text, "data": [SECRET]}]]}).error
    assert error == {"code": 1, "message": reply.text.replace(MARKER, "***"), "data": ["***"]}


def test_a_member_beside_the_result_arrives_masked(wire):
    reply = wire.call("plain", {"script": [["raw", f'{{"content":[]}},"x-debug":"sent {SECRET}"']]})
    assert reply.message["x-debug"] == "sent ***" and reply.result["content"] == []


def test_other_values_are_data_in_a_result_and_masked_in_errors_and_logs(wire):
    said, masked = "acme-corp in eu, neutral", "*** in ***, neutral"
    content = [{"type": "text", "text": said}]

    def run(*script):
        return wire.call("native", {"script": script}, {"region": "eu"}, _meta={META + "logLevel": "info"})

    assert run(["result", {"content": content}]).text == said
    assert run(["result", {"content": content, "isError": True}]).text == masked
    assert run(["error", {"code": 1, "message": said}]).error["message"] == masked
    logged = run(["notify", "notifications/message", {"level": "error", "data": said}]).notifications[-1]
    assert logged["params"]["data"] == masked
    beside = {**note("notifications/message", {"level": "error", "data": ""}), "x-debug": said}
    assert run(["flood", 1, beside]).notifications[-1]["x-debug"] == masked


def test_a_result_that_masking_would_break_fails_the_call(wire):
    reply = wire.call("typed", {"script": [["result", {"content": [], "structuredContent": {"t": SECRET}}]]})
    assert reply.error["data"]["reason"] == "unmaskable_result" and SECRET not in json.dumps(reply.message)


def test_the_summary_says_what_is_bound_hidden_and_closed_and_no_value(wire):
    log = until(lambda: "warning: the model" in (text := wire.log.read_text()) and text)
    for line in [
        "tenant is bound on 4 tools",
        "region comes from the host on 3 tools",
        "hidden: 'drop_table'",
        "closed: resources, prompts, completions, unknown methods",
        "hiding 'look_alike': its parameter 'Tenant' is a look-alike of 'tenant'",
        "the model can read the name tenant in the description of 'query'",
    ]:
        assert line in log
    assert SECRET not in log and "acme-corp" not in log


def test_headers_are_checked_against_the_body_and_rebuilt_after_a_parameter_moves(tools_file):
    wrapped = f"=?base64?{base64.b64encode('東京'.encode()).decode()}?="
    with (
        scripted_server("http", "--tools", tools_file) as url,
        through_proxy("http", MODERN, url, "--expose", "region", "--bind", "zone=z1") as wire,
    ):
        headers = {"Mcp-Param-Region": wrapped, "Mcp-Param-Zone": "forged"}
        report = seen(wire.call("routed", {}, {"region": "東京"}, headers=headers))
        assert (report["headers"]["mcp-param-region"], report["headers"]["mcp-param-zone"]) == (wrapped, "z1")
        assert report["message"]["params"]["arguments"] == {"region": "東京", "zone": "z1"}
        for wrong in [
            {},
            {"Mcp-Param-Region": "eu"},
            {**headers, "Mcp-Name": "plain"},
            {**headers, "Mcp-Method": ["tools/call"] * 2},
        ]:
            reply = wire.call("routed", {}, {"region": "東京"}, headers=wrong)
            assert (reply.status, reply.error["code"]) == (400, -32020)


def test_a_client_without_the_extension_gets_its_own_list_and_bound_tools_only(tools_file):
    with through_proxy(
        "http", MODERN, scripted_command("--tools", tools_file), *FLAGS, env={"API_TOKEN": SECRET}
    ) as wire:
        capable = wire.capabilities
        for wire.capabilities in (capable, {}, capable, {}):
            tools = wire.tools()
            assert "query" in tools and ("shard" in tools) is bool(wire.capabilities)
        assert "secureInputSchema" not in json.dumps(tools)
        reply = wire.call("shard", {}, {"region": "eu"})
        assert (reply.status, reply.error["code"]) == (400, -32021)
        assert reply.error["data"]["requiredCapabilities"] == {"extensions": {EXTENSION: {}}}


def test_discard_runs_the_call_with_the_bound_value_and_logs_the_attempt(tmp_path):
    flags = ["--bind", "tenant=acme", "--on-collision", "discard", "--free", "plain"]
    with (
        (tmp_path / "log").open("w") as log,
        through_proxy("stdio", MODERN, scripted_command(), *flags, stderr=log) as wire,
    ):
        assert arguments(wire.call("query", {"tenant": "globex", "Tenant": "globex"})) == {"tenant": "acme"}
        assert arguments(wire.call("plain", {"tenant": "globex"})) == {}
    log = (tmp_path / "log").read_text()
    assert "discarded the model's tenant in a call to 'query'" in log and "globex" not in log


@pytest.mark.parametrize("era", ERAS)
def test_a_tool_that_loses_its_ruled_parameter_is_hidden(era):
    with through_proxy("stdio", era, scripted_command(), "--bind", "tenant=acme", "--free", "plain") as wire:
        script = [
            ["tools", [tool("plain"), tool("query", org=TEXT)]],
            ["announce", "notifications/tools/list_changed", {}],
        ]
        wire.call("plain", {"script": script})
        assert wire.call("query", {"org": "globex"}).error["data"]["reason"] == "unknown_tool"
        assert list(wire.tools()) == ["plain"]


def test_a_confirmation_for_one_tenant_cannot_be_spent_on_another():
    given = {"script": [["ask", "elicitation/create", {"message": "Sure?"}]]}
    with through_proxy("http", MODERN, scripted_command(), "--expose", "tenant") as wire:
        state = wire.call("query", given, {"tenant": "a"}).result["requestState"]
        yes = {"question": {"action": "accept"}}
        for tenant, sent in [("b", {"requestState": state}), ("a", {"requestState": "[1, []]"}), ("a", {})]:
            assert (
                wire.call("query", given, {"tenant": tenant}, inputResponses=yes, **sent).error["data"]["reason"]
                == "invalid_state"
            )
        reply = wire.call("query", given, {"tenant": "a"}, inputResponses=yes, requestState=state)
        assert seen(reply)["answers"] == [{"result": yes["question"]}]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--bind", "tenant_=a"], "has a parameter 'tenant_'; did you mean 'Tenant' or 'tenant'?"),
        (["--expose", "regoin"], "did you mean 'region'"),
        (["--hide", "drop_tables"], "has no tool 'drop_tables'; did you mean 'drop_table'"),
        (["--bind", "port=CANARY"], "the bound value of 'port' does not satisfy 'type' in the tool 'shard'"),
        (["--bind", "port=10000"], "does not satisfy 'maximum'"),
        (["--bind", "tenant="], "neither part empty"),
        (["--bind", "tenant=a", "--expose", "tenant"], "two rules for 'tenant'"),
        (["--bind-secret", "token=CANARY"], "must name an environment variable"),
        (["--listen", "192.0.2.1:8080"], "--no-auth"),
        (["--no-auth"], "--no-auth needs --listen"),
        (["--allow-host", "mcp.example.com"], "--allow-host needs --listen"),
        (["--listen", "1", "--allow-host", "https://mcp.example.com"], "without a scheme"),
        (["--listen", "http"], "HOST:PORT"),
        (["--header", "A: CANARY"], "--header needs a URL"),
        (["--allow", "everything"], "resources"),
    ],
    ids=str,
)
def test_a_rule_that_cannot_work_stops_the_start_with_one_line(tools_file, flags, cause):
    command = proxy_command(scripted_command("--tools", tools_file), *flags)
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "") and done.stderr.count("\n") == 1
    assert cause in done.stderr and "CANARY" not in done.stderr
