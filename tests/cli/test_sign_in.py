"""How a stored sign-in is used, renewed and kept to its owner. tests/system has `login` itself."""

import asyncio
import json
import threading

import msgspec
import pytest

from mcp_secure_params.cli.choosing import by_flags
from mcp_secure_params.cli.connecting import connected
from mcp_secure_params.cli.login import logout
from mcp_secure_params.cli.rule_options import NO_RULES
from mcp_secure_params.cli.wrap import wrap
from mcp_secure_params.core.masking import MARKER
from mcp_secure_params.transport.messages import TransportError
from mcp_secure_params.transport.targets import Url
from mcp_secure_params.upstream.sign_in.file import SignIn, SignInError, SignInFile
from mcp_secure_params.upstream.sign_in.keeper import Keeper
from tests.cli.running import run
from tests.support.processes import free_port
from tests.support.protected import protected_server

FIRST, SECOND = "first-access-token", "second-access-token"

# As version 1 was first written. Every later release must read it.
VERSION_1 = """{"version": 1, "server": "https://h/mcp", "access_token": "a", "refresh_token": "r", "renew_at": 1.5,
"resource": "https://h/mcp", "token_endpoint": "https://i/token", "revocation_endpoint": null, "client_id": "c",
"client_secret": null, "client_authentication": "none"}"""


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A server that accepts the tokens in `valid`. Its issuer gives `answer`, once `may_answer` is set."""
    monkeypatch.setenv("HOME", str(tmp_path))

    def issue(form, headers):
        server.asked.append(form | {"authorization": headers.get("authorization")})
        server.may_answer.wait(60)
        return server.answer

    with protected_server(lambda token: server.valid.get(token, 401), issue=issue) as server:
        server.valid, server.asked, server.may_answer = {FIRST: 200, SECOND: 200}, [], threading.Event()
        server.answer = 200, {"access_token": SECOND, "refresh_token": "second-refresh", "expires_in": "3600"}
        server.may_answer.set()
        yield server


def signed_in(server, **changes):
    file = SignInFile(server.url)
    fields = {"server": file.server, "access_token": FIRST, "refresh_token": "first-refresh", "renew_at": None}
    fields |= {"token_endpoint": server.url.replace("/mcp", "/token"), **changes}
    file.path.parent.mkdir(parents=True, exist_ok=True)
    file.write(msgspec.structs.replace(msgspec.json.decode(VERSION_1, type=SignIn), **fields))
    return file


def whoami(url, **headers):
    async def call():
        async with connected(by_flags(Url(url, headers), NO_RULES), 60) as server:
            return (await server.link.call("tools/call", {"name": "whoami"}))["result"]["content"][0]["text"]

    return asyncio.run(call())


def test_a_rejected_token_is_renewed_and_the_new_one_is_masked(server):
    file = signed_in(server, client_secret="s e", client_authentication="client_secret_basic")
    del server.valid[FIRST]
    assert whoami(server.url) == f"you are {MARKER}" and server.seen[-1] == SECOND
    form = {"grant_type": "refresh_token", "refresh_token": "first-refresh", "resource": "https://h/mcp"}
    assert server.asked == [form | {"authorization": "Basic YzpzJTIwZQ=="}]
    assert file.read().refresh_token == "second-refresh" and file.path.stat().st_mode & 0o777 == 0o600


def test_keepers_that_find_a_token_due_together_renew_it_once(server):
    signed_in(server, renew_at=0)

    async def tokens():
        keepers = [Keeper(SignInFile(server.url)) for _ in range(4)]
        return await asyncio.gather(*(keeper.token() for keeper in keepers * 2))

    assert asyncio.run(tokens()) == [SECOND] * 8 and len(server.asked) == 1


def test_a_cancelled_call_does_not_lose_the_new_refresh_token(server):
    file = signed_in(server, renew_at=0)
    server.may_answer.clear()

    async def cancel():
        keeper = Keeper(SignInFile(server.url))
        call = asyncio.create_task(keeper.token())
        while not server.asked:
            await asyncio.sleep(0.01)
        call.cancel()
        server.may_answer.set()
        await keeper.settled()

    asyncio.run(cancel())
    assert file.read().refresh_token == "second-refresh"


def test_an_issuer_s_outage_ends_nothing(server):
    file = signed_in(server, renew_at=0)
    server.answer = 503, "down"
    assert whoami(server.url) and set(server.seen) == {FIRST}
    server.valid.clear()
    with pytest.raises(TransportError, match="answered HTTP 503 with no token"):
        whoami(server.url)
    assert file.read().refresh_token == "first-refresh"


@pytest.mark.parametrize(
    ("status", "cause"), [(401, "no longer accepts your sign-in; run: .* login http"), (403, "--scope 'orders:read'")]
)
def test_a_sign_in_that_will_not_do_says_to_run_login(server, status, cause):
    signed_in(server)
    server.valid, server.answer = {FIRST: status}, (400, {"error": "invalid_grant"})
    with pytest.raises(TransportError, match=cause):
        whoami(server.url)
    assert len(server.asked) == (status == 401)


def test_a_token_goes_to_its_own_server_alone(server):
    signed_in(server)
    for other in (server.url + "/other", server.url.replace("127.0.0.1", "localhost")):
        with pytest.raises(TransportError, match=f"run: mcp-secure-params login {other}"):
            whoami(other)
    assert whoami(server.url, Authorization=f"Bearer {SECOND}") and FIRST not in server.seen
    assert whoami(server.url + "/?option=1") and server.seen[-1] == FIRST


def test_a_listener_lends_its_callers_no_sign_in(server):
    signed_in(server)
    done = run("proxy", "--listen", free_port(), "--check", server.url)
    assert done.returncode != 0 and "listener" in done.stderr and set(server.seen) == {""}
    assert run("proxy", "--check", server.url).returncode == 0


def test_logout_removes_tokens_that_cannot_be_revoked_and_a_running_proxy_stops_using_them(server, capsys):
    file, keeper = signed_in(server), Keeper(SignInFile(server.url))
    assert asyncio.run(keeper.token()) == FIRST
    assert logout(server.url) == 0 and "not revoked" in capsys.readouterr().err
    assert not file.path.exists() and asyncio.run(keeper.token()) is None


@pytest.mark.parametrize(
    ("text", "mode", "cause"),
    [
        (VERSION_1, 0o644, "yours alone"),
        (VERSION_1.replace("h/mcp", "other/mcp"), 0o600, "another server's"),
        ('{"version": 2}', 0o600, "later release"),
        (VERSION_1[:80], 0o600, "damaged"),
    ],
)
def test_a_file_that_cannot_be_trusted_is_refused(server, text, mode, cause):
    signed_in(server)
    file = SignInFile("https://H:443/mcp/")
    file.path.write_text(VERSION_1)
    file.path.chmod(0o600)
    assert file.read().access_token == "a" and "access_token" not in repr(file.read())
    file.path.write_text(text)
    file.path.chmod(mode)
    with pytest.raises(SignInError, match=cause):
        file.read()


def test_wrap_says_to_run_login_until_that_is_done(server, tmp_path, capsys):
    (file := tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"a": {"url": server.url}}}))
    wrap(file, audit=tmp_path / "audit")
    assert f"login {server.url}" in " ".join(capsys.readouterr().out.split())
    signed_in(server)
    wrap(file, audit=tmp_path / "audit")
    assert "needs one" not in " ".join(capsys.readouterr().out.split())
