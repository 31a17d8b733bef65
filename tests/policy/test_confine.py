"""What holds for every rule under `confine`, and the rules that need nothing but the value."""

from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcp_secure_params.core.errors import Refusal
from mcp_secure_params.core.masking import MARKER
from mcp_secure_params.policy import judging
from tests.support.enforced import INTEGER, NULL, TEXT, Enforced, array, obj, tool


class Confined(Enforced):
    """One tool, whose parameter `p` has `rule`. The value `v` is the caller's claim of that name."""

    def __init__(self, rule, schema=TEXT, v="acme"):
        super().__init__(f"values: {{v: {{claim: v}}}}\nallow: tools\nconfine:\n  p: {rule}", tool("t", p=schema))
        self.claims = {"v": v}

    def passes(self, value):
        return self.sent("t", {"p": value}, claims=self.claims).get("p")

    def fault(self, value):
        refused = self.refusal("t", {"p": value}, claims=self.claims)
        assert refused.reason == "out_of_bounds" and "acme" not in refused.message
        return refused.message

    @property
    def schema(self):
        return self.shown("t")["properties"]["p"]


@pytest.mark.parametrize(
    ("rule", "admitted", "refused"),
    [
        (
            '{one_of: [shop, "rep_*"]}',
            ["shop", "rep_a-1.b"],
            ["Shop", "shop ", "rep_*", "rep_", "rep_a..b", "rep_a/b", "rep_a\n"],
        ),
        ("{one_of: [1, true]}", [1, "1", True], [2, "1.0", False, "true", {"a": 1}, [[1]], [None]]),
        ('{one_of: ["${value:v}", "${value:v}.*"]}', ["acme", "acme.a"], ["acme.*", "acme2", "x.acme.a", "acmeXa"]),
        ("{one_of: [a, b]}", [["a", "b"]], [["a", "c"], [], '["a"]']),
        (
            '{except: [main, "rel/*"]}',
            ["dev", "mainly", ["a"], 1],
            ["MAIN", " main", "ma\u200din", "x/../main", "rel/1"],
        ),
        ("{except: [main, true]}", [False], ["main\0x", "\uff4dain", ["a", "main"], {"a": 1}, True, "x" * 8193]),
        ('{except: ["${value:v}"]}', ["rival"], ["ACME"]),
        ("{fits: {maximum: 100}}", [100], [101, Decimal("100.5")]),
        ("{fits: {maxItems: 1}}", [["a"], []], [["a", "b"]]),
        ('{fits: {pattern: "^${value:v}-\\\\d+$"}}', ["acme-1"], ["rival-1", "acme-"]),
        ('{fits: {properties: {org: {const: "${value:v}"}}}}', [{"org": "acme"}], [{"org": "rival"}]),
        (
            '{fits: {propertyNames: {not: {const: $out}}, additionalProperties: {$ref: "#"}, items: {$ref: "#"}}}',
            [{"a": [{"b": 1}]}],
            [{"a": [{"$out": 1}]}, '{"$out": 1}', ' [{"$out": 1}]'],
        ),
        ("never", [None], ["", [], False]),
    ],
)
def test_a_rule_admits_these_values_and_refuses_those(rule, admitted, refused):
    p = Confined(rule, {})
    assert [p.passes(value) for value in admitted] == admitted
    assert all(p.fault(value).startswith("The argument 'p' ") for value in refused)


@pytest.mark.parametrize(
    "rule", ['{one_of: "${value:v}"}', '{one_of: "${value:v}_*"}', '{fits: {pattern: "^${value:v}"}}']
)
def test_a_value_is_literal_in_a_pattern(rule):
    for value in ("*", ".*", "x|"):
        Confined(rule, v=value).fault("rival_1")


def test_a_value_is_literal_in_except():
    assert Confined('{except: "${value:v}"}', v="*").passes("dev") == "dev"


def test_the_list_may_be_one_value():
    for rule in ('{one_of: "${value:v}"}', '{fits: {enum: "${value:v}"}}'):
        p = Confined(rule, v=["a", "b"])
        assert p.passes("b") == "b" and p.fault("c")
    assert Confined('{except: "${value:v}"}', v=["a", "b"]).fault("b")


def test_a_value_that_breaks_a_schema_refuses_the_call():
    p = Confined('{fits: {maximum: "${value:v}"}}', INTEGER)
    assert p.refusal("t", {"p": 1}, claims=p.claims).reason == "invalid_value"


def test_except_sees_a_path_once_it_is_resolved(tmp_path):
    (tmp_path / "link").symlink_to(".env")
    p = Confined(f'{{under: "{tmp_path}", except: [.env, ".git/**", /top, "a/**/z", .]}}')
    for path in ("link", "a/../.env", "sub/.ENV", ".env.", ".git", "x/.git/config", "top/a", "a/b/c/z", "."):
        p.fault(path)
    for path in (".environment", "sub/top", "a/b"):
        assert p.passes(path) == str(tmp_path.resolve() / path)


def test_rules_combine_and_all_must_pass():
    p = Confined('{one_of: "db_*", except: db_admin, fits: {maxLength: 8}}')
    assert p.passes("db_shop") and all(map(p.fault, ["shop", "db_admin", "db_shopping"]))


def test_append_comes_after_the_checks_and_cannot_be_left_out():
    rule = '{fits: {pattern: "^[^:]+$"}, append: " org:${value:v}"}'
    p = Confined(rule, {})
    assert (p.passes("bug"), p.passes(None), p.passes(["a"])) == ("bug org:acme", " org:acme", ["a org:acme"])
    assert all(map(p.fault, ["org:rival", 1, []]))
    assert p.refusal("t", {"p": "bug"}, claims={"v": "a OR b"}).reason == "invalid_value"
    nested = Enforced('confine: {a.p: {fits: {maxLength: 9}, append: " x"}}', tool("t", a=obj(p=TEXT)))
    assert nested.sent("t") == {"a": {"p": " x"}}


def test_split_judges_each_item_and_sends_what_was_checked():
    p = Confined('{one_of: [a, b], split: ","}', {})
    assert (p.passes("a, b"), p.passes(["a", "b , a"])) == ("a,b", ["a", "b,a"])
    assert all(map(p.fault, ["a,c", "a,", "", ["a,c"], []]))


def test_an_item_may_not_resolve_to_two(tmp_path):
    (tmp_path / "link").symlink_to("a,/etc")
    assert "holds ','" in Confined(f'{{under: "{tmp_path}", split: ","}}').fault("link")


def test_json_judges_what_a_string_spells_and_writes_it_anew():
    p = Confined("{fits: {properties: {a: {const: 1}}}, json: true}")
    assert p.passes('{"a": 2, "\\u0061": 1, "n": 0.10}') == '{"a":1,"n":0.10}'
    assert p.fault('{"a": 2}') and "must be JSON" in p.fault("{a: 2}")
    assert "empty" in Confined("{one_of: [a], json: true}").fault("[]")


def test_a_value_must_have_the_type_that_the_server_declares():
    assert "not of the type" in Confined("{fits: {maximum: 100}}", INTEGER).fault("1000")
    assert "not of the type" in Confined("{fits: {items: {maximum: 100}}}", array(INTEGER)).fault(["1000"])
    assert Confined("{except: a}").passes("[1]") == "[1]"
    assert Confined("{except: a}", {**TEXT, "enum": ["b"]}).passes("c"), (
        "the rest of its schema is the server's business"
    )
    assert Confined("{except: a}", array(True)).passes(["b"])
    assert Confined("{except: a}", {"anyOf": [TEXT, NULL]}).passes("[draft] b") == "[draft] b"
    assert "JSON inside a string" in Confined("{except: a}", {"anyOf": [TEXT, NULL]}).fault("null")


@pytest.mark.parametrize("rule", ["{one_of: [a]}", "{subpath: docs}", "{except: a, required: true}"])
def test_a_scoping_rule_makes_its_parameter_required(rule):
    p = Confined(rule, {**TEXT, "default": "everything"})
    assert p.shown("t")["required"] == ["p"] and "default" not in p.schema
    assert "is required" in p.fault(None) and "is required" in p.refusal("t").message


@pytest.mark.parametrize(
    "rule", ["{one_of: [a], required: false}", "{subpath: .}", "{except: a}", "{fits: {const: a}}"]
)
def test_any_other_may_be_absent_and_null_counts_as_that(rule):
    p = Confined(rule)
    assert not p.shown("t").get("required") and p.sent("t") == p.sent("t", {"p": None}) == {}


@pytest.mark.parametrize(
    ("rule", "schema", "shown"),
    [
        ("{one_of: [a, b]}", TEXT, {**TEXT, "enum": ["a", "b"]}),
        ("{one_of: [a, b]}", {"enum": ["b", "c"]}, {"enum": ["b"]}),
        ("{one_of: [1, 2]}", array(INTEGER), array({**INTEGER, "enum": [1, 2]})),
        ("{one_of: [a]}", {"anyOf": [TEXT, NULL]}, {"anyOf": [{**TEXT, "enum": ["a"]}, NULL]}),
        ('{one_of: [a], split: ","}', TEXT, {**TEXT, "description": "Each item must be one of 'a'."}),
        ('{one_of: "a*"}', {}, {"description": "Must be one of 'a*', where * stands for any name."}),
        ("{fits: {maximum: 9, minimum: 1}}", {"maximum": 5, "minimum": 0}, {"maximum": 5, "minimum": 1}),
        ("{fits: {pattern: a}}", {"pattern": "b"}, {"pattern": "b", "allOf": [{"pattern": "a"}]}),
        ("{fits: {maxItems: 2}}", array(TEXT), {**array(TEXT), "maxItems": 2}),
        ("{fits: {maxItems: 2}, json: true}", TEXT, TEXT),
        ("{except: main}", {"description": "A branch."}, {"description": "A branch. Must not be 'main'."}),
    ],
)
def test_the_schema_shows_the_bounds_that_are_constants(rule, schema, shown):
    assert Confined(rule, schema).schema == shown


@pytest.mark.parametrize(
    "rule",
    [
        *('one_of: [a, "${value:v}"]', 'one_of: "${value:v}_*"', 'except: "${value:v}"', 'subpath: "a/${value:v}"'),
        *('fits: {enum: ["${value:v}"]}', 'under: "/srv/${value:v}"', 'urls: "https://${value:v}.example"'),
        'fits: {maxLength: 1}, append: "${value:v}"',
    ],
)
def test_neither_the_schema_nor_a_refusal_shows_a_value(rule):
    shop = Enforced(f"values: {{v: acme}}\nconfine: {{p: {{{rule}}}}}", tool("t", p={}))
    assert "acme" not in repr(shop.listing()) + shop.summary and "value:" not in repr(shop.listing())
    assert "enum" not in shop.shown("t")["properties"]["p"]

    @given(st.text("a/.:_*", max_size=6) | st.lists(st.integers(0, 1), max_size=1))
    def check(value):
        try:
            shop.sent("t", {"p": value})
        except Refusal as refused:
            assert "acme" not in repr(refused.as_error())

    check()


def test_the_description_of_fits_is_its_advice():
    p = Confined("{fits: {maxLength: 1, description: Use one letter.}}")
    assert p.schema["description"] == "Use one letter." and p.fault("ab").endswith("Use one letter.")


def test_never_takes_the_parameter_out_of_the_schema_or_closes_a_tool_that_needs_it():
    tools = tool("may", all=TEXT, a=obj(all=TEXT, b=TEXT)), tool("must", "all", all=TEXT)
    shop = Enforced("confine: {all: never, a.all: never}", *tools)
    assert list(shop.listing()) == ["may"] and "all" not in repr(shop.listing())
    assert shop.refusal("may", {"a": {"all": "x"}}).reason == "out_of_bounds"
    assert shop.sent("may", {"all": None, "a": {"b": "x"}}) == {"a": {"b": "x"}}


def test_a_confined_name_cannot_be_passed_in_another_spelling_or_to_a_tool_that_does_not_list_it():
    anything = {"name": "any", "inputSchema": obj(db=TEXT, a=obj(db=TEXT)) | {"additionalProperties": True}}
    shop = Enforced("confine: {db: {except: x}, a.db: {except: x}}", anything, tool("none"), tool("twin", DB=TEXT))
    for name, arguments in [("any", {"DB": "x"}), ("any", {"a": {"DB": "x"}}), ("none", {"db": "x"})]:
        assert shop.refusal(name, arguments).reason == "unknown_argument"
    assert shop.sent("any", {"other": 1}) == {"other": 1}
    assert "'DB' is a look-alike of 'db'" in shop.summary and "twin" not in shop.listing()


def test_a_confined_tool_takes_no_unlisted_argument_and_no_masked_secret():
    p = Confined("{except: x}")
    assert p.refusal("t", {"alias": "x"}).reason == "unknown_argument"
    assert p.refusal("t", {"p": MARKER}).reason == "masked_value"


def test_a_tools_own_rule_adds_to_the_servers_and_takes_a_parameter_from_its_pin():
    policy = "{bind: {db: a}, confine: {p: {except: x}}, tools: {t: {confine: {db: {one_of: b}, p: {except: y}}}}}"
    shop = Enforced(policy, tool("t", db=TEXT, p=TEXT), tool("u", db=TEXT, p=TEXT))
    assert shop.sent("t", {"db": "b"}) == {"db": "b"} and shop.sent("u", {"p": "y"}) == {"db": "a", "p": "y"}
    assert {shop.refusal("t", {"db": "b", "p": p}).reason for p in "xy"} == {"out_of_bounds"}


def test_a_structure_is_bounded_in_size_and_a_list_in_time(monkeypatch):
    large = "x" * judging.MAX_STRUCTURE_CHARACTERS
    assert Confined("{fits: {minLength: 1}}").passes(large + "x")
    for rule, value in [
        ("", [large]),
        (", json: true", f'"{large}"'),
        (', split: ","', f"{large},"),
        ("", f"[{large}"),
    ]:
        assert "characters" in Confined(f"{{fits: {{minLength: 1}}{rule}}}", {}).fault(value)
    monkeypatch.setattr(judging, "MAX_JUDGING_SECONDS", -1)
    p = Confined("{one_of: a, except: b}", {})
    assert p.passes("a") and "seconds" in p.fault(["a", "a"])
    nested = Enforced("confine: {a.p: {one_of: a}}", tool("t", a=array(obj(p=TEXT))))
    assert "seconds" in nested.refusal("t", {"a": [{"p": "a"}] * 2}).message


@pytest.mark.parametrize(
    "value", [Decimal("9" * 5000), Decimal("1e999999999"), Decimal("NaN"), "\ud800", ["\ud800"]], ids="abcde"
)
@pytest.mark.parametrize("rule", ["{one_of: [1, 'a*']}", "{fits: {type: integer, maximum: 1}}"])
def test_a_value_that_cannot_be_written_out_is_refused(rule, value):
    assert Confined(rule, {}).fault(value)


SLOPPY = {"type": "string", "required": False, "maxLength": "10", "$ref": "#/$defs/Gone"}


@pytest.mark.parametrize("policy", ["bind: {db: a}", "confine: {db: {one_of: a}}", "bind: {a.db: a}"])
def test_a_sloppy_keyword_on_an_untouched_parameter_is_passed_on(policy):
    shop = Enforced(policy, tool("t", db={**TEXT, "required": True}, a=obj(db=TEXT), note=SLOPPY))
    assert shop.shown("t")["properties"]["note"] == SLOPPY


def test_a_sloppy_keyword_beside_a_type_leaves_that_in_force_and_gos_nil_counts_as_absent():
    listed = tool("t", n={**INTEGER, "required": False})
    listed["inputSchema"]["required"] = None
    shop = Enforced("confine: {n: {fits: {maximum: 9}}}", listed)
    assert shop.sent("t", {"n": 1}) and shop.refusal("t", {"n": "10"}).reason == "out_of_bounds"


def test_a_sloppy_keyword_on_a_pin_or_its_path_hides_the_tool():
    assert Enforced("bind: {db: a}", tool("t", db=SLOPPY)).listing() == {}
    assert Enforced("bind: {a.db: a}", tool("t", a=obj(db=TEXT) | {"$ref": "#/$defs/Gone"})).listing() == {}


def test_a_rule_does_not_look_into_a_tool_or_a_parameter_that_it_does_not_concern():
    strange = {
        "name": "t",
        "inputSchema": obj(p=TEXT, db=TEXT) | {"anyOf": [{"required": ["p"]}, {"required": ["db"]}]},
    }
    invalid = {"name": "u", "inputSchema": {"type": "object", "minProperties": "one"}}
    shop = Enforced("confine: {p: {except: x}, a.b: never}", strange, invalid, tool("v", a=obj(b=TEXT)))
    assert shop.sent("t", {"p": "y"}) and shop.listing()["u"] == invalid


@pytest.mark.parametrize(
    ("rule", "refused"),
    [
        ("[22, 0]", [22, 22.0, Decimal("22.00"), Decimal("2.2E+1"), -0.0]),
        ("[0.50, 3.0]", [0.5, 3]),
        ('["2*0"]', [200, Decimal("2E+2")]),
    ],
)
def test_except_refuses_a_number_however_it_is_written(rule, refused):
    confined = Confined(f"{{except: {rule}}}", {"type": "number"})
    assert all("not allowed" in confined.fault(value) for value in refused)
    assert [confined.passes(value) for value in (23, 22.5)] == [23, 22.5]


def test_one_of_admits_a_listed_number_however_it_is_written_and_sends_an_integer_as_one():
    confined = Confined("{one_of: [0, 1.0, 2.50, 7]}", {"type": "number"})
    assert [repr(confined.passes(value)) for value in (0.0, 1, 2.5, Decimal("7.0"))] == ["0", "1", "2.5", "7"]
    assert all(confined.fault(value) for value in (2, 7.5, Decimal("1E+999999999")))


@pytest.mark.parametrize(
    ("rule", "schema", "within", "outside"),
    [("{except: [main]}", TEXT, "dev", "main"), ("{fits: {maximum: 100}}", INTEGER, 10, 500)],
)
def test_a_parameter_cannot_be_left_out_if_its_default_is_out_of_bounds(rule, schema, within, outside):
    assert Confined(rule, {**schema, "default": within}).passes(None) is None
    confined = Confined(rule, {**schema, "default": outside})
    assert "its default is not allowed" in confined.fault(None)
    assert "its default is not allowed" in confined.refusal("t", {}, claims=confined.claims).message
    assert confined.passes(within) == within


@pytest.mark.parametrize(
    ("rule", "message"),
    [("{never: true, required: false}", "never stands alone"), ('{one_of: "${value:zebra}"}', "host: true")],
)
def test_a_natural_mistake_is_told_what_to_write(rule, message):
    with pytest.raises(ValueError, match=message):
        Enforced(f"confine:\n  p: {rule}", tool("t", p=TEXT))
