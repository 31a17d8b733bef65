"""Where values come from, and that each stays text in whatever it is put into."""

from types import SimpleNamespace

import pytest

from mcp_secure_params.core.errors import SchemaError, SettingsError
from mcp_secure_params.core.masking import MARKER
from mcp_secure_params.core.notation.node import node_of
from mcp_secure_params.core.sealing import Sealer
from mcp_secure_params.policy import constants, files
from mcp_secure_params.policy.policy import Rules
from mcp_secure_params.policy.recent import RecentMaskers
from mcp_secure_params.policy.sources import Text
from mcp_secure_params.policy.templates import TEMPLATE
from tests.support.enforced import INTEGER, TEXT, Enforced, obj, policy_in, refusal, run, text_result, tool

QUERY = tool("query", tenant={}, db=TEXT)


def test_a_value_that_is_no_parameter_fills_none_and_collides_with_none():
    shop = Enforced('{values: {tenant: acme}, bind: {db: "db_${value:tenant}"}}', QUERY)
    assert shop.sent("query") == {"db": "db_acme"}
    assert shop.sent("query", {"tenant": "x"}) == {"db": "db_acme", "tenant": "x"}


@pytest.mark.parametrize("rule", ['bind: {db: "${value:org}"}', 'confine: {db: {one_of: "${value:org}"}}'])
def test_a_tool_whose_rule_needs_the_hosts_value_asks_for_it_and_does_not_get_it(rule):
    shop = Enforced(f"values: {{org: {{host: true}}}}\nfree: [ping]\n{rule}", QUERY, tool("ping"))
    assert shop.listing()["query"]["secureInputSchema"]["required"] == ["org"]
    assert "secureInputSchema" not in shop.listing()["ping"] and list(shop.listing(capable=False)) == ["ping"]
    arguments = {"db": "acme"} if "confine" in rule else {}
    assert shop.decide("query", arguments, {"org": "acme"}).params == {"name": "query", "arguments": {"db": "acme"}}
    assert shop.refusal("query", arguments).reason == "missing_value"
    assert shop.refusal("query", arguments, {"org": ""}).reason == "invalid_value"


def test_a_list_in_the_policy_may_use_values():
    shop = Enforced('{values: {org: acme}, bind: {tenant: [1, "${value:org}", {a: "x-${value:org}"}]}}', QUERY)
    assert shop.sent("query") == {"tenant": [1, "acme", {"a": "x-acme"}]}


@pytest.mark.parametrize(
    ("place", "template", "value", "written"),
    [
        ("path", "/srv/${value:v}/a", "a b", "/srv/a b/a"),
        ("path", "${value:v}", "/srv/../a", "/srv/../a"),
        ("url", "https://a.example/${value:v}/mcp", "a?b#c%", "https://a.example/a%3Fb%23c%25/mcp"),
        ("url", "https://${value:v}.example/", "a-1", "https://a-1.example/"),
        ("url", "${value:v}", "https://a.example/?b", "https://a.example/?b"),
        ("line", "Bearer ${value:v}", "a b", "Bearer a b"),
        ("words", " org:${value:v}", "a.b-c_1", " org:a.b-c_1"),
        ("regex", "^${value:v}$", "a.*|b", r"^(?:a\.\*\|b)$"),
        ("text", "n${value:v}", 7, "n7"),
    ],
)
def test_a_value_is_written_as_its_place_needs(place, template, value, written):
    assert getattr(TEMPLATE.read(node_of(template)), place)({"v": value}) == written


@pytest.mark.parametrize(
    ("place", "template", "values"),
    [
        ("path", "/srv/${value:v}", [".", "..", ".. ", "qq/b", "qq\\b", "qq\0"]),
        ("url", "https://a.example/${value:v}", [".", "..", "qq/b"]),
        ("url", "https://${value:v}.example/", ["qq.b", "qq@b", "qq:1", "qq#", "-qq"]),
        ("line", "Bearer ${value:v}", ["qq\r\nX: y", "qq\u00e9"]),
        ("words", " org:${value:v}", ["qq b", 'qq"', "qq:b", "-qq", "qq\n"]),
        ("text", "n${value:v}", ["", None, True, ["qq"], {"qq": 1}]),
        ("filled_as_it_looks", "tenants/${value:v}", [".."]),
        ("filled_as_it_looks", "db://${value:v}/shop", ["qq@b"]),
    ],
)
def test_a_value_that_would_be_more_than_text_refuses_the_call_unquoted(place, template, values):
    for value in values:
        refused = refusal(getattr(TEMPLATE.read(node_of(template)), place), {"v": value})
        assert refused.reason == "invalid_value" and "qq" not in refused.message


@pytest.mark.parametrize("claim", [None, "", " ", [], {}, [""], [[]]])
def test_an_empty_claim_is_a_missing_one(claim):
    shop = Enforced("bind: {tenant: {claim: org}}", QUERY)
    assert shop.refusal("query", claims={"org": claim}).reason == "unauthorized"


@pytest.mark.parametrize("claim", ["acme", ["a", "b"], 0, False])
def test_a_claim_keeps_its_type(claim):
    shop = Enforced("bind: {tenant: {claim: [org, id]}}", QUERY)
    assert shop.sent("query", claims={"org": {"id": claim}}) == {"tenant": claim}


def test_a_callers_value_must_fit_the_parameter():
    shop = Enforced("bind: {n: {claim: n}}", tool("query", n=INTEGER))
    assert shop.sent("query", claims={"n": "7"}) == {"n": 7}
    assert shop.sent("query", claims={"n": 1}) == {"n": 1}
    assert [shop.refusal("query", claims={"n": each}).reason for each in ("x", True)] == ["invalid_value"] * 2


def test_single_takes_the_one_item_or_key():
    shop = Enforced("bind: {tenant: {claim: org, single: true}}", QUERY)
    for claim in ("acme", ["acme"], {"acme": {"id": 1}}):
        assert shop.sent("query", claims={"org": claim}) == {"tenant": "acme"}
    for claim in (["acme", "rival"], {"acme": 1, "rival": 2}, {"": 1}):
        assert shop.refusal("query", claims={"org": claim}).reason == "unauthorized"


@pytest.mark.parametrize(
    ("header", "reason"),
    [(None, "missing_value"), ("acme, rival", "invalid_value"), ("a\tb", "invalid_value"), ("acm", "unauthorized")],
)
def test_a_header_gives_one_value_that_the_token_grants(header, reason):
    shop, claims = Enforced("bind: {tenant: {header: X-Tenant, in_claim: orgs}}", QUERY), {"orgs": "acme"}
    assert shop.sent("query", claims=claims, headers={"x-tenant": "acme"}) == {"tenant": "acme"}
    assert shop.refusal("query", claims=claims, headers={"x-tenant": header} if header else {}).reason == reason


def test_the_host_may_choose_only_what_the_token_grants():
    shop, claims = Enforced("expose: {tenant: {in_claim: orgs}}", QUERY), {"orgs": ["a", "b", 1]}
    for chosen in ("a", ["a", "b"], 1):
        assert shop.sent("query", {}, {"tenant": chosen}, claims=claims) == {"tenant": chosen}
    for chosen in ("c", ["a", "c"], [], True, "1"):
        assert shop.refusal("query", {}, {"tenant": chosen}, claims=claims).reason == "unauthorized"


def test_each_tenant_has_its_own_file_and_cannot_name_another(tmp_path):
    (tmp_path / "keys").mkdir()
    (tmp_path / "keys/acme").write_bytes(b"\xef\xbb\xbfkey-of-acme\r\n")
    policy = policy_in('{values: {org: {claim: org}}, bind: {db: {file: "keys/${value:org}"}}}', tmp_path)
    shop = Enforced(policy, QUERY, recent=RecentMaskers())
    decision = shop.decide("query", claims={"org": "acme"})
    assert decision.params["arguments"] == {"db": "key-of-acme"}
    assert decision.finish(text_result("acme has key-of-acme")) == text_result(f"acme has {MARKER}")
    assert shop.refusal("query", claims={"org": "../keys/acme"}).reason == "invalid_value"
    assert shop.refusal("query", claims={"org": "rival"}).reason == "missing_value"


def test_a_rotated_secret_is_used_and_the_former_one_stays_masked(tmp_path, monkeypatch):
    for module in (files, constants):
        monkeypatch.setattr(module, "REREAD_SECONDS", -1)
    (key := tmp_path / "key").write_text("first-secret")
    shop = Enforced(policy_in("bind: {db: {file: key}}", tmp_path), QUERY)
    compartment = shop.view().compartment
    key.write_text("second-secret")
    assert shop.sent("query") == {"db": "second-secret"} and shop.view().compartment == compartment
    assert shop.engine.masker.text("first-secret second-secret") == "*** ***"
    key.write_text("")
    assert shop.refusal("query").reason == "missing_value"
    with pytest.raises(SettingsError, match="is empty"):
        Enforced(shop.engine.written, QUERY)


def test_each_calls_values_are_masked_in_its_own_errors():
    shop = Enforced("{expose: [tenant], bind: {db: {claim: db}}}", QUERY, recent=RecentMaskers())
    for tenant, db in (("acme-corp", "db-one"), ("rival-corp", "db-one"), ("rival-corp", "db-two")):
        assert (
            shop.decide("query", {}, {"tenant": tenant}, claims={"db": db}).masker.text(f"{tenant} {db}") == "*** ***"
        )


def test_a_secret_is_never_mirrored_into_a_header():
    routed = tool("query", db={**TEXT, "x-mcp-header": "Db"})
    assert Enforced("bind: {db: shop}", routed).decide("query").headers == {"mcp-param-db": "shop"}
    assert "wants it in a header" in Enforced("bind: {db: {value: hunter22, secret: true}}", routed).summary
    nested = tool("query", a=routed["inputSchema"])
    assert Enforced("bind: {a.db: shop}", nested).decide("query").headers == {"mcp-param-db": "shop"}


def test_a_compartment_is_one_caller_with_one_set_of_values():
    shop = Enforced("{expose: [tenant], bind: {db: {claim: db}}}", QUERY)
    calls = [("a", "ann", "x"), ("b", "ann", "x"), ("a", "bob", "x"), ("a", "ann", "y"), ("a", "ann", "x")]
    compartments = [
        shop.decide("query", {}, {"tenant": t}, claims={"sub": sub, "db": db}).compartment for t, sub, db in calls
    ]
    assert len(set(compartments)) == 4 and compartments[0] == compartments[-1]


def test_an_answer_is_tied_to_a_value_that_only_a_rule_used():
    shop = Enforced(
        '{values: {org: {host: true}}, confine: {db: {one_of: [a, "${value:org}"]}}}', QUERY, sealer=Sealer()
    )
    asking = shop.decide("query", {"db": "a"}, {"org": "acme"}).finish({"resultType": "input_required"})
    again = {"requestState": asking["requestState"]}
    assert shop.sent("query", {"db": "a"}, {"org": "acme"}, again) == {"db": "a"}
    assert shop.refusal("query", {"db": "a"}, {"org": "rival"}, again).reason == "invalid_state"


def test_a_task_is_resumed_only_with_the_values_that_made_it():
    shop = Enforced("{expose: [tenant], bind: {db: {claim: db}}}", QUERY)
    brought = shop.decide("query", {}, {"tenant": "acme"}, claims={"db": "x"}).brought
    operation = run(shop.view().find("query", shop.catalogue))
    assert shop.view({"db": "x"}).resume(operation, brought).values == {"tenant": "acme", "db": "x"}
    assert refusal(shop.view({"db": "y"}).resume, operation, brought).reason == "unauthorized"


def test_under_auth_a_secure_parameter_that_no_rule_names_closes_its_tool():
    native = tool("native") | {"secureInputSchema": obj("tenant", tenant=TEXT)}
    shop = Enforced("{}", native, authenticated=True)
    assert shop.refusal("native", {}, {"tenant": "rival"}).reason == "unknown_tool"
    assert "no rule says who may use which 'tenant'" in shop.summary
    assert Enforced("{}", native).listing() and Enforced("expose: [tenant]", native, authenticated=True).listing()
    shop = Enforced("bind: {tenant: {claim: org}}", native, authenticated=True)
    assert shop.decide("native", claims={"org": "acme"}).params["secureArguments"] == {"tenant": "acme"}


def test_under_auth_so_does_one_of_its_lookup():
    native = tool("native") | {"secureInputSchema": obj("org", org=TEXT)}
    shop = Enforced("confine: {db: {one_of: {tool: native, at: id}}}", native, QUERY, authenticated=True)
    assert shop.listing() == {}


def test_a_task_carries_only_what_the_caller_brought():
    assert Enforced("{expose: [tenant], bind: {db: a}}", QUERY).decide("query", {}, {"tenant": "b"}).brought == {
        "tenant": "b"
    }


def test_the_values_in_a_servers_url_are_masked_in_every_reply():
    shop = Enforced("values: {org: {claim: org}}", QUERY, target_values=frozenset(["org"]))
    assert shop.view({"org": "acme-corp"}).masker.text("no acme-corp") == "no ***"


def test_a_files_text_is_kept_for_a_moment(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "REREAD_SECONDS", 3600)
    (key := tmp_path / "key").write_text("first")
    known = files.ValueFiles()
    assert known.text(key) == "first" and key.write_text("second") and known.text(key) == "first"


def test_a_value_cannot_use_one_that_only_another_tool_has():
    shop = Enforced("bind: {db: a}", QUERY)
    rules = Rules({"db": Text(TEMPLATE.read(node_of("${value:other}")))})
    with pytest.raises(SchemaError, match="which only another tool has"):
        shop.engine.compile(QUERY, rules, {})


def test_a_value_that_cannot_be_a_header_is_a_fault_of_whoever_gave_it():
    routed = tool("query", n={**INTEGER, "x-mcp-header": "N"}, db=TEXT)
    assert Enforced("bind: {db: a}", routed).refusal("query", {"n": 2**60}).reason == "unknown_argument"
    assert Enforced("expose: [n]", routed).refusal("query", {}, {"n": 2**60}).reason != "unknown_argument"


def test_what_a_host_bound_as_a_secret_is_not_mirrored():
    async def read(names):
        return {"db": "hunter22"}

    shop = Enforced("expose: [db]", tool("query", db={**TEXT, "x-mcp-header": "Db"}))
    view = shop.view()
    view.context.bindings = SimpleNamespace(names=["db"], secrets={"db": ["hunter22"]}, read=read)
    assert "bound as a secret" in refusal(run, view.admit({"name": "query"}, shop.catalogue)).message


def test_an_attempted_override_is_noted_with_the_values_that_the_caller_may_use():
    shop = Enforced("{expose: {tenant: {in_claim: orgs}}, bind: {db: {claim: db}}}", QUERY)
    for tenant, noted in (("a", {"tenant": "a", "db": "x"}), ("b", {"db": "x"})):
        refused = shop.refusal("query", {"db": "y"}, {"tenant": tenant}, claims={"orgs": ["a"], "db": "x"})
        assert refused.reason == "collision" and shop.notes.values == noted


def test_an_exposed_parameter_is_required_although_the_server_has_a_default():
    shop = Enforced("expose: [tenant]", QUERY)
    assert shop.listing()["query"]["secureInputSchema"]["required"] == ["tenant"] and not shop.listing(capable=False)
    assert shop.refusal("query").reason == "missing_value"
