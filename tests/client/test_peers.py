"""Our client against servers that others wrote."""

import pytest

from mcp_secure_params import CallRefused, SecureClient
from tests.client.git_server import git_server, repository
from tests.support.processes import toolbox_server

pytestmark = pytest.mark.system


async def test_a_secure_sqlite_tool_of_the_real_toolbox_needs_no_configuration(tmp_path):
    with toolbox_server(tmp_path) as url:
        async with SecureClient(url) as client:
            for tenant, total in (("acme", "10"), ("globex", "99")):
                with client.bound({"tenant": tenant}):
                    result = await client.call_tool("orders", {"item": "anvil"})
                assert total in result.content[0].text
            assert "tenant" not in (await client.list_tools()).model_dump_json()
            assert client.secure_schema("orders")["required"] == ["tenant"]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_pinning_confines_the_real_git_server_to_one_repository(tmp_path, mode, capfd):
    mine, theirs = repository(tmp_path, "mine"), repository(tmp_path, "theirs")
    async with SecureClient(git_server(), bind={"repo_path": mine}, pin=["repo_path"], mode=mode) as client:
        tools = (await client.list_tools()).tools
        assert len(tools) >= 12
        assert not any("repo_path" in tool.model_dump_json() for tool in tools)
        assert "Start mine" in (await client.call_tool("git_log")).content[0].text
        with pytest.raises(CallRefused):
            await client.call_tool("git_log", {"repo_path": str(theirs)})
        with client.bound({"repo_path": tmp_path / "CANARY"}):
            failed = await client.call_tool("git_log")
    assert failed.is_error and "***" in failed.content[0].text
    assert "CANARY" not in failed.model_dump_json() + capfd.readouterr().err
