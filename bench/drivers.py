"""Clients that cost far less than what they measure. Each verifies every reply, and leaves no call unfinished."""

import asyncio
import gc
import time

import httptools
import uvloop
from msgspec import json

from bench.calls import CAPABILITIES, Failure
from bench.machine import Meter
from tests.support.wire import CLIENT_INFO, MODERN, TIMEOUT, Wire

CONNECTIONS = 32


class Driver:
    """`round(seconds)` makes calls for that long, and returns the figures."""

    def __init__(self, process, calls):
        self.process, self.calls = process, calls

    def greet(self):
        if self.calls.era != MODERN:
            params = {"protocolVersion": self.calls.era, "capabilities": CAPABILITIES, "clientInfo": CLIENT_INFO}
            self.request("initialize", params)
            self.send({"jsonrpc": "2.0", "method": "notifications/initialized"})
        return self

    def request(self, method, params=None):
        """The result of a request that is not one of `calls`."""
        reply = self.send(Wire(self.calls.era, capabilities=CAPABILITIES).message(method, params, id=method))
        if "result" not in (message := json.decode(reply or b"{}")):
            raise Failure(f"{method} got {bytes(reply[:400])!r}")
        return message["result"]

    def _figures(self, meter, latencies, seconds):
        cpu = meter.cpu_seconds()
        latencies.sort()
        return {
            "calls": len(latencies),
            "calls_per_cpu_second": len(latencies) / cpu,
            "cpu_us": cpu / len(latencies) * 1e6,
            "p50_ms": latencies[len(latencies) // 2] * 1e3,
            "p99_ms": latencies[len(latencies) * 99 // 100] * 1e3,
            "peak_mb": meter.peak_megabytes(),
            "busy_percent": cpu / seconds * 100,
        }


class StdioDriver(Driver):
    """One call at a time."""

    def send(self, message):
        return self._exchange(json.encode(message), "id" in message)

    def call(self):
        number, request = self.calls.next()
        return self.calls.verify(number, self._exchange(request))

    def round(self, seconds):
        meter, latencies = Meter(self.process.pid), []
        start = now = time.perf_counter()
        while now < start + seconds:
            number, request = self.calls.next()
            sent = time.perf_counter()
            reply = self._exchange(request)
            now = time.perf_counter()
            latencies.append(now - sent)
            self.calls.verify(number, reply)
        return self._figures(meter, latencies, now - start)

    def _exchange(self, request, answered=True):
        self.process.stdin.write(request + b"\n")
        self.process.stdin.flush()
        return self.process.stdout.readline() if answered else None


class HttpDriver(Driver):
    """Each connection makes its next call as soon as it has a reply, as `wrk` does."""

    def __init__(self, process, calls, port, connections=CONNECTIONS, path="/mcp"):
        super().__init__(process, calls)
        self._port, self._connections, self._path, self._session = port, connections, path, None

    def send(self, message):
        async def exchange(connection):
            reply = await connection.post(self._head(message["method"]) % b"", json.encode(message))
            self._session = self._session or connection.headers.get(b"mcp-session-id")
            return reply

        return self._run(exchange, 1)

    def call(self):
        return self._run(lambda connection: self._call(connection, self._head("tools/call"), []), 1)

    def round(self, seconds):
        head = self._head("tools/call")

        async def keep_calling(connection, latencies, until):
            await self._call(connection, head, latencies)
            while time.perf_counter() < until:
                await self._call(connection, head, latencies)

        async def measure(*connections):
            # Connecting, here and upstream, is kept out of the figures.
            await asyncio.gather(*(self._call(each, head, []) for each in connections))
            meter, latencies, start = Meter(self.process.pid), [], time.perf_counter()
            await asyncio.gather(*(keep_calling(each, latencies, start + seconds) for each in connections))
            return self._figures(meter, latencies, time.perf_counter() - start)

        gc.disable()  # a pause in the driver would show as the product's latency
        try:
            return self._run(measure, self._connections, seconds)
        finally:
            gc.enable()

    async def _call(self, connection, head, latencies):
        number, request = self.calls.next()
        bearers = self.calls.bearers
        head %= f"authorization: {bearers[number % len(bearers)]}\r\n".encode() if bearers else b""
        sent = time.perf_counter()
        reply = await connection.post(head, request)
        latencies.append(time.perf_counter() - sent)
        return self.calls.verify(number, reply)

    def _head(self, method):
        """With a `%s` for one more header."""
        headers = {"host": f"127.0.0.1:{self._port}", "content-type": "application/json"}
        headers |= {"accept": "application/json, text/event-stream", "mcp-protocol-version": self.calls.era}
        if self.calls.era == MODERN:
            headers |= {"mcp-method": method} | ({"mcp-name": self.calls.tool} if method == "tools/call" else {})
        if self._session:
            headers["mcp-session-id"] = self._session.decode().replace("%", "%%")
        lines = [f"{name}: {value}\r\n" for name, value in headers.items()]
        return "".join([f"POST {self._path} HTTP/1.1\r\n", *lines, "%s"]).encode()

    def _run(self, use, count, seconds=0):
        async def run():
            connect = asyncio.get_running_loop().create_connection
            opened = [await connect(_Connection, "127.0.0.1", self._port) for _ in range(count)]
            try:
                return await asyncio.wait_for(use(*(connection for _, connection in opened)), seconds + TIMEOUT)
            except TimeoutError:
                raise Failure(f"a call had no reply within {TIMEOUT} s") from None
            finally:
                for transport, _ in opened:
                    transport.close()

        return uvloop.run(run())


class _Connection(asyncio.Protocol):
    def connection_made(self, transport):
        self._transport, self._reply = transport, None
        self._parser = httptools.HttpResponseParser(self)
        self._new_future = asyncio.get_running_loop().create_future

    def post(self, head, body):
        """A future of the reply: the body, or the data of a stream's last event."""
        self.headers, self._parts, self._reply = {}, [], self._new_future()
        self._transport.write(b"%scontent-length: %d\r\n\r\n%s" % (head, len(body), body))
        return self._reply

    def data_received(self, data):
        self._parser.feed_data(data)

    def on_header(self, name, value):
        self.headers[name.lower()] = value

    def on_body(self, part):
        self._parts.append(part)

    def on_message_complete(self):
        body, status = b"".join(self._parts), self._parser.get_status_code()
        if status not in (200, 202):
            self._fail(f"HTTP {status}: {body[:400]!r}")
        elif not self._reply.done():
            streamed = self.headers.get(b"content-type", b"").startswith(b"text/event-stream")
            self._reply.set_result((b"\n" + body).rpartition(b"\ndata:")[2].partition(b"\n")[0] if streamed else body)

    def connection_lost(self, error):
        self._fail("the connection was closed during a call")

    def _fail(self, cause):
        if self._reply and not self._reply.done():
            self._reply.set_exception(Failure(cause))
