"""The client and the proxy offer the same tools and give the same verdicts, for generated catalogues and calls."""

import json
import random

import pytest

from mcp_secure_params import CallRefused, SecureClient
from tests.client.raw_server import raw_server, text, tool
from tests.support.proxy import through_proxy
from tests.support.wire import MODERN

TEXT = {"type": "string"}
REQUEST = {"type": "object", "properties": {"org": TEXT, "note": TEXT}}
PARAMETERS = {
    **dict.fromkeys(["tenant", "Tenant", "database", "branch", "order_id", "query", "admin", "note"], TEXT),
    "limit": {"type": "integer"},
    "request": REQUEST,
}
CHOICES = {
    "database": ["shop", "reports_eu", "payroll", None, 7],
    "branch": ["dev", "MAIN"],
    "order_id": ["acme-1", "globex-1", ""],
    "query": ["shoes", "org:globex"],
    "limit": [5, 500, "5"],
    "request": [{"note": "x"}, {"org": "globex"}, {"ORG": "globex"}, "x"],
}
POLICY = {
    "expose": ["tenant"],
    "bind": {"request.org": "${value:tenant}"},
    "confine": {
        "database": {"one_of": ["shop", "reports_*"]},
        "branch": {"except": ["main"]},
        "order_id": {"owned": {"tool": "owner_of", "at": "tenant", "is": "${value:tenant}"}},
        "query": {"fits": {"not": {"pattern": "org:"}}, "append": " org:${value:tenant}"},
        "limit": {"fits": {"maximum": 100}},
        "admin": "never",
    },
    "hide": ["owner_of", "t1*"],
    "free": ["t2*"],
}


def catalogue(chance):
    tools = [tool("owner_of", {"type": "object", "properties": {"order_id": TEXT}})]
    for number in range(60):
        names = chance.sample(sorted(PARAMETERS), chance.randint(0, 4))
        schema = {"type": "object", "properties": {name: PARAMETERS[name] for name in names}}
        tools.append(tool(f"t{number}", schema | {"required": names[: chance.randint(0, 1)]}))
    return [*tools, {**tools[-1], "description": "listed twice"}]


def answer(request):
    arguments = request.params.get("arguments", {})
    if request.params["name"] == "owner_of":
        return text(json.dumps({"tenant": arguments["order_id"].partition("-")[0]}))
    return text(json.dumps(arguments, sort_keys=True))


@pytest.mark.parametrize("seed", range(2))
async def test_the_same_tools_and_the_same_verdicts(tmp_path, seed):
    chance, outcomes = random.Random(seed), set()
    (policy := tmp_path / "policy.json").write_text(json.dumps(POLICY))
    with raw_server(MODERN, "http") as server:
        server.tools = catalogue(chance)
        server.on_call(answer)
        with through_proxy("stdio", MODERN, server.target, "--policy", policy) as wire:
            async with SecureClient(server.target, policy=policy, bind={"tenant": "acme"}) as client:
                listed = wire.tools()
                offered = {
                    each.name: (each.input_schema, client.secure_schema(each.name)) for each in await client.all_tools()
                }
                assert offered == {name: (t["inputSchema"], t.get("secureInputSchema")) for name, t in listed.items()}

                for chosen in chance.choices([*listed] * 8 + [each["name"] for each in server.tools], k=120):
                    declared = next(each for each in server.tools if each["name"] == chosen)["inputSchema"][
                        "properties"
                    ]
                    names = [name for name in PARAMETERS if chance.random() < (0.8 if name in declared else 0.02)]
                    names = [name for name in names if name != "tenant" or chance.random() < 0.1]
                    arguments = {name: chance.choice(CHOICES.get(name, ["x"])) for name in names}
                    values = {"tenant": "acme"} if "secureInputSchema" in listed.get(chosen, ()) else None
                    reply = wire.call(chosen, arguments, values)
                    proxys = (
                        reply.error["data"]["reason"]
                        if "error" in reply.message
                        else (reply.result.get("isError", False), reply.text)
                    )
                    try:
                        result = await client.call_tool(chosen, arguments)
                        clients = (result.is_error, result.content[0].text)
                    except CallRefused as refusal:
                        clients = refusal.reason
                    assert clients == proxys, (chosen, arguments)
                    outcomes.add(clients[0] if isinstance(clients, tuple) else clients)
    assert outcomes == {True, False, "collision", "unknown_tool"}
