"""What a policy costs: all of it at once, each rule alone, profiles at the start, and many tenants."""

import subprocess
import time
from dataclasses import dataclass
from functools import partial

from msgspec import json

from bench import peers
from bench.calls import Calls, Failure
from bench.rows.http import CALLERS, RATE, bound_secrets, check_audited, configured, see_every_token
from bench.stage import Stage, stdio_upstream
from bench.turns import Comparison, in_turns, race
from bench.upstream import tool
from mcp_secure_params.config import profiles
from tests.support.issuer import Issuer, SigningKey
from tests.support.processes import program
from tests.support.proxy import proxy_command
from tests.support.wire import LEGACY, connect

# The items in an input. The large one is near the limit of tokens that `sql` parses.
SMALL, LARGE = 2, 200
# One count is within the default limit of `tenant_links`, and the other far past it.
TENANTS = 500, 10_000
NO_RULE = "no_rule"


def policy(stage, plan):
    """HTTP to HTTP under a full policy, beside Toolbox's secure `http` tool with none"""
    issuer, audit = stage.enter_context(Issuer(key=SigningKey("RS256"))), stage.folder / "audit.jsonl"
    bearers = [issuer.bearer(f"user-{n}", org=f"t{n}", plan="team", scope="orders:read") for n in range(CALLERS)]
    lookup = tool("lookup", {"key0": {"type": "string"}, "database": {"type": "string"}, "limit": {"type": "integer"}})
    server = {
        "url": stage.http_upstream("--poses-as", stage.file({"tools": [lookup]})),
        "bind": {"tenant": {"claim": "org"}, **bound_secrets(stage, 1)},
        "require": {"plan": ["team", "enterprise"], "scope": "orders:read"},
        "confine": {"database": {"one_of": ["shop", "reports_*"]}, "limit": {"fits": {"maximum": 100}}},
    }
    calls = Calls(channel=None, tenants=CALLERS, bearers=bearers, arguments={"database": "reports_<N>", "limit": 20})
    ours = see_every_token(configured(stage, server, calls, auth=issuer.auth, audit=str(audit)))
    toolbox = stage.http(peers.toolbox(stage, stage.http_upstream()), Calls())
    series = race({"Ours, a full policy": ours, "Toolbox": toolbox}, plan)
    check_audited(ours, audit)
    path = "HTTP to HTTP with a JWT claim, a secret, the audit trail, `require`, `one_of` and `fits`"
    yield Comparison(path, RATE, *series, at_least=2)


@dataclass
class Case:
    """A rule on the parameter `value`, and what it admits. In a value, "<N>" stands for the call's number."""

    rule: object
    large: str
    """What a large input is."""
    value: object
    """A function of the number of items."""


def cases(folder):
    def names(count):
        return [f"reports_<N>_{n}" for n in range(count)]

    def paths(count):
        return [f"docs/<N>/part-{n}.md" for n in range(count)]

    def statement(count):
        terms = " or ".join(f"(item = 'i{n}' and total > <N>)" for n in range(count))
        return f"select item, sum(total) from public.orders where {terms} group by item"

    def tree(count):
        return {"any": [{"all": [{"field": f"f{n}", "is": "v<N>"}]} for n in range(count)]}

    children = {"type": "array", "items": {"$ref": "#"}}
    condition = {"properties": {"any": children, "all": children, "field": {"pattern": "^[a-z]"}, "is": True}}
    words = {"fits": {"not": {"pattern": "repo:"}}, "append": " repo:acme/app"}
    return {
        "one_of": Case({"one_of": ["shop", "reports_*"]}, "names", names),
        "except": Case({"except": ["main", "*.env", ".git/**"]}, "paths", paths),
        "under": Case({"under": str(folder)}, "paths", paths),
        "subpath": Case({"subpath": "docs"}, "paths", paths),
        "urls": Case(
            {"urls": ["https://docs.example.com/guide/", "https://*.example.org"]},
            "URLs",
            lambda count: [f"https://h{n}.example.org/a/<N>?page={n}" for n in range(count)],
        ),
        "sql": Case({"sql": {"dialect": "postgres", "tables": ["public.orders"]}}, "conditions", statement),
        "fits": Case({"fits": {**condition, "additionalProperties": False}}, "conditions", tree),
        "append": Case(words, "words", lambda count: " ".join(names(count))),
        "owned": Case(
            {"owned": {"tool": "owner", "at": "tenant", "is": "${value:tenant}"}},
            "characters of an id",
            lambda count: "<N>" + "x" * count,
        ),
        "never": Case("never", None, lambda count: None),
    }


def rules(stage, plan):
    """HTTP to HTTP under each rule, on a small and a large input, beside the same call without the rule"""
    confined = cases(stage.folder)
    tools = {name: {"confine": {"value": case.rule}} for name, case in confined.items()}
    listed = [tool(name, {}, value={}) for name in (NO_RULE, *confined)]
    answers = {"owner": '{"tenant": "t0"}'}
    listed.append({"name": "owner", "inputSchema": {"type": "object", "properties": {"value": {}, "tenant": {}}}})
    for count in (SMALL, LARGE):
        rows = [{"id": n, "owner": {"name": f"t{n % 2}"}, "title": f"Order {n}"} for n in range(count)]
        for name in (f"keep_{count}", f"{NO_RULE}_{count}"):
            answers[name] = json.encode({"answer": "<ANSWER>", "items": rows}).decode()
            listed.append(tool(name, {}))
        tools[f"keep_{count}"] = {"keep": {"each": "items", "at": "owner.name", "is": "${value:tenant}"}}
    url = stage.http_upstream("--poses-as", stage.file({"tools": listed, "answers": answers}))
    driver = configured(stage, {"url": url, "expose": ["tenant"], "tools": tools}, Calls(), connections=4)

    def compare(path, ruled, plain):
        def measure(calls):
            driver.calls = calls
            return driver.round(plan.seconds / 8)

        measure(ruled)
        measures = {"Ours": partial(measure, ruled), "No rule": partial(measure, plain)}
        return Comparison(path, "cpu_us", *in_turns(measures, plan.rounds))

    for name, case in confined.items():
        for count in (SMALL, LARGE) if case.large else (SMALL,):
            calls = [Calls(tool=each, arguments={"value": case.value(count)}) for each in (name, NO_RULE)]
            yield compare(f"`{name}`, {count:,} {case.large}" if case.large else f"`{name}`", *calls)
    for count in (SMALL, LARGE):
        calls = [Calls(tool=f"{each}_{count}", key="answer") for each in ("keep", NO_RULE)]
        yield compare(f"`keep`, {count:,} items, half of them dropped", *calls)


def tenants(stage, plan):
    """HTTP to HTTP where each tenant has its own URL, beside one tenant"""
    server = {"url": stage.http_upstream() + "/${value:tenant}", "bind": {"tenant": {"claim": "org"}}}
    issuer = stage.enter_context(Issuer(key=SigningKey("EdDSA")))
    bearers = [issuer.bearer(f"user-{n}", org=f"t{n}") for n in range(max(TENANTS))]
    drivers = {}
    for count in (1, *TENANTS):
        calls = Calls(channel=None, tenants=count, bearers=bearers[:count])
        driver = configured(stage, server, calls, auth=issuer.auth)
        drivers[f"Ours, {count:,} tenants" if count > 1 else "Ours, one tenant"] = see_every_token(driver)
    one, *others = race(drivers, plan)
    for count, each in zip(TENANTS, others, strict=True):
        yield Comparison(f"{count:,} tenants in turn, each with its own upstream", RATE, each, one)


def profile(stage, plan):
    """start to the first call's answer over stdio with the profile `git`, beside none; and the reading of each"""
    subprocess.run(["git", "init", "-q", stage.folder], check=True)
    # The real server takes so long to start that it would hide the difference, so the upstream poses as it.
    with connect([program("mcp-server-git")], LEGACY, stderr=subprocess.DEVNULL) as git:
        pose = {"serverInfo": git.initialized.result["serverInfo"], "tools": list(git.tools().values())}
    upstream = stdio_upstream("--poses-as", stage.file({**pose, "answers": {"git_status": "clean"}}))

    def first_answer(*flags):
        with Stage() as fresh:
            started = time.perf_counter()
            driver = fresh.stdio(proxy_command(upstream, "--bind", f"repo_path={stage.folder}", *flags), Calls())
            answer = driver.request("tools/call", {"name": "git_status"})["content"][0]["text"]
            elapsed = time.perf_counter() - started
            option = {"name": "git_diff", "arguments": {"target": "--output=x"}}
            if answer != "clean" or not (flags or driver.request("tools/call", option).get("isError")):
                raise Failure("the call was not answered, or the profile did not apply")
            return {"start_ms": elapsed * 1e3}

    measures = {"Ours": first_answer, "`--profile none`": partial(first_answer, "--profile", "none")}
    yield Comparison("Start to first answer, with a profile", "start_ms", *in_turns(measures, plan.rounds), at_most=1.2)

    def read(name):
        started = time.process_time()
        profiles.load.__wrapped__(name)
        return {"cpu_ms": (time.process_time() - started) * 1e3}

    read("git")  # the first reading imports the parser
    others = [name for name in profiles.names() if name != "git"]
    git, *others = in_turns({f"`{name}`": partial(read, name) for name in ("git", *others)}, plan.rounds)
    for each in others:
        yield Comparison(f"Reading the profile {each.name}", "cpu_ms", each, git)
