"""Where a policy is written: flags, a file and a profile, and the mistakes that stop a start."""

import json
import re

import jsonschema_rs
import pytest
import yaml

from mcp_secure_params.cli.arguments import UsageError
from mcp_secure_params.cli.rule_options import RuleOptions
from mcp_secure_params.config import profiles
from mcp_secure_params.config.layers import read_policy
from mcp_secure_params.core.errors import SettingsError
from mcp_secure_params.core.notation.node import node_of
from mcp_secure_params.policy import review
from mcp_secure_params.policy.policy import Policy
from tests.support.enforced import INTEGER, TEXT, Enforced, obj, policy_in, tool
from tests.support.processes import ROOT

TOOLS = [
    tool("query", tenant=TEXT, database=TEXT, port=INTEGER, request=obj(team_id=TEXT)),
    tool("get_order", id=TEXT, tenant=TEXT),
]


def test_flags_spell_the_same_policy_as_a_file():
    flags = RuleOptions(
        bind=["a=x=y"], expose=["b"], one_of=["c=1, 2", "c=true"], urls=["d=https://a.example"], under=["e=/srv"],
        only=["get_*"], hide=["x"], free=["y"], read_only=True, allow=["prompts"], profile="none",
    )  # fmt: skip
    assert flags.to_policy() == policy_in("""
        {bind: {a: x=y}, expose: [b], only: ["get_*"], hide: [x], free: [y], read_only: true, allow: [prompts],
         confine: {c: {one_of: [1, 2, true]}, d: {urls: "https://a.example"}, e: {under: /srv}}, profile: none}
    """)
    assert {("--one-of", "c=true"), ("--read-only",), ("--profile", "none")} <= set(flags.flags())


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"one_of": ["a="]}, "neither part empty"),
        ({"expose": ["a=b"]}, "a name alone"),
        ({"bind": ["a=b"], "one_of": ["a=c"]}, "two rules for 'a'"),
        ({"under": ["a=/b", "a=/c"]}, "two folders"),
    ],
)
def test_a_malformed_flag_is_refused(flags, cause):
    with pytest.raises(UsageError, match=cause):
        RuleOptions(**flags).to_policy()


@pytest.fixture
def above(tmp_path):
    """Reads a policy that names a file with another."""

    def read(in_file, own):
        (tmp_path / "base.yaml").write_text(in_file)
        return policy_in(f"policy: base.yaml\n{own}", tmp_path)

    return read


def test_the_rules_of_a_file_and_those_beside_it_must_all_pass(above):
    in_file = "{only: ['*r*'], confine: {database: {one_of: [a, b]}}, values: {v: b}}"
    shop = Enforced(above(in_file, "only: ['q*', x*]\nconfine: {database: {one_of: ['${value:v}', c]}}"), *TOOLS)
    assert list(shop.listing()) == ["query"] and shop.sent("query", {"database": "b"})
    assert {shop.refusal("query", {"database": each}).reason for each in "ac"} == {"out_of_bounds"}


@pytest.mark.parametrize(
    ("in_file", "own", "cause"),
    [
        ("bind: {tenant: a}", "expose: [tenant]", "has a source in the policy file too"),
        ("bind: {tenant: a}", "confine: {tenant: {except: b}}", "is pinned in the policy file"),
        ("bind: {tenant: a}", "tools: {query: {confine: {tenant: {except: b}}}}", "is pinned in the policy file"),
        ("tools: {query: {bind: {tenant: a}}}", "tools: {query: {confine: {tenant: never}}}", "is pinned in"),
        ("needs: [tenant]", "profile: git", "is a profile already"),
        ("needs: [tenant]", "", "the profile base also needs 'tenant'"),
        ("bind: {tenant: '${value:v}'}", "", "base.yaml:1:16: bind.tenant: no value 'v'"),
    ],
)
def test_a_file_cannot_be_undone_from_beside_it(above, in_file, own, cause):
    with pytest.raises(SettingsError, match=cause):
        above(in_file, own)


def test_a_users_pin_holds_on_a_tool_for_which_the_profile_has_a_rule(above):
    policy = above("{needs: [tenant], tools: {query: {confine: {tenant: {except: b}}}}}", "bind: {tenant: a}")
    assert Enforced(policy, *TOOLS).sent("query") == {"tenant": "a"}


GIT = [tool("git_status", repo_path=TEXT, brand_new=TEXT), tool("git_brand_new", repo_path=TEXT)]
GIT_SERVER = min(profiles.load("git").made_for.servers)


@pytest.mark.parametrize(
    ("policy", "name", "tools", "applies"),
    [
        ("bind: {repo_path: a}", GIT_SERVER, GIT, True),
        ("{expose: [repo_path], profile: git}", "other", GIT, True),
        ("{bind: {repo_path: a}, profile: none}", GIT_SERVER, GIT, False),
        ("bind: {repo_path: a}", "git_status", GIT, False),
        ("bind: {repo_path: a}", GIT_SERVER, GIT[1:], False),
        ("{bind: {brand_new: a}, allow: tools}", GIT_SERVER, GIT, False),
    ],
)
def test_a_profile_applies_to_a_server_with_its_name_its_tools_and_its_values(policy, name, tools, applies):
    shop = Enforced(policy, *tools, name=name)
    assert ("the profile git applies" in shop.summary) == applies
    assert ("git_brand_new" in shop.listing()) != applies
    assert not applies or "brand_new" not in repr(shop.listing())


def test_a_profile_with_only_some_of_its_values_stops_the_start():
    server, tools = min(profiles.load("github").made_for.servers), [tool("list_commits", owner=TEXT, repo=TEXT)]
    with pytest.raises(SettingsError, match="also needs 'owner'"):
        Enforced("bind: {repo: app}", *tools, name=server)
    assert "profile github-org applies" in Enforced("bind: {owner: acme}", *tools, name=server).summary
    assert "profile github applies" in Enforced("bind: {owner: acme, repo: app}", *tools, name=server).summary


@pytest.mark.parametrize(
    ("policy", "place", "cause"),
    [
        ("confine: {databse: never}", "1:11", "did you mean 'database'"),
        ("bind: {request.teamId: a}", "1:8", "did you mean 'request.team_id'"),
        ("tools: {get_order: {bind: {port: 1}}}", "1:28", "the tool 'get_order' has no parameter 'port'"),
        *((f"{key}: [qery]", "1:8", "did you mean 'query'") for key in ("only", "hide", "free")),
        ("tools: {'q*': {keep: {is: a}}}", "1:9", "has no tool 'q*'"),
        ("prompts: [report]", "1:11", "has no prompt 'report'"),
        ("confine: {port: {owned: {tool: get_ordr, at: a, is: b}}}", "1:11", "did you mean 'get_order'"),
        ("confine: {port: {owned: {tool: get_order, at: a, is: b}}}", "1:11", "under `as`"),
        ("confine: {port: {oneof: a}}", "1:18", "did you mean 'one_of'"),
        ("confine: {port: nevr}", "1:17", "never"),
        ("confine: {port: {required: true}}", "1:17", "needs a rule"),
        ("confine: {port: {append: a}}", "1:17", "needs a check beside it"),
        ("confine: {port: {one_of: []}}", "1:26", "at least one value"),
        ("confine: {port: {except: []}}", "1:26", "at least one pattern"),
        ("confine: {port: {except: ' '}}", "1:26", "cannot be empty"),
        ("confine: {port: {one_of: a, split: a, json: true}}", "1:17", "does not go with json"),
        ("confine: {port: {one_of: a, split: ''}}", "1:17", "split takes the separator"),
        ("confine: {port: {fits: [a]}}", "1:24", "expected a JSON Schema"),
        ("bind: {tenant: {env: hunter-2}}", "1:22", "the bare name"),
        ("bind: {tenant: {env: '${UNSET_HERE:-PATH}'}}", "1:22", "the bare name"),
        ("bind: {tenant: {env: UNSET_HERE}}", "1:22", "the variable UNSET_HERE is not set"),
        ("confine: {port: {fits: {maximun: 1}}}", "1:24", "did you mean 'maximum'"),
        ("confine: {port: {fits: {maximum: a}}}", "1:24", "maximum"),
        ("confine: {port: {fits: {}}}", "1:24", "expected a JSON Schema"),
        ("{values: {org: a}, bind: {tenant: '${value:orgs}'}}", "1:35", "did you mean 'org'"),
        ("tools: {query: {bind: {tenant: '${value:v}'}}}", "1:32", "no value 'v'"),
        ("values: {a: '${value:b}', b: '${value:a}'}", "1:1", "is made of itself"),
        ("{bind: {tenant: a}, confine: {tenant: never}}", "1:1", "under both bind and confine"),
        ("bind: {tenant: {header: Authorization}}", "1:25", "own credentials"),
        ("bind: {tenant: {header: 'X Y'}}", "1:25", "a header's name"),
        ("bind: {tenant: {claim: a, in_claim: b}}", "1:16", "in_claim goes with header or host"),
        ("bind: {tenant: {claim: []}}", "1:24", "needs the name of a claim"),
        ("values: {v: {host: false}}", "1:13", "host: true"),
        ("require: {plan: []}", "1:17", "at least one value"),
        ("require: {scope: 'a b'}", "1:18", "one scope"),
        ("require: {scp: a}", "1:11", "write scope"),
        ("profile: githb", "1:1", "did you mean 'github'"),
    ],
)
def test_a_mistake_stops_the_start_with_its_place(policy, place, cause):
    with pytest.raises(SettingsError) as caught:
        Enforced(policy, *TOOLS)
    assert str(caught.value).startswith(f"policy.yaml:{place}: ") and cause in str(caught.value)


def test_a_bound_value_that_does_not_fit_stops_the_start_unquoted():
    with pytest.raises(SettingsError, match=r"the bound value of .*port") as caught:
        Enforced("bind: {port: hunter2}", *TOOLS)
    assert "hunter2" not in str(caught.value)


def test_a_check_fails_when_a_rules_only_tool_had_to_be_hidden():
    twin = tool("twin", tenant=TEXT, Tenant=TEXT)
    shop = Enforced("bind: {tenant: a}", twin, *TOOLS)
    review.check_effect(shop.engine, shop.verdicts.values())
    shop = Enforced("bind: {tenant: a}", twin, tool("plain"))
    with pytest.raises(SettingsError, match="the rule for 'tenant' applies to no tool: 'twin' is hidden"):
        review.check_effect(shop.engine, shop.verdicts.values())


EVERY_KEY = """
    expose: {user: {in_claim: users}}
    values: {org: {claim: org, single: true}, v: {host: true}, h: {header: X-Team}, key: {file: "k/${value:org}"}}
    confine:
      a: {one_of: [shop, "r_*"], except: [b], split: ",", required: false}
      b: {one_of: {tool: t, at: id, with: {limit: 1}}}
      c: {owned: {tool: t, at: id, as: id, is: "${value:user}"}}
      d: {fits: {maximum: 1}, json: true, append: " x"}
      e: {under: /srv, subpath: ., urls: ["https://a.example"], sql: {dialect: sqlite, tables: [t]}}
      f: never
    tools: {t: {keep: {each: items, at: owner, is: a}, require: {scope: w}, reviewed: [a]}}
    <<: {only: [t], hide: [u], free: [t], read_only: true, observe: true, profile: none, allow: [tools]}
    resources: ["a://${value:org}/*"]
    prompts: [p]
"""


def test_the_configs_json_schema_covers_the_policy():
    validator = jsonschema_rs.validator_for(json.loads((ROOT / "docs/config.schema.json").read_text()))
    server = {"command": "x", **yaml.safe_load(EVERY_KEY)}
    assert policy_in(EVERY_KEY).observe and validator.is_valid({"mcpServers": {"a": server}})
    for wrong in ({"oneof": ["a"]}, {"owned": {"tool": "t"}}, "nevr"):
        assert not validator.is_valid({"mcpServers": {"a": server | {"confine": {"a": wrong}}}})


def test_a_policy_knows_whether_it_needs_a_token():
    policies = ["bind: {a: b, c: {header: X}}", "expose: {a: {in_claim: b}}", "tools: {t: {require: {plan: a}}}"]
    assert [policy_in(each).value_that_needs_token() for each in policies] == [None, "a", "plan"]


@pytest.mark.parametrize("page", ["policy", "rules", "confinement"])
def test_the_examples_in_the_docs_are_policies(page):
    examples = re.findall(r"^```yaml\n(.*?)^```", (ROOT / f"docs/{page}.md").read_text(), re.DOTALL | re.MULTILINE)
    assert examples
    for example in examples:
        given = yaml.safe_load(example)
        elsewhere = set(re.findall(r"\$\{value:(\w+)", example)).difference(given.get("expose", ()))
        assert read_policy(node_of({"values": dict.fromkeys(elsewhere, "x"), **given})) != Policy()
