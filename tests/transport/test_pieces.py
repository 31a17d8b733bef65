"""JSON that is read or written in pieces is the JSON that is read or written whole."""

import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcp_secure_params.transport import memory, pieces
from mcp_secure_params.transport.memory import Hold, MemoryBudget, OverBudget, PastShare
from mcp_secure_params.transport.messages import MessageError, encode, parse
from mcp_secure_params.transport.pacing import decode_paced, encode_paced
from tests.support.generated import JSON_TEXTS

FRAGMENTS = [
    "\\\\",
    '\\"',
    "\\n",
    "\\u00e9",
    "\\ud83d\\ude00",
    "\\ud83d",
    "\\ude00",
    "é",
    "😀",
    "€",
    "a",
    ",",
    "]",
    "u",
]
STRINGS = st.lists(st.sampled_from(FRAGMENTS), max_size=60).map(lambda parts: f'"{"".join(parts)}"')
DOCUMENTS = st.recursive(
    JSON_TEXTS | STRINGS,
    lambda inner: (
        st.lists(inner).map(lambda items: f"[ {' ,'.join(items)}]")
        | st.lists(st.tuples(STRINGS, inner).map(" : ".join)).map(lambda pairs: f"{{{', '.join(pairs)}\n}}")
    ),
    max_leaves=8,
).map(str.encode)


@pytest.fixture(autouse=True, scope="module")
def small_pieces():
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {"PIECE_BYTES": 128, "TEXT_PIECE_BYTES": 16 * 1024, "BATCH": 3, "RUN_NESTING": 2}.items():
            patch.setattr(pieces, name, value)
        yield


def read_in_pieces(data, nesting=128):
    reading = pieces.PieceReader(data, parse).read(nesting)
    try:
        while True:
            next(reading)
    except StopIteration as end:
        return end.value


def outcome(read, data):
    try:
        return encode(read(data))
    except (ValueError, ArithmeticError):
        return None


@given(DOCUMENTS)
def test_a_value_is_read_and_written_the_same(data):
    value = parse(data)
    assert repr(read_in_pieces(data)) == repr(value)
    assert repr(parse(b"".join(pieces.write_pieces(value)))) == repr(parse(encode(value)))


@given(DOCUMENTS, st.integers(0), st.integers(0, 2), st.sampled_from([b"", *(bytes([b]) for b in b',:[]{}"\\ 1\xff')]))
def test_damaged_json_is_refused_exactly_when_it_is_refused_whole(data, at, cut, inserted):
    at %= len(data)
    damaged = data[:at] + inserted + data[at + cut :]
    assert outcome(read_in_pieces, damaged) == outcome(parse, damaged)


@pytest.mark.parametrize(
    "data", [b"[,1]", b"[1,]", b"[ ,]", b'{,"a":1}', b'{"a":1,}', b"[1 2]", b"[1}", b"[[1},2]", b""]
)
def test_stray_punctuation_is_refused(data):
    assert outcome(read_in_pieces, data) is None


@pytest.mark.parametrize("tail", [b"", b",0"])
def test_nesting_is_refused_just_past_the_limit(tail):
    data = b"[" * 9 + b"[]" + (tail + b"]") * 9
    assert read_in_pieces(data, 10) == parse(data)
    with pytest.raises(RecursionError):
        read_in_pieces(data, 9)


def result(members):
    return b'{"jsonrpc":"2.0","id":7,"result":{%b}}' % members


async def test_other_tasks_run_while_a_large_message_is_read_and_written():
    data, hold = result(b'"v":[%b0]' % (b"0.5," * 30_000)), Hold()
    for work in (decode_paced(data, 128, hold), encode_paced(parse(data))):
        task, turns = asyncio.ensure_future(work), 0
        while not task.done():
            turns += 1
            await asyncio.sleep(0)
        assert turns > 3 and task.result() in (data, parse(data))
    hold.release()


async def test_a_large_message_that_is_too_deep_is_refused_with_its_id():
    with pytest.raises(MessageError, match="limit of 128 levels") as caught:
        await decode_paced(result(b'"v":' + b"[" * 100_000), 128, hold := Hold())
    hold.release()
    assert caught.value.id == 7 and caught.value.__context__ is None


async def test_values_count_against_the_budget_and_commas_in_a_text_do_not(monkeypatch):
    monkeypatch.setattr(memory, "BUDGET", MemoryBudget(4_000_000))
    await decode_paced(result(b'"v":"%b"' % (b"0.1," * 50_000)), 128, Hold())
    with pytest.raises(PastShare):
        await decode_paced(result(b'"v":[%b0]' % (b"0.1," * 50_000)), 128, Hold())


@pytest.mark.parametrize(
    "members",
    [b'"v":"%b\\ud83d\\ude00"' % (b"x" * 10**6), b'"v":[%b0]' % (f'"{"x" * 50}😀",'.encode() * 20_000)],
    ids=["one", "many"],
)
async def test_text_counts_at_the_width_that_one_emoji_gives_it(members, monkeypatch):
    monkeypatch.setattr(memory, "BUDGET", MemoryBudget(5_000_000))
    with pytest.raises(PastShare):
        await decode_paced(result(members), 128, Hold())


def take_all(owner, step):
    holds = []
    try:
        while True:
            holds.append(hold := Hold.of(owner))
            hold.grow(step)
    except OverBudget:
        return holds


def test_no_caller_can_take_the_budget_from_the_others(monkeypatch):
    monkeypatch.setattr(memory, "BUDGET", budget := MemoryBudget(100_000_000))
    holds = take_all("greedy", 1_000_000)
    assert budget.held == 50_000_000
    holds += (ordinary := take_all("greedy", 10_000))
    assert len(ordinary) > 1000 and budget.held < 67_000_000
    holds += (others := take_all("other", 1_000_000))
    assert len(others) > 15 and budget.held < budget.limit
    for hold in holds:
        hold.release()
    assert budget.held == 0
