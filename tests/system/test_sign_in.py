"""Stock clients sign in through a real OpenID provider, knowing only the proxy's URL."""

import asyncio
import json
import subprocess

import pytest
from mcp import Client
from mcp.client.oauth import BrowserAuth, ClientCredentialsAuth

from tests.support.deployment import BY_CLAIM, Ledger, Replica
from tests.support.node import node_script
from tests.support.oidc import MACHINE, OidcProvider, log_in
from tests.support.processes import ROOT, stop

pytestmark = pytest.mark.system


@pytest.fixture(scope="module")
def provider(tmp_path_factory):
    with OidcProvider(tmp_path_factory.mktemp("provider")) as provider:
        yield provider


@pytest.fixture(scope="module")
def proxy(tmp_path_factory, provider):
    directory = tmp_path_factory.mktemp("proxy")
    with Ledger(directory) as ledger:
        proxy = Replica(directory, {})
        proxy.url = f"http://127.0.0.1:{proxy.port}"
        server = {"url": ledger.url, **BY_CLAIM}
        servers = {"orders": server, "refunds": server | {"require": {"scope": "orders:write"}}}
        auth = {"issuer": provider.url, "resource": proxy.url, "scopes": ["orders:read"]}
        proxy.configure({"auth": auth, "mcpServers": servers})
        with proxy:
            yield proxy


async def tenant_at(url, auth):
    async with Client(url, auth=auth) as client:
        return json.loads((await client.call_tool("echo", {})).content[0].text)["tenant"]


async def tenant_of(user, url):
    async with asyncio.TaskGroup() as browser:

        async def open_url(page):
            browser.create_task(asyncio.to_thread(log_in, page, user))

        return await tenant_at(url, BrowserAuth("test", open_url=open_url))


async def test_the_python_client_reaches_its_users_tenant_with_a_token_for_that_server_alone(proxy, provider):
    assert await tenant_of("alice", f"{proxy.url}/mcp/orders") == "acme"
    assert await tenant_of("bob", f"{proxy.url}/mcp/refunds") == "globex"
    tokens = provider.events[-1]
    assert {"orders:read", "orders:write"} <= set(tokens["scope"].split())
    headers = {"authorization": f"Bearer {tokens['access_token']}"}
    assert [proxy.wire(headers, path=f"/mcp/{name}").call("echo").status for name in ("refunds", "orders")] == [
        200,
        401,
    ]


async def test_the_python_client_uses_client_credentials(proxy, provider):
    url = f"{proxy.url}/mcp/orders"
    auth = ClientCredentialsAuth(url, issuer=provider.url, scopes=["orders:read"], **MACHINE)
    assert await tenant_at(url, auth) == "initech"


@pytest.mark.parametrize("sdk", ["v1", "v2"])
@pytest.mark.parametrize(("user", "tenant"), [("bob", "globex"), (None, "initech")])
def test_a_typescript_client_reaches_its_own_tenant_as_a_user_or_by_client_credentials(
    proxy, provider, sdk, user, tenant
):
    machine = {
        "clientId": MACHINE["client_id"],
        "clientSecret": MACHINE["client_secret"],
        "expectedIssuer": provider.url,
    }
    # Without a user, version 1 asks only for the scope that it is given.
    settings = {
        "sdk": sdk,
        "url": f"{proxy.url}/mcp/refunds",
        "machine": None if user else machine | {"scope": "orders:write"},
    }
    command = [*node_script(ROOT / "tests/system/signing_in_client.js"), json.dumps(settings)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as client:
        try:
            if user:
                log_in(client.stdout.readline().strip(), user)
            assert json.loads(client.stdout.readline()) == {"tenant": tenant}
        finally:
            stop(client)
