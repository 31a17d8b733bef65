"""Which tools are offered: the lists, the scope, `require`, `reviewed` and `observe`."""

import pytest

from tests.support.enforced import TEXT, Enforced, array, obj, text_result, tool

TOOLS = [
    tool("get_rows", tenant=TEXT, region=TEXT) | {"annotations": {"readOnlyHint": True}},
    tool("get_zone", region=TEXT) | {"annotations": {"readOnlyHint": "true"}},
    tool("drop", db=TEXT, key=TEXT),
]
ALL = "get_rows get_zone drop"


@pytest.mark.parametrize(
    ("policy", "offered"),
    [
        ("", ALL),
        ("only: ['get_*', 'none_*']", "get_rows get_zone"),
        ("only: []", ""),
        ("only: ['get_*'], includeTools: [get_rows, drop]", "get_rows"),
        ("hide: ['*_zone', '[d]*', '?rop*']", "get_rows drop"),
        ("only: [drop], hide: [drop], free: [drop]", ""),
        ("read_only: true", "get_rows"),
        # A pin or a scoping rule gives the server a scope, and nothing else does.
        ("bind: {tenant: a}", "get_rows"),
        ("expose: [tenant]", "get_rows"),
        ("confine: {db: {one_of: a}}", "drop"),
        ("bind: {key: {value: a, secret: true}}", ALL),
        ("confine: {db: {except: a, fits: {minLength: 1}, subpath: ., required: true}, key: never}", ALL),
        ("tools: {drop: {bind: {db: a}}}", ALL),
        # What keeps a tool within it.
        ("bind: {tenant: a}, free: ['d*']", "get_rows drop"),
        ("bind: {tenant: a}, allow: [tools]", ALL),
        ("bind: {tenant: a}, allow: [all]", ALL),
        ("bind: {tenant: a}, tools: {drop: {bind: {db: a}}}", "get_rows drop"),
        ("bind: {tenant: a}, tools: {drop: {confine: {db: {one_of: a}}}}", "get_rows drop"),
        ("bind: {tenant: a}, tools: {drop: {keep: {is: a}}}", "get_rows drop"),
        ("bind: {tenant: a, region: eu}", "get_rows get_zone"),
        ("values: {v: {claim: v}}, bind: {region: eu}, confine: {db: {except: '${value:v}'}}", "get_rows get_zone"),
        # What does not.
        ("bind: {tenant: a}, allow: [resources], read_only: false", "get_rows"),
        ("bind: {tenant: a, key: {value: a, secret: true}}", "get_rows"),
        ("bind: {tenant: a}, confine: {db: {except: a}}", "get_rows"),
        ("bind: {tenant: a}, confine: {db: {one_of: a, required: false}}", "get_rows"),
        ("bind: {tenant: a}, expose: {db: {required: false}}", "get_rows"),
        ("bind: {tenant: {claim: org}, region: eu}", "get_rows"),
        ("expose: [tenant], tools: {drop: {bind: {db: a}}}", "get_rows"),
        ("values: {v: {claim: v}}, confine: {db: {one_of: '${value:v}'}}, bind: {region: eu}", "drop"),
        ("values: {v: {claim: v}}, bind: {db: 'x${value:v}', region: eu}", "drop"),
    ],
)
def test_these_tools_are_offered_and_the_others_are_unknown(policy, offered):
    shop = Enforced(f"{{{policy}}}", *TOOLS)
    assert list(shop.listing()) == offered.split()
    for name in {*ALL.split(), "no_such"} - {*offered.split()}:
        assert shop.refusal(name).as_error()["message"] == f"Unknown tool: {name!r}"


def test_the_summary_names_what_it_closed_and_how_to_open_it():
    assert "outside the scope: 'drop', 'get_zone' (open one with" in Enforced("bind: {tenant: a}", *TOOLS).summary


@pytest.mark.parametrize(("source", "count"), [("{claim: org}", 3), ("acme", 1)])
def test_a_value_in_the_servers_url_keeps_every_tool_in_scope_if_it_varies(source, count):
    shop = Enforced(f"{{values: {{org: {source}}}, bind: {{tenant: a}}}}", *TOOLS, target_values=frozenset(["org"]))
    assert len(shop.listing()) == count


def test_a_servers_own_secure_parameter_counts_as_a_pin_unless_it_is_optional_or_a_secret():
    schemas = {"pin": obj("a", a=TEXT), "optional": obj(a=TEXT), "secret": obj("a", a={**TEXT, "writeOnly": True})}
    native = [tool(name) | {"secureInputSchema": schema} for name, schema in schemas.items()]
    assert list(Enforced("bind: {tenant: a}", TOOLS[0], *native).listing()) == ["get_rows", "pin"]


def test_a_pin_that_the_schema_marks_as_a_secret_gives_no_scope():
    assert len(Enforced("bind: {key: a}", tool("a", key={**TEXT, "format": "password"}), tool("b")).listing()) == 2


def test_a_new_tool_stays_closed_and_so_does_one_that_loses_its_ruled_parameter():
    shop = Enforced("{only: [drop], confine: {db: {except: a}}}", *TOOLS)
    shop.relist(tool("drop", database=TEXT), tool("connect"))
    assert shop.refusal("drop").reason == shop.refusal("connect").reason == "unknown_tool"


def test_a_tool_that_is_listed_twice_or_without_a_schema_is_hidden():
    assert Enforced("{}", tool("a", x=TEXT), tool("a", y=TEXT), {"name": "b"}).listing() == {}


def test_a_verdict_is_kept_for_as_long_as_its_definition():
    shop = Enforced("bind: {tenant: a}", *TOOLS)
    assert shop.decide("get_rows").operation is shop.decide("get_rows").operation


def test_under_reviewed_a_look_alike_of_a_confined_name_is_never_and_its_tool_stays():
    shop = Enforced("{reviewed: [], confine: {db: {except: a}}}", tool("a", db=TEXT), tool("twin", DB=TEXT))
    assert shop.refusal("twin", {"DB": "a"}).reason == "out_of_bounds" and "DB" not in repr(shop.shown("twin"))


@pytest.mark.parametrize(
    ("claims", "is_offered"),
    [
        ({"scope": "read write", "realm": {"plan": "team"}}, True),
        ({"scp": ["write"], "realm.plan": ["free", "gold"]}, True),
        ({"scope": "writer", "realm": {"plan": "team"}}, False),
        ({"scope": "write", "realm": {"plan": "free"}}, False),
        ({"scope": "write"}, False),
        (None, False),
    ],
)
def test_a_tool_whose_require_fails_is_neither_listed_nor_known(claims, is_offered):
    shop = Enforced("{require: {realm.plan: [team, gold]}, tools: {drop: {require: {scope: write}}}}", *TOOLS)
    assert ("drop" in shop.listing(claims=claims)) == is_offered
    assert shop.decide("drop", claims=claims) if is_offered else shop.refusal("drop", claims=claims)


def test_a_parameter_that_was_not_reviewed_is_never():
    rows = array(obj(id=TEXT, note=TEXT, new=TEXT) | {"additionalProperties": True})
    listed = tool("t", db=TEXT, sql=TEXT, new=TEXT, options=obj(any=TEXT), rows=rows)
    listed["inputSchema"]["additionalProperties"] = True
    policy = "{bind: {db: a}, reviewed: [sql, options, rows.note], confine: {rows.id: {except: x}}}"
    shop = Enforced(policy, listed, tool("needs", "new", db=TEXT, new=TEXT))
    assert list(shop.listing()) == ["t"] and "new" not in repr(shop.listing())
    honest = {"sql": "q", "options": {"any": "x"}, "rows": [{"id": "1", "note": "n"}]}
    assert shop.sent("t", honest) == {**honest, "db": "a"}
    for arguments in ({"new": "x"}, {"rows": [{"new": "x"}]}, {"unlisted": "x"}, {"rows": [{"unlisted": "x"}]}):
        assert shop.refusal("t", arguments).reason in ("out_of_bounds", "unknown_argument")


OBSERVING = """
    observe: true
    bind: {tenant: a}
    confine: {region: {one_of: eu, append: "-1"}, key: never}
    tools: {search: {keep: {each: ., is: a}}, admin: {require: {role: admin}}}
    hide: [secret]
"""
OBSERVED = [*TOOLS, tool("search"), tool("admin"), tool("secret"), tool("login", "key", key=TEXT, tenant=TEXT)]


@pytest.mark.parametrize(
    ("name", "arguments", "reason"),
    [
        ("get_zone", {"region": "eu"}, None),
        ("get_zone", {"region": "us"}, "out_of_bounds"),
        ("get_zone", {}, "out_of_bounds"),
        ("get_zone", {"region": "eu", "unlisted": 1}, None),
        ("drop", {"db": "a"}, "unknown_tool"),
    ],
)
def test_observe_sends_a_call_unchanged_and_notes_what_would_be_refused(name, arguments, reason, caplog):
    shop = Enforced(OBSERVING, *OBSERVED)
    assert shop.sent(name, arguments) == arguments and shop.notes.would_refuse == reason
    assert ("would_refuse" in caplog.text) == bool(reason)


def test_observe_changes_no_schema_and_no_result():
    shop = Enforced(OBSERVING, *OBSERVED)
    assert [shop.listing()[each["name"]] for each in TOOLS[1:]] == TOOLS[1:] and "key" in repr(shop.shown("login"))
    for text, reason in [('["a"]', None), ('["a", "b"]', "out_of_bounds"), ("b", "out_of_bounds")]:
        assert shop.decide("search").finish(text_result(text)) == text_result(text)
        assert shop.notes.would_refuse == reason
    assert "observe is on" in shop.summary and "would be closed" in shop.summary


def test_observe_still_enforces_pins_require_and_the_lists():
    shop = Enforced(OBSERVING, *OBSERVED)
    assert shop.sent("get_rows", {"region": "us"}) == {"region": "us", "tenant": "a"}
    assert shop.refusal("get_rows", {"tenant": "b"}).reason == "collision"
    assert shop.refusal("admin").reason == shop.refusal("secret").reason == "unknown_tool"
    assert list(Enforced("{observe: true, only: ['get_*'], read_only: true}", *TOOLS).listing()) == ["get_rows"]


def test_observe_does_not_require_a_value_that_only_a_rule_needs():
    shop = Enforced("{observe: true, values: {v: {host: true}}, confine: {db: {one_of: '${value:v}'}}}", *TOOLS)
    assert shop.sent("drop", {"db": "a"}) == {"db": "a"} and shop.notes.would_refuse == "missing_value"


def test_many_confined_parameters_share_one_line_of_the_summary():
    wide = tool("wide", **{name: {"type": "string"} for name in "abcdef"})
    lines = Enforced("confine:" + "".join(f"\n  {name}: {{one_of: [x]}}" for name in "abcdef"), wide).summary
    assert "confined: 'a', 'b', 'c', 'd', 'e' and 1 more" in lines and "is confined" not in lines
