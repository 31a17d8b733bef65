"""What a connection to an HTTP server keeps between calls, and what its errors say."""

import asyncio
import gzip
from contextlib import asynccontextmanager

import pytest

from mcp_secure_params.transport import memory
from mcp_secure_params.transport.http_client import HttpConnection
from mcp_secure_params.transport.messages import ConnectionLost, OldSseServer, SessionForgotten, TransportError
from mcp_secure_params.transport.targets import Url
from tests.support.processes import free_port
from tests.support.quirky import JSON, Plain, encoded, event, quirky_server

LIMIT = 10**6


@pytest.fixture
def anyio_backend():
    return "asyncio"


def request(method, id=1, **arguments):
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": {"arguments": arguments}}


@asynccontextmanager
async def connected(quirk):
    """Yield a connection that has been initialized, and the server."""

    async def receive(message):
        server.kept.setdefault("received", []).append(message)

    with quirky_server(quirk) as server:
        connection = HttpConnection(Url(server.url), receive, LIMIT, 128)
        await connection.request(request("initialize"))
        connection.use_version("2025-11-25")
        yield connection, server
        await connection.close()
    assert memory.BUDGET.held == 0


async def call(connection, id=2, **arguments):
    return (await connection.request(request("tools/call", id, **arguments))).message


async def test_a_redirect_applies_to_its_own_request():
    class Shards(Plain):
        def answer_call(self, response):
            if self.path == "/mcp" and self.message["params"]["arguments"]:
                return self.send(307, b"", {"location": "/shard"})
            return self.send_json({**response, "path": self.path})

    async with connected(Shards) as (connection, _):
        assert (await call(connection, tenant="a"))["path"] == "/shard"
        assert (await call(connection))["path"] == "/mcp"


async def test_a_redirect_to_another_port_is_not_followed():
    with quirky_server(Plain) as other:

        class Away(Plain):
            def answer_call(self, response):
                self.send(307, b"", {"location": other.url})

        async with connected(Away) as (connection, _):
            with pytest.raises(TransportError, match="another origin"):
                await call(connection)
    assert not other.calls


@pytest.mark.parametrize("as_event", [False, True])
@pytest.mark.parametrize("id", [2, "2"])
async def test_an_error_with_another_calls_id_is_no_reply_and_its_socket_is_dropped(as_event, id):
    class Late(Plain):
        def answer_call(self, response):
            self.server.kept.setdefault("ports", []).append(self.client_address[1])
            message = self.error(-32603, "CANARY", id) if response["id"] == 3 else response
            self.send_events(event(message)) if as_event else self.send_json(message)

    async with connected(Late) as (connection, server):
        with pytest.raises(TransportError, match="id of another request") as caught:
            await call(connection, 3)
        assert "result" in await call(connection, 4)
    assert "CANARY" not in str(caught.value) and len(set(server.kept["ports"])) == 2


@pytest.mark.parametrize(
    ("sessions", "one_caller", "sent"),
    [(True, True, "node=a; user=alice"), (True, False, "node=a"), (False, False, None)],
    ids=["one caller's session", "a shared session", "stateless"],
)
async def test_a_cookie_never_passes_from_one_caller_to_another(sessions, one_caller, sent):
    class Remembers(Plain):
        has_sessions = sessions

        def greet(self, headers):
            super().greet({**headers, "set-cookie": "node=a"})

        def answer_call(self, response):
            self.send_json({**response, "cookie": self.headers["cookie"]}, headers={"set-cookie": "user=alice"})

    async with connected(Remembers) as (connection, server):
        connection.serves_one_caller = one_caller
        await call(connection)
        assert (await call(connection))["cookie"] == sent
        assert (await call(HttpConnection(Url(server.url), None, LIMIT, 128)))["cookie"] is None


@pytest.mark.parametrize(("status", "header"), [(401, "www-authenticate"), (429, "retry-after")])
async def test_a_refusal_keeps_its_status_and_headers(status, header):
    class Refuses(Plain):
        def answer_call(self, response):
            self.send(status, b"no", {header: "7"})

    async with connected(Refuses) as (connection, _):
        with pytest.raises(TransportError) as caught:
            await call(connection)
    assert (caught.value.status, caught.value.headers[header], caught.value.never_ran) == (status, "7", False)


@pytest.mark.parametrize("began", [False, True])
async def test_a_call_in_a_forgotten_session_never_ran_unless_its_stream_began(began):
    class Forgets(Plain):
        def answer_call(self, response):
            self.send_events(b"id: 1\nretry: 1\n\n") if began else self.send(404)

        def do_GET(self):
            self.send(404)

    async with connected(Forgets) as (connection, server):
        with pytest.raises(SessionForgotten) as caught:
            await call(connection)
    assert caught.value.never_ran is not began and len(server.calls) == 1


async def test_a_call_to_a_server_that_is_down_never_ran():
    with pytest.raises(ConnectionLost) as caught:
        await call(HttpConnection(Url(f"http://127.0.0.1:{free_port()}/"), None, LIMIT, 128))
    assert caught.value.never_ran


async def test_a_stream_that_cannot_be_resumed_fails_and_its_call_is_not_sent_again():
    class Drops(Plain):
        def answer_call(self, response):
            self.send_events(b"id: 1\nretry: 1\n\n", cut=True)

        def do_GET(self):
            self.send_json(self.error(-32000, "no such event"), 400)

    async with connected(Drops) as (connection, server):
        with pytest.raises(TransportError, match="HTTP 400") as caught:
            await call(connection)
    assert (caught.value.status, caught.value.never_ran, len(server.calls)) == (None, False, 1)


async def test_a_sessions_own_stream_goes_on_after_a_bad_event_and_from_its_last_id():
    class Talks(Plain):
        def do_GET(self):
            heard = {"jsonrpc": "2.0", "method": f"after/{self.headers['last-event-id']}"}
            self.send_events(b"data: nonsense\n\nretry: 1\nid: 5\n" + event(heard))

    async with connected(Talks) as (connection, server):
        await connection.listen()
        await connection.listen()
    assert [message["method"] for message in server.kept["received"]] == ["after/None", "after/5"]


@pytest.mark.parametrize("status", [404, 405])
async def test_a_server_of_the_old_transport_is_named_as_such(status):
    class Old(Plain):
        def take(self):
            self.send(status)

        def do_GET(self):
            self.send_events(b"event: endpoint\ndata: /messages?session=1\n\n")

    with pytest.raises(OldSseServer, match=r"HTTP\+SSE"):
        async with connected(Old):
            pass


async def test_a_compressed_reply_is_held_to_the_limit_as_it_expands():
    class Bomb(Plain):
        def answer_call(self, response):
            body = gzip.compress(encoded(response) + b" " * 10 * LIMIT, 1)
            self.send(200, body, {"content-type": JSON, "content-encoding": "gzip"})

    async with connected(Bomb) as (connection, _):
        with pytest.raises(TransportError, match=f"limit of {LIMIT} bytes"):
            await call(connection)


@pytest.mark.parametrize(("announced", "idle", "sockets"), [(None, 1.9, 2), (1, 0.9, 2), (60, 30, 1)])
async def test_an_idle_socket_is_not_used_when_the_server_may_be_closing_it(announced, idle, sockets, monkeypatch):
    class Closes(Plain):
        def answer_call(self, response):
            headers = {"keep-alive": f"timeout={announced}, max=9"} if announced else {}
            self.send_json({**response, "port": self.client_address[1]}, headers=headers)

    async with connected(Closes) as (connection, _):
        first, now = await call(connection), asyncio.get_running_loop().time()
        later = type("Clock", (), {"monotonic": lambda: now + idle})
        monkeypatch.setattr("mcp_secure_params.transport.http_pool.time", later)
        assert len({first["port"], (await call(connection))["port"]}) == sockets
