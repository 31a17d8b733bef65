"""A whole proxy between a client and a server that both send odd messages. Only the sockets are left out."""

import asyncio
import logging
import traceback
from contextlib import suppress
from types import SimpleNamespace
from unittest.mock import patch

from fuzz import messages
from fuzz.choices import Choices
from mcp_secure_params.config.layers import read_policy
from mcp_secure_params.config.settings import ServerSettings, Settings
from mcp_secure_params.core.notation.node import node_of
from mcp_secure_params.core.protocol import object_at
from mcp_secure_params.core.sealing import Sealer
from mcp_secure_params.policy.caller import Caller
from mcp_secure_params.proxy.downstream import http, stdio
from mcp_secure_params.proxy.service import CommonParts, Service
from mcp_secure_params.transport.connection import Reply
from mcp_secure_params.transport.memory import RequestHold
from mcp_secure_params.transport.messages import MessageError, TransportError, decode, encode
from mcp_secure_params.transport.targets import Command
from mcp_secure_params.upstream.background import log
from mcp_secure_params.upstream.eras import LEGACY, MODERN, NAMED_BY, Introduction
from mcp_secure_params.upstream.upstream import ChildUpstream

RULES = {"bind": {"key": {"value": "secret-key", "secret": True}}, "expose": ["tenant"], "allow": "all"}
SERVER = ServerSettings("fuzz", Command(("never-started",)), read_policy(node_of(RULES)))
# Enough turns of the loop for a request that waits for no timer. One that does is left in flight.
TURNS = 40


class Peer:
    def __init__(self, choices, modern):
        self.choices, self.modern = choices, modern

    def odd(self, message):
        """`message` changed, as it would be read from the wire. None if the transport would refuse it."""
        with suppress(MessageError):
            return decode(encode(self.choices.changed(message, messages.WORDS)), 128)
        return None


class Server(Peer):
    """A `Connection`."""

    has_session = True

    def __init__(self, choices, modern, receiver):
        super().__init__(choices, modern)
        self.is_one_stream, self._receiver = not choices.below(2), receiver

    async def request(self, message, headers=None, receiver=None):
        encode(message)
        await asyncio.sleep(0)
        if message["method"] == ("initialize" if self.modern else "server/discover"):
            return Reply(messages.ERROR)
        if message["method"] not in messages.SETUP:
            for _ in range(self.choices.below(3)):
                if (aside := self.odd(self.choices.pick(messages.FROM_SERVER))) and "method" in aside:
                    await (self._receiver if self.is_one_stream else receiver)(aside)
        sound = {"jsonrpc": "2.0", "id": message["id"], "result": self._result(message["method"])}
        response = self.odd(self.choices.pick([sound] * 15 + [messages.ERROR]))
        if response is None or "method" in response:
            raise TransportError("a bad reply")
        return Reply(response)

    def _result(self, method):
        return messages.SETUP.get(method) or self.choices.pick(messages.RESULTS)

    async def send(self, message, headers=None):
        encode(message)

    async def listen(self):
        await asyncio.Event().wait()

    async def close(self):
        pass

    def use_version(self, version):
        pass

    def fail(self, id, cause):
        pass


class Client(Peer):
    """It is also the channel back to itself: an `Exchange`, or a `StdioServer`."""

    abandoned, ended = False, None

    def __init__(self, choices, modern):
        super().__init__(choices, modern)
        self.given, self.session = {}, {}

    def next(self, number):
        if number == 0 and not self.modern:
            return self.odd(messages.INITIALIZE)
        sound = self.choices.pick(messages.FROM_CLIENT)
        if "method" not in sound:
            return self.odd({**sound, "id": self.given.get("id", 1)})
        params = {key: self.given.get(key, value) for key, value in sound["params"].items()}
        if self.modern:
            params["_meta"] = params.get("_meta", {}) | messages.ENVELOPE
        return self.odd({**sound, "params": params})

    async def send(self, message):
        assert b"secret-key" not in encode(message.get("error"))
        encode(message)
        # What the proxy made up, so that a later message can present it.
        result = object_at(message, "result")
        self.given |= {key: each[key] for each in (result, object_at(result, "task")) for key in each.keys() & _SEALED}
        if "method" in message and "id" in message:
            self.given["id"] = message["id"]

    async def answer(self, message, status=200, headers=()):
        self.session |= dict(headers)
        await self.send(message)

    async def drain(self):
        pass

    def release(self, reason):
        pass

    async def post(self, message, service, caller):
        async def body(limit):
            return encode(message)

        headers = {"content-type": "application/json", "accept": "text/event-stream", **self.session}
        if self.modern:
            method = message.get("method")
            name = object_at(message, "params").get(NAMED_BY.get(method))
            headers |= {"mcp-protocol-version": MODERN, "mcp-method": method, "mcp-name": str(name)}
        exchange = SimpleNamespace(
            verb="POST", abandoned=False, headers=headers, body=body, task=asyncio.current_task(), hold=RequestHold()
        )
        vars(exchange).update(send=self.send, answer=self.answer, keep_open=lambda: None, respond=lambda status: None)
        with suppress(http.Rejection):
            await http.serve(exchange, service, caller, sticky=True)
        exchange.hold.close()


_SEALED = {"taskId", "requestState"}


async def _converse(choices):
    client, modern_server, on_stdio = Client(choices, not choices.below(2)), not choices.below(2), choices.below(2)
    caller = Caller(choices.pick([None, "alice"]))

    async def connect(upstream, receiver):
        return Server(choices, modern_server, receiver)

    sole = Introduction(MODERN if client.modern else LEGACY[-1]) if on_stdio else None
    service = Service(SERVER, Settings({"fuzz": SERVER}), CommonParts(Sealer(), [], print), sole)
    with (
        patch.multiple(ChildUpstream, connect=connect, watch=lambda *_: None),
        patch.object(stdio, "StdioServer", lambda *_: client),
    ):
        host, posts = stdio.StdioFrontend(service.limits, lambda: service), []
        await host.start()
        for message in filter(None, map(client.next, range(5))):
            if on_stdio:
                host._receive(message)
            else:
                posts.append(asyncio.create_task(client.post(message, service, caller)))
            for _ in range(TURNS):
                await asyncio.sleep(0)
        for request in service.in_flight:
            request.work.cancel()
        await asyncio.sleep(0)
        await service.close()
        await host.close()
        for outcome in await asyncio.gather(*posts, return_exceptions=True):
            if isinstance(outcome, Exception):
                raise outcome


def relay(data):
    """No message, from either side, causes an internal error."""
    bugs = []

    def note(record):
        if record.levelno >= logging.ERROR:
            bugs.append(f"{record.getMessage()}\n{traceback.format_exc()}")

    with patch.object(log, "filters", [note]):
        asyncio.run(_converse(Choices(data)))
    assert not bugs, bugs[0]
