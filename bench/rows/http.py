"""The proxy as an HTTP listener, under 32 connections."""

import secrets
import subprocess

from bench import peers
from bench.calls import MANY, SECRET, Calls, Failure
from bench.drivers import CONNECTIONS
from bench.stage import PORT, script, stdio_upstream
from bench.turns import Comparison, cheapest, race
from mcp_secure_params.proxy.identity.auth import MAX_CACHED_LENGTH
from tests.support.issuer import Issuer, SigningKey
from tests.support.processes import ROOT, program
from tests.support.proxy import proxy_command
from tests.support.wire import LEGACY

RATE = "calls_per_cpu_second"
PLAIN = "Ours, plain path"
FIRST_RELEASE = "7c564db"
# Two runs of one program differ by up to this much.
NO_SLOWER = 0.95
CALLERS, SECRETS, DEPTH, RESULT_BYTES = 1000, 50, 20, 20_000


def exposing(stage, target, **calls):
    return stage.http(proxy_command(target, "--listen", PORT, "--expose", "tenant"), Calls(**calls))


def configured(stage, server, calls, connections=CONNECTIONS, **top_level):
    config = stage.file({"mcpServers": {"bench": server}, **top_level})
    return stage.http([program("mcp-secure-params"), "proxy", "--config", config, "--listen", PORT], calls, connections)


def bound_secrets(stage, count):
    stage.env |= {f"KEY{number}": secrets.token_urlsafe(30) for number in range(count)}
    return {f"key{number}": {"env": f"KEY{number}"} for number in range(count)}


def guarded(stage, issuer, callers, audit):
    """The tenant comes from a claim, a secret is bound, and each call is audited."""
    bearers = [issuer.bearer(f"user-{number}", org=f"t{number}") for number in range(callers)]
    bind = {"tenant": {"claim": "org"}, **bound_secrets(stage, 1)}
    server = {"url": stage.http_upstream("--secrets", 1), "bind": bind}
    calls = Calls(channel=None, tenants=callers, bearers=bearers)
    return configured(stage, server, calls, auth=issuer.auth, audit=str(audit))


def see_every_token(driver):
    """However short the run, no token is new to the proxy."""
    for _ in range(len(driver.calls.bearers) // CONNECTIONS):
        driver.round(0)
    return driver


def check_audited(driver, audit):
    """Stop the proxy, and fail unless its audit trail has every call."""
    driver.process.terminate()
    driver.process.wait()
    if (records := audit.read_bytes().count(b"\n")) != driver.calls.made:
        raise Failure(f"the audit trail has {records} records of {driver.calls.made} calls")


def toolbox(stage, plan):
    """HTTP to HTTP, beside Toolbox's secure `http` tool"""
    url = stage.http_upstream()
    drivers = {"Ours": exposing(stage, url), "Toolbox": stage.http(peers.toolbox(stage, url), Calls())}
    ours, theirs = race(drivers, plan)
    yield Comparison("HTTP to HTTP", RATE, ours, theirs, at_least=2)
    yield Comparison("HTTP to HTTP", "p99_ms", ours, theirs, at_most=1)


def release(stage, plan):
    """HTTP to HTTP, beside our own first release, which is taken from the repository's history"""
    archive = subprocess.run(["git", "archive", FIRST_RELEASE, "src"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        raise Failure(f"the repository has no commit {FIRST_RELEASE}; fetch its history, or leave out this row")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=stage.folder, check=True)
    url = stage.http_upstream()
    ours = exposing(stage, url)
    stage.env["PYTHONPATH"] = str(stage.folder / "src")
    series = race({PLAIN: ours, "Ours, 0.1.0": exposing(stage, url)}, plan)
    yield Comparison("HTTP to HTTP", RATE, *series, at_least=NO_SLOWER)


def fastmcp(stage, plan):
    """HTTP to HTTP, beside FastMCP's proxy with a hidden argument"""
    url = stage.http_upstream()
    drivers = {name: stage.http(command, Calls(channel=None)) for name, command in peers.fastmcp(PORT, url).items()}
    ours, *theirs = race({"Ours": exposing(stage, url), **drivers}, plan)
    best = cheapest("cpu_us", *theirs)
    for each in theirs:
        yield Comparison("HTTP to HTTP", RATE, ours, each, at_least=25 if each is best else None)


def production(stage, plan):
    """HTTP to HTTP with a JWT claim, a secret and the audit trail, beside our plain path"""
    issuer, audit = stage.enter_context(Issuer(key=SigningKey("RS256"))), stage.folder / "audit.jsonl"
    name = f"Ours, {CALLERS:,} tokens"
    driver = see_every_token(guarded(stage, issuer, CALLERS, audit))
    ours, plain = race({name: driver, PLAIN: exposing(stage, stage.http_upstream())}, plan)
    check_audited(driver, audit)
    yield Comparison("HTTP to HTTP with a JWT claim, a secret and the audit trail", RATE, ours, plain, at_least=0.7)


def gateways(stage, plan):
    """HTTP to stdio, beside mcp-proxy and supergateway"""
    command, legacy = stdio_upstream(), {"era": LEGACY, "channel": "arguments"}
    drivers = {
        "supergateway, modern client": stage.http(peers.supergateway(command), Calls(channel="arguments")),
        "supergateway, legacy client": stage.http(peers.supergateway(command), Calls(**legacy)),
        "mcp-proxy, legacy client": stage.http(peers.mcp_proxy(command), Calls(**legacy)),  # it has no modern era
        "Ours, legacy client": exposing(stage, command, era=LEGACY),
        "Ours, modern client": exposing(stage, command),
    }
    *theirs, ours_legacy, ours_modern = race(drivers, plan)
    best = cheapest("cpu_us", *theirs)
    yield Comparison("HTTP to stdio, legacy client", RATE, ours_legacy, best, at_least=2)
    yield Comparison("HTTP to stdio, modern client", RATE, ours_modern, best, at_least=2)
    for each in theirs:
        if each is not best:
            ours = ours_modern if each is theirs[0] else ours_legacy
            yield Comparison(f"HTTP to stdio, {ours.name.removeprefix('Ours, ')}", RATE, ours, each)


def inputs(stage, plan):
    """HTTP to HTTP on other inputs, beside our plain path"""
    url, with_secret = stage.http_upstream(), stage.http_upstream("--secrets", 1)
    talkative = stdio_upstream("--logs")
    nested = None
    for _ in range(DEPTH):
        nested = {"name": "node-<N>", "inner": nested}
    issuer = stage.enter_context(Issuer())
    uncached = MAX_CACHED_LENGTH // len(issuer.bearer()) + 1  # so each is forgotten before its next turn

    def exposed(url, calls, **rules):
        return configured(stage, {"url": url, "expose": ["tenant"], **rules}, calls)

    drivers = {
        PLAIN: exposing(stage, url),
        "SSE replies": exposing(stage, stage.http_upstream("--sse")),
        "Legacy client and server": exposing(stage, stage.http_upstream("--legacy-only"), era=LEGACY),
        "A new tenant on every call": exposing(stage, url, tenants=MANY),
        f"A stdio server that logs each call, {CALLERS:,} tenants": exposing(stage, talkative, tenants=CALLERS),
        "The same, with a new tenant on every call": exposing(stage, talkative, tenants=MANY),
        "A new ES256 token on every call, a secret, audit": guarded(stage, issuer, uncached, stage.folder / "audit"),
        "A new secret on every call": exposed(
            with_secret,
            Calls(values={"key0": SECRET}),
            expose={"tenant": {}, "key0": {"secret": True}},
        ),
        f"{SECRETS} bound secrets": exposed(
            stage.http_upstream("--secrets", SECRETS), Calls(), bind=bound_secrets(stage, SECRETS)
        ),
        f"Schemas and values {DEPTH} levels deep": exposed(
            stage.http_upstream("--depth", DEPTH),
            Calls(arguments={"filter": nested}, values={"scope": nested}),
            expose=["tenant", "scope"],
        ),
        f"A {RESULT_BYTES // 1000} kB result with a secret to mask": exposed(
            with_secret, Calls(arguments={"bytes": RESULT_BYTES}), bind=bound_secrets(stage, 1)
        ),
        "No proxy: the upstream alone": stage.http(script("upstream.py", "--port", PORT), Calls(channel="arguments")),
    }
    plain, *others = race(drivers, plan.shorter(2))
    for each in others:
        yield Comparison(each.name, RATE, each, plain)
