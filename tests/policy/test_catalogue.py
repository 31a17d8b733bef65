"""When calls wait for a list of tools, and when they do not."""

import asyncio
from types import SimpleNamespace

import pytest

from mcp_secure_params.core.errors import Refusal
from mcp_secure_params.core.limits import Limits
from mcp_secure_params.policy import catalogue as module
from mcp_secure_params.policy.catalogue import MAX_AGE_SECONDS, RENEW_SECONDS, Catalogue


def page(*names, version=1, **more):
    return {"tools": [{"name": name, "description": str(version)} for name in names], **more}


class Server:
    """It answers each request for a page with the next thing that is put into `answers`."""

    def __init__(self, monkeypatch, *, beside=True):
        self.now, self.answers, self.asked, self.tasks = 1000.0, asyncio.Queue(), 0, []
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: self.now))
        start = (lambda work: self.tasks.append(asyncio.create_task(work))) if beside else None
        self.catalogue = Catalogue(self.fetch, Limits(tools=3), lock=asyncio.Lock(), sleep=self.sleep, start=start)

    async def sleep(self, seconds):
        self.now += seconds

    async def fetch(self, cursor):
        self.asked += 1
        if isinstance(answer := await self.answers.get(), Exception):
            raise answer
        return answer

    async def lists(self, *pages):
        for each in pages:
            self.answers.put_nowait(each)
        await self.catalogue.refresh()

    async def renews(self, answer):
        self.answers.put_nowait(answer)
        await self.tasks.pop()


@pytest.fixture
def server(monkeypatch):
    return Server(monkeypatch)


async def test_an_old_list_serves_calls_while_one_new_one_is_fetched(server):
    await server.lists(page("a"))
    server.now += MAX_AGE_SECONDS
    assert [server.catalogue.fresh("a")["description"] for _ in range(3)] == ["1"] * 3
    await server.renews(page("a", version=2))
    assert server.catalogue.fresh("a")["description"] == "2" and server.asked == 2 and not server.tasks


async def test_a_failed_renewal_fails_no_call_and_is_repeated_after_a_pause(server):
    await server.lists(page("a"))
    server.catalogue.doubt()
    server.catalogue.fresh("a")
    await server.renews(OSError())
    assert server.catalogue.fresh("a") and not server.tasks
    server.now += RENEW_SECONDS
    server.catalogue.fresh("a")
    await server.renews(page("b"))
    assert server.catalogue.fresh("a") is None


async def test_where_nothing_can_run_beside_the_calls_they_wait_once_the_ttl_is_over(monkeypatch):
    server = Server(monkeypatch, beside=False)
    await server.lists(page("a", ttlMs=500))
    assert server.catalogue.fresh("a") and server.catalogue.is_current
    server.now += 0.5
    assert server.catalogue.fresh("a") is None and not server.catalogue.is_current


async def test_a_list_that_was_under_way_during_a_change_is_not_relied_on(server):
    asked = server.catalogue.tick()
    server.catalogue.expire()
    server.catalogue.learn(page("a"), asked, first=True)
    assert server.catalogue.fresh("a") is None
    server.catalogue.learn(page("a"), server.catalogue.tick(), first=True)
    assert server.catalogue.fresh("a")


async def test_a_slow_list_does_not_replace_a_later_one(server):
    slow = server.catalogue.tick()
    await server.lists(page("a", "b", version=2))
    server.catalogue.learn(page("a"), slow, first=True)
    assert [tool["description"] for tool in server.catalogue.tools.values()] == ["2", "2"]


async def test_those_who_wait_together_share_a_failure_and_the_next_does_not(server):
    waiting = asyncio.gather(*(server.catalogue.refresh() for _ in range(3)), return_exceptions=True)
    await asyncio.sleep(0)
    server.answers.put_nowait(OSError())
    assert [type(each) for each in await waiting] == [OSError] * 3 and server.asked == 1
    await server.lists(page("a"))
    assert server.catalogue.fresh("a")


async def test_a_tool_with_two_definitions_is_ambiguous_until_it_has_one(server):
    await server.lists(page("a", "b", nextCursor="2"), {"tools": page("a", version=2)["tools"] + page("b")["tools"]})
    assert server.catalogue.ambiguous == {"a"}
    await server.lists(page("a"))
    assert not server.catalogue.ambiguous and list(server.catalogue.tools) == ["a"]


@pytest.mark.parametrize(
    ("pages", "cause"), [([page(*"abcd")], "limit of 3 tools"), ([page("a", nextCursor="1")] * 2, "repeats its cursor")]
)
async def test_a_list_without_end_is_refused(server, pages, cause):
    with pytest.raises(Refusal, match=cause):
        await server.lists(*pages)
