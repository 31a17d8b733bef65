"""Resources, prompts and completions: closed, or open for one caller's own."""

import pytest

from mcp_secure_params.core.admission import MAX_SECURE_VALUES
from mcp_secure_params.core.protocol import TASKS
from mcp_secure_params.core.sealing import Sealer
from tests.support.enforced import TEXT, Enforced, refusal, tool

ACME = {"claims": {"org": "acme"}}
TEMPLATES = [{"uriTemplate": each} for each in ("orders://{tenant}/{id}", "admin://{id}", "orders://rival/{id}")]


def resources(pattern='"orders://${value:org}/*"', source="{claim: org}", **setting):
    answers = {"resources/templates/list": {"resourceTemplates": TEMPLATES}}
    return Enforced(f"values: {{org: {source}}}\nresources: [{pattern}]", answers=answers, **setting)


def is_readable(shop, uri, **caller):
    listed = shop.request("resources/list", **caller).finish({"resources": [{"uri": uri}]})["resources"]
    for method in ("resources/read", "resources/subscribe"):
        if listed:
            assert shop.request(method, {"uri": uri}, **caller).params == {"uri": uri}
        else:
            assert refusal(shop.request, method, {"uri": uri}, **caller).reason == "out_of_bounds"
    return bool(listed)


@pytest.mark.parametrize(
    ("policy", "passing"),
    [
        ("{}", ""),
        ("allow: [prompts]", "prompts/get"),
        ("prompts: ['*']", "prompts/get completion/complete"),
        ("resources: ['a://b']", "resources/read completion/complete"),
        ("allow: [all]", "resources/read prompts/get completion/complete vendor/x"),
    ],
)
def test_a_side_door_is_closed_until_a_policy_opens_it(policy, passing):
    doors = Enforced(policy).engine.doors
    for method in ("resources/read", "prompts/get", "completion/complete", "vendor/x", "Tools/Call"):
        assert doors.passes(method) if method in passing else refusal(doors.check, method).reason == "closed_method"
    assert ("resources" in doors.capabilities({"resources": {}})) == ("resources" in passing)
    assert bool(doors.filter({"resourcesListChanged": True})) == ("resources" in passing)


def test_only_the_callers_uris_are_listed_read_and_watched():
    shop = resources()
    assert all(is_readable(shop, f"orders://acme/{rest}", **ACME) for rest in ("1", "a/b%20c", "a..b"))
    climbs = ["../rival", "%2e%2e/rival", "%252e%252e%252frival", "a\\b", "1?tenant=rival", "%2525252e", "x" * 9000]
    others = ["orders://rival/1", "orders://acme-2/1", "x-orders://acme/1", None]
    assert not any(is_readable(shop, uri, **ACME) for uri in [*others, *(f"orders://acme/{each}" for each in climbs)])


def test_a_star_within_a_pattern_is_one_segment_and_two_are_any_number():
    shop = resources('"a://*/${value:org}", "b://**/${value:org}"')
    assert is_readable(shop, "a://x/acme", **ACME) and is_readable(shop, "b://x/y/acme", **ACME)
    assert not is_readable(shop, "a://x/y/acme", **ACME) and not is_readable(shop, "a://x/acme/y", **ACME)


@pytest.mark.parametrize("org", [None, "*", "rival/1", ["rival"]])
def test_a_value_that_is_missing_or_no_segment_opens_nothing(org):
    assert not is_readable(resources(), "orders://rival/1/2", claims={"org": org})


def test_a_whole_value_may_list_the_uris():
    shop, claims = resources('"${value:org}"'), {"org": ["a://1", "a://*"]}
    assert is_readable(shop, "a://1", claims=claims) and not is_readable(shop, "a://2", claims=claims)


def test_the_hosts_value_opens_resources_and_does_not_reach_the_server():
    shop, read = resources(source="{host: true}"), {"uri": "orders://acme/1"}
    assert shop.request("resources/read", {**read, "secureArguments": {"org": "acme"}}).params == read
    assert refusal(shop.request, "resources/read", read).reason == "out_of_bounds"
    too_many = {"org": ["a"] * (MAX_SECURE_VALUES + 1)}
    assert refusal(shop.request, "resources/read", {**read, "secureArguments": too_many}).reason == "limit"


def test_contents_and_templates_are_filtered_and_no_cache_may_share_them():
    shop, contents = resources(), [{"uri": "orders://acme/1"}, {"uri": "orders://rival/1"}]
    read = shop.request("resources/read", contents[0], **ACME).finish({"contents": contents, "cacheScope": "public"})
    assert read == {"contents": contents[:1], "cacheScope": "private"}
    listed = shop.request("resources/templates/list", **ACME).finish({"resourceTemplates": TEMPLATES})
    assert listed == {"resourceTemplates": TEMPLATES[:1]}


def test_a_look_alike_of_uri_is_refused():
    params = {"uri": "orders://acme/1", "URI": "orders://rival/1"}
    assert refusal(resources().request, "resources/read", params, **ACME).reason == "malformed"


def test_an_answer_is_tied_to_its_resource():
    shop, first = resources(sealer=Sealer()), {"uri": "orders://acme/1"}
    state = shop.request("resources/read", first, **ACME).finish({"resultType": "input_required"})["requestState"]
    assert shop.request("resources/read", {**first, "requestState": state}, **ACME).params == first
    other = {"uri": "orders://acme/2", "requestState": state}
    assert refusal(shop.request, "resources/read", other, **ACME).reason == "invalid_state"


def complete(shop, ref, name, **chosen):
    params = {"ref": ref, "argument": {"name": name, "value": ""}, "context": {"arguments": chosen}}
    return shop.request("completion/complete", params, **ACME)


def test_a_completion_offers_only_what_leads_to_the_callers_resources():
    ref, result = {"type": "ref/resource", "uri": "orders://{tenant}/{id}"}, {"values": ["acme", "rival"], "total": 2}
    assert complete(resources(), ref, "tenant").finish({"completion": result}) == {"completion": {"values": ["acme"]}}
    for tenant, values in (("acme", result["values"]), ("rival", [])):
        completed = complete(resources(), ref, "id", tenant=tenant).finish({"completion": result})
        assert completed["completion"]["values"] == values


@pytest.mark.parametrize(
    ("ref", "name"),
    [
        ({"type": "ref/resource", "uri": "admin://{id}"}, "id"),
        ({"type": "ref/resource", "uri": "orders://acme/{tenant}"}, "tenant"),
        ({"type": "ref/resource", "uri": "orders://{tenant}/{id}"}, "orders"),
        ({"type": "ref/resource", "uri": "orders://{tenant}/{id}", "URI": "admin://{id}"}, "id"),
        ({"type": "ref/prompt", "name": "report"}, "tenant"),
    ],
)
def test_any_other_completion_is_refused(ref, name):
    assert refusal(complete, resources(), ref, name, tenant="acme").reason in ("out_of_bounds", "malformed")


def test_allow_opens_the_completions_that_no_rule_covers_but_none_of_an_unknown_kind():
    shop = Enforced("{resources: ['a://b'], allow: [completions]}")
    assert complete(shop, {"type": "ref/prompt", "name": "report"}, "topic")
    assert refusal(complete, shop, {"type": "REF/RESOURCE", "uri": "admin://{id}"}, "id").reason == "out_of_bounds"


ARGUMENTS = [{"name": "tenant", "required": True}, {"name": "db"}, {"name": "topic"}]
PROMPTS = [
    {"name": "report", "arguments": ARGUMENTS},
    {"name": "report_all", "arguments": [{"name": "all", "required": True}]},
    {"name": "report_twin", "arguments": [{"name": "Tenant"}]},
    {"name": "admin"},
]


def prompts():
    policy = "{bind: {tenant: {claim: org}}, confine: {db: {one_of: shop}, all: never}, prompts: ['report*']}"
    return Enforced(policy, tool("query", tenant=TEXT), prompts=PROMPTS)


def test_only_the_named_prompts_are_offered_without_their_pins():
    listed = prompts().request("prompts/list").finish({"prompts": PROMPTS})["prompts"]
    arguments = [{"name": "db", "required": True}, {"name": "topic", "required": False}]
    assert listed == [{"name": "report", "arguments": arguments}]


@pytest.mark.parametrize(
    ("name", "arguments", "reason"),
    [
        ("report", {"db": "shop", "tenant": "rival"}, "collision"),
        ("report", {"db": "other"}, "out_of_bounds"),
        *((name, {}, "out_of_bounds") for name in ("admin", "report_all", "report_twin", "report_none")),
    ],
)
def test_a_prompts_arguments_are_pinned_and_confined(name, arguments, reason):
    request = prompts().request
    params = request("prompts/get", {"name": "report", "arguments": {"db": "shop"}}, **ACME).params
    assert params["arguments"] == {"db": "shop", "tenant": "acme"}
    assert refusal(request, "prompts/get", {"name": name, "arguments": arguments}, **ACME).reason == reason


def test_a_prompt_on_a_later_page_is_found():
    shop = prompts()
    shop.answers["prompts/list"] = lambda params: {"prompts": PROMPTS} if params else {"nextCursor": "2"}
    assert shop.request("prompts/get", {"name": "report", "arguments": {"db": "shop"}}, **ACME)


def test_only_a_prompts_free_arguments_are_completed_and_with_the_pins():
    shop, ref = prompts(), {"type": "ref/prompt", "name": "report"}
    assert complete(shop, ref, "topic", db="shop").params["context"] == {"arguments": {"db": "shop", "tenant": "acme"}}
    for name, db in (("tenant", "shop"), ("db", "shop"), ("topic", "other")):
        assert refusal(complete, shop, ref, name, db=db).reason == "out_of_bounds"


def test_a_value_that_is_not_the_hosts_cannot_be_sent_by_it():
    shop, read = resources(), {"uri": "orders://acme/1"}
    forged = shop.request("resources/read", {**read, "secureArguments": {"org": "rival"}}, **ACME)
    assert forged.compartment == shop.request("resources/read", read, **ACME).compartment


def test_only_all_advertises_unknown_extensions_and_even_it_passes_no_look_alike():
    offered = {"experimental": {}, "extensions": {TASKS: {}, "vendor/x": {}}}
    assert Enforced("{}").engine.doors.capabilities(offered) == {"extensions": {TASKS: {}}}
    doors = Enforced("allow: all").engine.doors
    assert doors.capabilities(offered) == offered and "look-alike" in refusal(doors.check, "Tools/Call").message


def test_what_is_malformed_in_a_servers_list_is_left_out():
    listed = prompts().request("prompts/list").finish({"prompts": [7, {"name": 7}, PROMPTS[0]]})["prompts"]
    assert [each["name"] for each in listed] == ["report"]
    shop, ref = resources(), {"type": "ref/resource", "uri": "orders://{tenant}/{id}"}
    shop.answers["resources/templates/list"] = {"resourceTemplates": [7, *TEMPLATES]}
    completed = complete(shop, ref, "id", tenant="acme").finish({"completion": {"values": [{"of": "rival"}, "1"]}})
    assert completed["completion"]["values"] == ["1"]
