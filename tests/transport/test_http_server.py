"""The listener, on raw sockets."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from mcp_secure_params.transport import http_server, memory
from mcp_secure_params.transport.framing import TooLarge
from tests.support.processes import free_port

LIMIT, LARGE = 200_000, 20_000_000


async def handler(exchange):
    if exchange.path == "/early":
        exchange.respond(401)
    elif exchange.path == "/events":
        await exchange.send({"n": 1})
        await exchange.answer({"n": 2})
    elif exchange.path == "/flood":
        while True:
            await exchange.send({"text": "x" * 100_000})
            await asyncio.sleep(0)
    elif exchange.path == "/large":
        exchange.respond(200, b"x" * LARGE)
    elif exchange.path == "/wait":
        exchange.may_stream = True
        await asyncio.Event().wait()
    else:
        try:
            exchange.respond(200, b"%b|%b" % (await exchange.body(LIMIT), exchange.headers.get("a", "").encode()))
        except TooLarge:
            exchange.respond(413)
        except memory.OverBudget:
            exchange.respond(503)


@asynccontextmanager
async def connected():
    port = free_port()
    async with http_server.listening(handler, "127.0.0.1", port) as server:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        try:
            yield server, reader, writer
        finally:
            writer.close()
    await until(lambda: not server.clients and not server.tasks)
    assert memory.BUDGET.held == 0


def post(body=b"hi", *headers, path="/", version="1.1", length=True):
    lines = [f"POST {path} HTTP/{version}", "Host: a", *headers, *([f"Content-Length: {len(body)}"] if length else [])]
    return "".join(f"{line}\r\n" for line in [*lines, ""]).encode() + body


async def response(reader):
    head = await reader.readuntil(b"\r\n\r\n")
    length = int(head.partition(b"content-length: ")[2].partition(b"\r")[0] or 0)
    return int(head.split()[1]), await reader.readexactly(length)


async def until(condition):
    """It looks at every turn of the loop, since a handler may come and go within a millisecond."""
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0)


CHUNKED = post(b"1\r\nh\r\n1\r\ni\r\n0\r\nA: trailer\r\n\r\n", "Transfer-Encoding: chunked", length=False)
FROM_JAVA = post(b"hi", "Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AAEAAEAA")


@pytest.mark.parametrize("step", [1, 7, 10**6])
@pytest.mark.parametrize(
    ("request_", "body"),
    [(post(), b"hi|"), (CHUNKED, b"hi|"), (FROM_JAVA, b"hi|"), (post(b"", "A: 1 ", "a:2"), b"|1, 2")],
    ids=["plain", "chunked", "upgrade", "repeated"],
)
async def test_a_request_reads_the_same_however_it_arrives_and_the_connection_is_kept(request_, body, step):
    async with connected() as (_, reader, writer):
        for _ in range(2):
            for start in range(0, len(request_), step):
                writer.write(request_[start : start + step])
                await asyncio.sleep(0)
            assert await response(reader) == (200, body)


@pytest.mark.parametrize(
    ("request_", "status"),
    [
        (b"nonsense\r\n\r\n", 400),
        (post(b"hi", "Content-Length: 1"), 400),
        (post(b"0\r\n\r\n", "Transfer-Encoding: chunked"), 400),
        (post(b"zz\r\n", "Transfer-Encoding: chunked", length=False), 400),
        (b"CONNECT a:1 HTTP/1.1\r\n\r\n", 405),
        (b"POST / HTTP/1.1\r\nA: " + b"x" * 70_000, 431),
        (post(b"hi", "A: " + "x" * 70_000), 431),
        (post(b"x" * 3_000_000), 413),
        (
            post(b"%x\r\n%b\r\n0\r\n\r\n" % (3_000_000, b"x" * 3_000_000), "Transfer-Encoding: chunked", length=False),
            413,
        ),
        (post(b"x" * 3_000_000, path="/early"), 401),
    ],
    ids=lambda each: str(each)[:40],
)
async def test_a_refusal_is_heard_and_then_the_connection_closes(request_, status):
    async with connected() as (_, reader, writer):
        writer.write(request_)
        assert (await response(reader))[0] == status and await reader.read() == b""


async def test_a_trailer_is_held_to_the_limit_on_headers():
    async with connected() as (server, reader, writer):
        writer.write(post(b"0\r\nA: ", "Transfer-Encoding: chunked", length=False))
        await until(lambda: server.tasks)
        writer.write(b"x" * (http_server.MAX_HEAD_BYTES + 1))
        assert (await response(reader))[0] == 431


async def test_a_body_at_the_limit_is_asked_for_and_read():
    async with connected() as (_, reader, writer):
        writer.write(post(b"x" * LIMIT, "Expect: 100-continue")[:-LIMIT])
        assert await response(reader) == (100, b"")
        writer.write(b"x" * LIMIT)
        assert await response(reader) == (200, b"x" * LIMIT + b"|")


async def test_a_second_request_sent_before_the_first_is_answered_is_not_served():
    async with connected() as (_, reader, writer):
        writer.write(post(b"one") + post(b"two"))
        assert await response(reader) == (200, b"one|") and await reader.read() == b""


@pytest.mark.parametrize(("version", "end"), [("1.0", b'data: {"n":2}\n\n'), ("1.1", b'{"n":2}\n\n\r\n0\r\n\r\n')])
async def test_a_stream_ends_in_the_way_that_its_version_of_http_has(version, end):
    async with connected() as (_, reader, writer):
        writer.write(post(b"", "Connection: close", path="/events", version=version))
        assert (stream := await reader.read()).endswith(end) and b'event: message\ndata: {"n":1}\n\n' in stream


@pytest.mark.parametrize("path", ["/wait", "/flood"])
async def test_the_handler_is_cancelled_when_the_client_hangs_up_or_stops_reading(path):
    async with connected() as (server, _, writer):
        writer.write(post(path=path))
        await until(lambda: server.tasks)
        (task,) = server.tasks
        if path == "/wait":
            writer.close()
        await asyncio.wait([task])
        assert task.cancelled()


@pytest.mark.parametrize(("sent", "heard"), [(b"", b""), (post()[:20], b"408"), (post()[:-1], b"408")])
async def test_a_connection_that_dawdles_is_closed(sent, heard):
    async with connected() as (server, reader, writer):
        writer.write(sent)
        await until(lambda: any(client.arriving or not sent for client in server.clients))
        server.now += http_server.IDLE_SECONDS
        assert (await reader.read())[9:12] == heard
        await until(lambda: not server.clients and not server.tasks)


async def test_a_silent_call_shows_signs_of_life():
    async with connected() as (server, reader, writer):
        writer.write(post(path="/wait"))
        await until(lambda: server.tasks)
        server.now += http_server.KEEP_ALIVE_SECONDS
        assert b"text/event-stream" in await reader.readuntil(b":\n\n")


async def test_a_stop_waits_for_a_response_that_is_being_read(monkeypatch):
    monkeypatch.setattr(http_server, "FLUSH_SECONDS", 0)
    async with connected() as (server, reader, writer):
        writer.write(post(path="/large"))
        await until(lambda: memory.BUDGET.held > LARGE // 2)
        await server.stop_accepting()
        closing = asyncio.create_task(server.close())
        assert len((await response(reader))[1]) == LARGE
        await closing


@pytest.mark.parametrize("chunked", [False, True])
async def test_unfinished_uploads_are_refused_when_they_have_taken_their_share(chunked, monkeypatch):
    monkeypatch.setattr(memory, "BUDGET", memory.MemoryBudget(2 * LIMIT + 50_000))
    unfinished = post(b"x" * LIMIT)[:-1]
    if chunked:
        unfinished = post(b"%x\r\n%b" % (LIMIT, b"x" * LIMIT), "Transfer-Encoding: chunked", length=False)
    async with connected() as (_, _, first):
        first.write(unfinished)
        await until(lambda: memory.BUDGET.held >= LIMIT)
        for request_, status in ((unfinished, 503), (post(), 200)):
            reader, writer = await asyncio.open_connection(*first.get_extra_info("peername"))
            writer.write(request_)
            assert (await response(reader))[0] == status
            writer.close()
