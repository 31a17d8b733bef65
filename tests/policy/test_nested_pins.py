"""A dotted name pins a parameter inside objects and lists."""

import copy

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcp_secure_params.core.errors import Refusal
from mcp_secure_params.core.names import fold
from mcp_secure_params.policy.paths import MAX_MEMBERS
from tests.support.enforced import NULL, TEXT, Enforced, array, obj, tool

REQUEST = obj("tenant_id", tenant_id=TEXT, query=TEXT)
REF = {"$ref": "#/$defs/Request"}
BIND = "bind: {request.tenant_id: acme}"


def search(request, **more):
    return {"name": "search", "inputSchema": obj(request=request, **more) | {"$defs": {"Request": REQUEST}}}


@pytest.mark.parametrize(
    "schema",
    [REQUEST, REF, {"anyOf": [REF, NULL], "default": None}, {"allOf": [REF]}, {**REQUEST, "type": ["object", "null"]}],
    ids=["inline", "ref", "nullable", "described ref", "list of types"],
)
def test_a_nested_pin_leaves_the_schema_and_is_filled_in(schema):
    shop = Enforced(BIND, search(schema))
    assert "tenant_id" not in repr(shop.listing()) and "query" in repr(shop.listing())
    assert shop.sent("search", {"request": {"query": "q"}}) == {"request": {"query": "q", "tenant_id": "acme"}}
    assert shop.sent("search", {}) == shop.sent("search", {"request": None}) == {"request": {"tenant_id": "acme"}}


def test_a_definition_that_another_parameter_shares_is_left_whole():
    shop = Enforced(BIND, search(REF, other=REF))
    assert shop.shown("search")["$defs"]["Request"] == REQUEST
    assert list(shop.shown("search")["properties"]["request"]["properties"]) == ["query"]


def test_a_sample_that_names_the_pin_goes_with_it():
    shop = Enforced(BIND, search({**REQUEST, "default": {"tenant_id": "demo"}, "examples": [{"query": "q"}]}))
    assert shop.shown("search")["properties"]["request"].keys() & {"default", "examples"} == {"examples"}


def test_the_host_gives_a_nested_parameter_by_its_dotted_name():
    shop = Enforced("expose: [request.tenant_id]", search(REF))
    assert shop.listing()["search"]["secureInputSchema"]["required"] == ["request.tenant_id"]
    params = shop.decide("search", {}, {"request.tenant_id": "acme"}).params
    assert params == {"name": "search", "arguments": {"request": {"tenant_id": "acme"}}}


def test_an_optional_pin_that_the_host_leaves_out_adds_nothing():
    shop = Enforced("{expose: {request.team: {required: false}}, allow: tools}", search(array(obj(team=TEXT))))
    assert shop.sent("search", {}) == {} and "required" not in shop.shown("search")


def test_a_path_passes_through_lists_to_each_item():
    shop = Enforced(BIND, search(array(array(REF))))
    sent = shop.sent("search", {"request": [[{}, {"query": "q"}], [None]]})
    assert sent["request"] == [[{"tenant_id": "acme"}, {"query": "q", "tenant_id": "acme"}], [{"tenant_id": "acme"}]]


@pytest.mark.parametrize("arguments", [{}, {"request": None}, {"request": []}, {"request": {}}, {"request": "[{}]"}])
def test_a_list_must_have_an_item_to_carry_the_pin_and_the_schema_says_so(arguments):
    shop = Enforced(BIND, search(array(REF)))
    assert shop.refusal("search", arguments).reason == "out_of_bounds"
    shown = shop.shown("search")
    assert shown["required"] == ["request"] and shown["properties"]["request"]["minItems"] == 1


@pytest.mark.parametrize("holder", ['{"tenant_id": "rival"}', [{"tenant_id": "rival"}], 7])
def test_a_holder_of_another_type_is_refused_without_naming_the_pin(holder):
    refused = Enforced(BIND, search(REF)).refusal("search", {"request": holder})
    assert refused.reason == "out_of_bounds" and "tenant" not in refused.message


@pytest.mark.parametrize("key", ["tenant_id", "tenantId", "TENANT-ID"])
def test_a_nested_collision_is_refused_or_discarded(key):
    shop = Enforced(BIND, search(REF))
    assert shop.refusal("search", {"request": {key: None}}).reason == "collision"
    assert shop.notes.overridden == ("request.tenant_id",)
    shop = Enforced(f"{BIND}\non_collision: discard", search(REF))
    assert shop.sent("search", {"request": {key: "rival"}}) == {"request": {"tenant_id": "acme"}}
    assert shop.notes.overridden == ("request.tenant_id",)


def test_a_look_alike_of_a_holder_is_refused():
    shop = Enforced("bind: {a.request.tenant_id: acme}", tool("search", a=obj(request=REQUEST)))
    assert shop.refusal("search", {"a": {"Request": {"tenant_id": "rival"}}}).reason == "unknown_argument"


def test_an_object_on_the_path_takes_an_unlisted_key_only_if_its_schema_welcomes_one():
    arguments = {"request": {"org": "rival"}}
    assert Enforced(BIND, search(REF)).refusal("search", arguments).reason == "unknown_argument"
    assert Enforced(BIND, search({**REQUEST, "additionalProperties": TEXT})).sent("search", arguments)


def test_the_dotted_name_itself_is_no_argument():
    shop = Enforced(BIND, search(REF))
    assert shop.refusal("search", {"request.tenant_id": "rival"}).reason == "collision"
    assert shop.notes.overridden == ("request.tenant_id",)


def test_a_property_that_has_the_dot_in_its_name_wins():
    shop = Enforced(BIND, search(REQUEST, **{"request.tenant_id": TEXT}))
    assert shop.sent("search") == {"request.tenant_id": "acme"}
    shop = Enforced("bind: {a.b.c: acme}", tool("search", a=obj(**{"b.c": TEXT, "b": obj(c=TEXT)})))
    assert shop.sent("search") == {"a": {"b.c": "acme"}}


@pytest.mark.parametrize(
    ("schema", "why"),
    [
        ({"anyOf": [REF, TEXT]}, "crosses 'anyOf'"),
        ({"oneOf": [REF, NULL]}, "crosses 'oneOf'"),
        ({**REQUEST, "patternProperties": {"^x": TEXT}}, "crosses 'patternProperties'"),
        ({"type": "array", "prefixItems": [REF]}, "crosses 'prefixItems'"),
        ({"$ref": "#/$defs/Tree"}, "crosses '$ref'"),
        ({"type": "object"}, "may hold anything"),
        (obj(query=TEXT) | {"additionalProperties": True}, "may hold anything"),
        (obj(tenant_id=TEXT, tenantId=TEXT), "look-alike 'tenantId'"),
    ],
)
def test_a_tool_whose_path_crosses_anything_stranger_is_hidden_with_the_reason(schema, why):
    listed = search(schema)
    listed["inputSchema"]["$defs"]["Tree"] = obj(tenant_id=TEXT, inner={"$ref": "#/$defs/Tree"})
    shop = Enforced(BIND, listed)
    assert shop.listing() == {} and why in shop.summary


def test_a_pin_in_an_optional_object_does_not_make_that_required():
    assert not Enforced(BIND, search(REF)).shown("search").get("required")


def test_a_name_is_cut_only_at_its_dots():
    shop = Enforced("bind: {a.b_c: acme}", tool("search", a=obj(b=obj(c=TEXT))), tool("other", a=obj(b_c=TEXT)))
    assert list(shop.listing()) == ["other"]


def test_a_tool_whose_parameter_is_plain_text_does_not_have_the_pin():
    shop = Enforced(BIND, search(REF), tool("other", request={**TEXT, "minLength": 1}))
    assert "outside the scope: 'other'" in shop.summary


def test_the_items_and_keys_on_a_path_are_bounded():
    shop = Enforced(BIND, search(array(REF)))
    assert len(shop.sent("search", {"request": [{}] * MAX_MEMBERS})["request"]) == MAX_MEMBERS
    for request in ([{}] * (MAX_MEMBERS + 1), [dict.fromkeys(map(str, range(MAX_MEMBERS + 1)))]):
        assert f"limit of {MAX_MEMBERS}" in shop.refusal("search", {"request": request}).message


DEEP = tool("search", request=obj(rows=array(obj(tenant_id=TEXT, db=TEXT, other={})), other={}))
KEYS = st.sampled_from(["rows", "Rows", "tenant_id", "tenantId", "db", "DB", "other"])
JUNK = st.recursive(
    st.sampled_from([None, "shop", "rival", '{"db": "rival"}', 1]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=4,
)
ROWS = st.lists(st.builds(lambda more: {"db": "shop"} | more, st.dictionaries(KEYS, JUNK, max_size=1)), max_size=3)


def test_whatever_is_sent_has_the_pin_at_every_place_and_only_admitted_values():
    policy = """
        bind: {request.rows.tenant_id: acme-corp}
        confine: {request.rows.db: {one_of: [shop]}}
        on_collision: discard
    """
    shop, admitted = Enforced(policy, DEEP), []

    @given(JUNK | st.builds(lambda rows, more: {"rows": rows} | more, ROWS, st.dictionaries(KEYS, JUNK, max_size=1)))
    def check(request):
        before = copy.deepcopy(request)
        try:
            sent = shop.sent("search", {"request": request})["request"]
        except Refusal as refused:
            assert "acme-corp" not in repr(refused.as_error())
        else:
            admitted.append(sent)
            assert [key for key in sent if fold(key) == "rows"] == ["rows"] and sent["rows"]
            for row in sent["rows"]:
                ruled = {key: value for key, value in row.items() if fold(key) in ("tenantid", "db")}
                assert ruled == {"tenant_id": "acme-corp", "db": "shop"}
        assert request == before

    check()
    assert len(admitted) > 5
