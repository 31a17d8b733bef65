"""A link to a server that fails: the failure stays with its request, and nothing learned from it lasts."""

import asyncio
import gc
import json
import threading
import weakref
from contextlib import asynccontextmanager

import pytest

from mcp_secure_params.core.limits import DEFAULT_LIMITS
from mcp_secure_params.transport.messages import TransportError
from mcp_secure_params.transport.targets import Url
from mcp_secure_params.upstream import retrying
from mcp_secure_params.upstream.eras import Introduction
from mcp_secure_params.upstream.link import Link
from mcp_secure_params.upstream.upstream import upstream_to
from tests.support.notebook import DROP, Notebook, refusal
from tests.support.wire import ERAS, LEGACY, MODERN

FORGOTTEN = {
    "404": lambda seen: (404, b""),
    "400 in plain text": lambda seen: (400, b"no such session"),
    "400 without an id": lambda seen: refusal(400),
    "400 with the id": lambda seen: refusal(400, seen.message.get("id")),
}


@asynccontextmanager
async def linked(*eras, client=MODERN):
    with Notebook(*eras) as server:
        link = Link(upstream_to(Url(server.url), DEFAULT_LIMITS, print), Introduction(client))
        try:
            yield link, server
        finally:
            await link.close()


async def note(link, text):
    """The texts that the session has, or the error."""
    response = await link.call("tools/call", {"name": "note", "arguments": {"text": text}})
    return response.get("error") or [text for _, text in json.loads(response["result"]["content"][0]["text"])]


def failing(method, outcome, times=float("inf")):
    """A hook that gives `outcome` to the first requests of `method`."""
    given = []

    def hook(seen):
        if seen.method == method and len(given) < times:
            given.append(seen)
            return outcome
        return None

    return hook


@pytest.mark.parametrize("manner", FORGOTTEN)
async def test_calls_that_meet_a_forgotten_session_run_once_each_in_a_new_one(manner):
    async with linked(LEGACY) as (link, server):
        server.forgotten = FORGOTTEN[manner]
        await note(link, "old")
        server.sessions.clear()
        notes = await asyncio.gather(*(note(link, str(number)) for number in range(10)))
        assert sorted(max(notes, key=len)) == list("0123456789")
        assert len(server.ran) == 11 and server.count("initialize") == 2


async def test_a_request_is_sent_again_only_once():
    async with linked(LEGACY) as (link, server):
        server.before = failing("tools/call", (404, b""))
        with pytest.raises(TransportError, match="ended the session"):
            await note(link, "a")
        assert server.count("tools/call") == 2


async def test_a_400_for_one_request_leaves_the_session_alone():
    async with linked(LEGACY) as (link, server):
        await note(link, "a")
        server.before = failing("tools/call", refusal(400, message="bad request"), 1)
        assert (await note(link, "b"))["message"] == "bad request"
        assert await note(link, "c") == ["a", "c"]


@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize("outcome", [DROP, (500, b""), (503, b""), (400, b"")], ids=str)
async def test_a_call_that_may_have_run_is_never_sent_again(era, outcome):
    async with linked(era) as (link, server):
        server.after = failing("tools/call", outcome)
        with pytest.raises(TransportError):
            await note(link, "a")
        assert len(server.ran) == 1


async def test_a_call_that_fails_with_400_just_before_its_session_ends_is_not_sent_again():
    async with linked(LEGACY) as (link, server):
        await link.ready()
        server.forgotten = FORGOTTEN["400 without an id"]
        server.after = lambda seen: server.sessions.clear() or refusal(400, message="the tool failed")
        assert (await note(link, "a"))["message"] == "the tool failed" and len(server.ran) == 1


async def test_a_session_outlives_a_moment_in_which_its_server_cannot_be_reached():
    async with linked(LEGACY) as (link, server):
        await note(link, "a")
        sessions = dict(server.sessions)
        server.__exit__()
        for _ in range(2):  # the first may meet a connection that has just been cut
            with pytest.raises(TransportError):
                await note(link, "b")
        server.__enter__().sessions.update(sessions)
        assert await note(link, "c") == ["a", "c"]


@pytest.mark.parametrize("outcome", [(503, b""), (500, b""), refusal(429), refusal(502)], ids=str)
async def test_one_failed_probe_does_not_make_a_server_legacy(outcome):
    async with linked(*ERAS) as (link, server):
        server.before = failing("server/discover", outcome, 1)
        assert (await link.ready()).modern


@pytest.mark.parametrize("client", ERAS)
async def test_a_server_that_is_unavailable_is_given_no_era_until_it_is_back(client):
    async with linked(*ERAS, client=client) as (link, server):
        server.before = failing("server/discover" if client == MODERN else "initialize", (503, b""))
        with pytest.raises(TransportError, match="503"):
            await link.ready()
        server.before = lambda seen: None
        assert (await link.ready()).version == client


async def test_a_server_that_answers_500_to_the_probe_is_legacy_only_until_it_stops():
    async with linked(*ERAS) as (link, server):
        server.before = failing("server/discover", (500, b""))
        assert await note(link, "a") == ["a"] and not link.opened.modern
        server.before = lambda seen: None
        while not (await link.ready()).modern:
            await asyncio.sleep(0.02)


async def test_a_link_that_compartments_share_closes_if_its_server_comes_back_with_sessions():
    async with linked(MODERN) as (link, server):
        await link.ready()
        link.must_be_stateless, server.eras = True, [LEGACY]
        with pytest.raises(TransportError, match="come back as a legacy server"):
            await note(link, "a")
        assert link.closed and not server.ran


@pytest.mark.parametrize("method", ["server/discover", "tools/list"])
async def test_a_request_of_ours_that_is_never_answered_gets_a_second_attempt(method, monkeypatch):
    monkeypatch.setattr(retrying, "SECOND_ATTEMPT_SECONDS", 0.2)
    over, first = threading.Event(), failing(method, DROP, 1)
    async with linked(MODERN) as (link, server):
        server.before = lambda seen: first(seen) and over.wait() and DROP
        await link.catalogue.refresh()
        over.set()
        assert list(link.catalogue.tools) == ["note"]


@pytest.mark.parametrize("client", ERAS)
async def test_every_id_is_an_integer_of_its_own(client):
    async with linked(LEGACY, client=client) as (link, server):
        await note(link, "a")
        ids = [each.message["id"] for each in server.seen if "id" in each.message]
        assert ids == list(range(1, 4))


async def test_a_closed_link_is_freed_without_a_collection():
    gc.disable()
    try:
        async with linked(LEGACY) as (link, _):
            await link.catalogue.refresh()
        freed = weakref.ref(link)
        del link
        await asyncio.sleep(0)
        assert freed() is None
    finally:
        gc.enable()
