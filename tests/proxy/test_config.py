"""What a valid file means."""

import dataclasses
import json
import re
from pathlib import Path

import jsonschema
import pytest
import yaml

from mcp_secure_params.config.auth import AuthSettings, IssuerSettings
from mcp_secure_params.config.loader import file_schema, load_settings
from mcp_secure_params.config.settings import Address, ServerSettings, Settings
from mcp_secure_params.core.limits import Limits
from mcp_secure_params.policy.policy import Policy, Rules
from mcp_secure_params.policy.sources import Claim, File, Host, Text
from mcp_secure_params.policy.templates import Template
from mcp_secure_params.transport.targets import Command, Url
from tests.support.processes import ROOT

# Every later release must read this file, with this meaning.
VERSION_1 = """\
version: 1
listen: 0.0.0.0:8080
auth: {issuer: "https://id.example.com", audience: "https://mcp.example.com", jwks_url: "https://id.example.com/k"}
no_auth: false
allowed_hosts: [Proxy.Internal]
allowed_origins: ["https://app.example.com/"]
audit: logs/audit.jsonl
metrics: true
tracing: true
workers: 4
limits: {call_seconds: 0.5, in_flight_per_caller: 8}
mcpServers:
  orders:
    url: http://127.0.0.1:9000/mcp
    headers: {Authorization: "Bearer ${ORDERS_TOKEN}"}
    bind:
      region: eu-west1
      tenant_id: {claim: org_id}
      team: {claim: [org, team], secret: true}
      api_key: {env: ORDERS_KEY}
      password: {file: secrets/password}
      zone: {file: /etc/zone, secret: false}
      dsn: {value: "db://${ORDERS_KEY}@host", secret: true}
    expose:
      instance: {in_claim: instances}
      token: {required: false, secret: true}
    hide: [drop_table]
    allow: [prompts]
    on_collision: discard
    tools:
      export_report: {bind: {bucket: reports-eu}, expose: [format]}
  git:
    command: mcp-server-git
    args: [--port, 80]
    env: {DEBUG: true}
    cwd: repos
"""
CLEAN_JSON = """{
  "mcpServers": {
    "git": {
      "command": "uvx",
      "args": ["https://x.example/a", "/* kept */ it's \\"\\ud83d\\ude00\\" \\/ C:\\\\new", 8080],
      "bind": {"repo_path": "/srv/東京", "depth": 1.10}
    }
  }
}
"""
CLEAN_YAML = """\
mcpServers:
  git:
    command: uvx
    args:
      - https://x.example/a
      - /* kept */ it's "\U0001f600" / C:\\new
      - 8080
    bind:
      repo_path: /srv/東京
      depth: 1.10
"""


def text(typed, secret=False, variables=()):
    return Text(Template.of([typed]), secret=secret, variables=variables)


GIT = ServerSettings(
    "git",
    Command(("uvx", "https://x.example/a", '/* kept */ it\'s "\U0001f600" / C:\\new', "8080")),
    Policy(Rules({"repo_path": text("/srv/東京"), "depth": text("1.10")})),
)
SAVED = {
    "clean JSON": CLEAN_JSON,
    "clean YAML": CLEAN_YAML,
    "a whole number with a point": CLEAN_YAML + "workers: 1.0",
    "JSON with a BOM and CRLF": "\ufeff" + CLEAN_JSON.replace("\n", "\r\n"),
    "YAML with a BOM and CRLF": "\ufeff" + CLEAN_YAML.replace("\n", "\r\n"),
    "JSON with tabs": "\t" + CLEAN_JSON.replace("  ", "\t"),
    "JSON on one line": CLEAN_JSON.replace("\n", "").replace('": ', '":'),
    "JSON with comments": "// it's \"ours\n/* é\n */"
    + CLEAN_JSON.replace('"uvx",', '"uvx",// "a": 1\n/* b */')
    + "// end",
    "JSON with trailing commas": CLEAN_JSON.replace("8080]", "8080,]").replace("1.10}", "1.10,},"),
    "JSON without its outer braces": CLEAN_JSON.strip()[1:-1].replace("  ", "\t"),
    "JSON pasted under YAML": "metrics: off\n"
    + json.dumps(json.loads(CLEAN_JSON, parse_float=str), ensure_ascii=False)[1:-1],
    "VS Code": CLEAN_JSON.replace('"mcpServers"', '"inputs": [], "servers"').replace('"comm', '"type": "stdio", "comm'),
    "Cline": CLEAN_JSON.replace('"comm', '"disabled": false, "autoApprove": ["a"], "timeout": 60, "env": {}, "comm'),
    "Copilot": CLEAN_JSON.replace('"comm', '"type": "local", "tools": ["*"], "comm'),
    "a disabled neighbour": CLEAN_YAML + "  old: {disabled: true, type: sse, url: '${UNSET}'}\n",
    "YAML with markers and comments": "---\n# ours\n" + CLEAN_YAML.replace("uvx", "uvx\t# it") + "\n\n---\n",
    "YAML with empty sections": CLEAN_YAML + "    hide:\n    expose:\n    env: null\nlimits:\n",
    "YAML with anchors": "x-base: &base {command: old, hide: []}\n" + CLEAN_YAML + "    <<: *base\n",
}


@pytest.fixture
def load(tmp_path, monkeypatch):
    for name, value in {"ORDERS_TOKEN": "token", "ORDERS_KEY": "key", "EMPTY": "", "ODD": "${A}: [x"}.items():
        monkeypatch.setenv(name, value)

    def load(text, **options):
        (tmp_path / "proxy.yaml").write_bytes(text.encode())
        return load_settings(tmp_path / "proxy.yaml", **options)

    return load


def bound(load, typed):
    return load(f"mcpServers:\n  a:\n    command: x\n    bind:\n      p: {typed}\n").servers["a"].policy.rules.pins["p"]


def test_a_file_of_version_1_means_this(load, tmp_path):
    bind = {
        "region": text("eu-west1"),
        "tenant_id": Claim(("org_id",)),
        "team": Claim(("org", "team"), secret=True),
        "api_key": text("key", True, ("ORDERS_KEY",)),
        "password": File(Template.of(["secrets/password"]), tmp_path, secret=True),
        "zone": File(Template.of(["/etc/zone"]), tmp_path),
        "dsn": text("db://key@host", True, ("ORDERS_KEY",)),
    }
    expose = {"instance": Host(in_claim=("instances",)), "token": Host(required=False, secret=True)}
    orders = ServerSettings(
        "orders",
        Url("http://127.0.0.1:9000/mcp", {"Authorization": "Bearer token"}),
        Policy(
            Rules(bind | expose),
            {"export_report": Rules({"bucket": text("reports-eu"), "format": Host()})},
            hide={"drop_table"},
            allow={"prompts"},
            on_collision="discard",
        ),
    )
    argv, withheld = ("mcp-server-git", "--port", "80"), {"ORDERS_TOKEN", "ORDERS_KEY"}
    git = ServerSettings("git", Command(argv, {"DEBUG": "true"}, str(tmp_path / "repos"), withheld))
    assert load(VERSION_1) == Settings(
        {"orders": orders, "git": git},
        Address("0.0.0.0", 8080),
        AuthSettings(
            (
                IssuerSettings(
                    "https://id.example.com", ("https://mcp.example.com",), jwks_url="https://id.example.com/k"
                ),
            ),
            "https://mcp.example.com",
        ),
        allowed_hosts={"proxy.internal"},
        allowed_origins={"https://app.example.com"},
        audit=tmp_path / "logs/audit.jsonl",
        metrics=True,
        tracing=True,
        workers=4,
        limits=Limits(call_seconds=0.5, in_flight_per_caller=8),
    )


@pytest.mark.parametrize("form", SAVED)
def test_a_file_gives_the_same_policy_however_it_was_saved(load, form):
    assert load(SAVED[form]) == Settings({"git": GIT})


@pytest.mark.parametrize("key", ["url", "httpUrl", "serverUrl"])
def test_each_hosts_name_for_the_url_works(load, key):
    entry = {"type": "streamable-http", key: "https://x.example/mcp", "disabledTools": ["a"], "hide": "b"}
    server = load(json.dumps({"mcpServers": {"My server": entry}})).servers["My server"]
    assert (server.target, server.policy.hide) == (Url("https://x.example/mcp"), {"a", "b"})


@pytest.mark.parametrize("typed", ["007", "no", "NO", "1.10", "1e3", "0x1F", "1_000", "2027-01-02", "12:30", "a$$b$c"])
def test_a_scalar_is_what_was_typed(load, typed):
    assert bound(load, typed) == bound(load, f"{{value: '{typed}'}}") == text(typed)


def test_a_structured_value_becomes_json_text(load):
    source = bound(load, """{value: {ids: [1, 1.10, 007, "2", no], all: true, none: null, key: "${ORDERS_KEY}"}}""")
    assert source == text('{"ids":[1,1.10,"007","2","no"],"all":true,"none":null,"key":"key"}', False, ("ORDERS_KEY",))
    assert bound(load, "[a, 1]") == text('["a",1]')


@pytest.mark.parametrize(
    ("typed", "expanded", "variables"),
    [
        ("${ORDERS_KEY}-${env:ORDERS_TOKEN}", "key-token", ("ORDERS_KEY", "ORDERS_TOKEN")),
        ("${UNSET:-eu west}", "eu west", ("UNSET",)),
        ("${EMPTY:-}", "", ("EMPTY",)),
        ("$${ORDERS_KEY}", "${ORDERS_KEY}", ()),
        ("${ODD}", "${A}: [x", ("ODD",)),
    ],
)
def test_variables_are_replaced_once_and_stay_text(load, typed, expanded, variables):
    assert bound(load, typed) == text(expanded, False, variables)


def test_one_server_needs_no_other_servers_variables(load, monkeypatch):
    monkeypatch.delenv("ORDERS_KEY")
    assert list(load(VERSION_1, only="git").servers) == ["git"]


def test_a_child_inherits_no_secret_of_a_server_that_is_left_out(load):
    other = {
        "headers": {"Authorization": "Bearer ${HEADER}"},
        "bind": {"a": {"env": "SECRET"}, "b": {"env": "OPEN", "secret": False}, "c": "${PLAIN}"},
        "tools": {"t": {"bind": {"d": {"value": "db://${DSN}", "secret": True}}}, "broken": []},
    }
    settings = load(json.dumps({"mcpServers": {"git": {"command": "x"}, "other": other}}), only="git")
    assert settings.servers["git"].target.withheld == {"HEADER", "SECRET", "DSN"}


def test_paths_are_relative_to_the_file_and_may_start_at_home(load, tmp_path, monkeypatch):
    load("audit: a.jsonl\nmcpServers: {a: {command: x, cwd: ~/work}}")
    monkeypatch.chdir(tmp_path.parent)
    settings = load_settings(Path(tmp_path.name, "proxy.yaml"))
    assert (settings.audit, settings.servers["a"].target.cwd) == (tmp_path / "a.jsonl", str(Path.home() / "work"))


def test_every_setting_and_limit_has_a_key_that_is_documented(load):
    keys = file_schema()["properties"]
    reference = (ROOT / "docs/config.md").read_text() + (ROOT / "docs/limits.md").read_text()
    limits = {limit.name: 7 for limit in dataclasses.fields(Limits)}
    assert load(json.dumps({"limits": limits, "servers": {"a": {"command": "x"}}})).limits == Limits(**limits)
    for name in [*(field.name for field in dataclasses.fields(Settings)), *limits]:
        assert (name in keys or name in limits) and f"`{name}`" in reference, name


def test_the_published_schema_is_the_loaders():
    published = json.loads((ROOT / "docs/config.schema.json").read_text())
    assert published == file_schema(), "run: python -m mcp_secure_params.config > docs/config.schema.json"


def test_an_independent_validator_finds_a_misspelling_at_any_level():
    jsonschema.validate(yaml.safe_load(VERSION_1), file_schema())
    for key in ("listen", "issuer", "call_seconds", "hide", "in_claim", "file", "prompts"):
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(yaml.safe_load(VERSION_1.replace(key, key + "z")), file_schema())


@pytest.mark.parametrize("page", ["docs/config.md", "docs/deployment.md"])
def test_the_examples_in_the_docs_load_and_fit_the_schema(load, page):
    examples = re.findall(r"^```(?:yaml|json)\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)
    assert examples
    for example in examples:
        assert load(example).servers
        jsonschema.validate(yaml.safe_load(example), file_schema())
