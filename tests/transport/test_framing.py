import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcp_secure_params.transport.framing import Events, Lines, Oversized, TooLarge
from tests.support.generated import chunked

LINES = st.lists(st.binary(max_size=30).map(lambda line: line.replace(b"\n", b"")), max_size=6)


def fed(splitter, chunks):
    return [item for chunk in chunks for item in splitter.feed(chunk)]


@given(LINES, st.integers(1, 30), st.data())
def test_lines_are_the_same_however_the_bytes_are_split(lines, limit, data):
    found = fed(Lines(limit), data.draw(chunked(b"".join(line + b"\n" for line in lines))))
    assert [None if isinstance(line, Oversized) else line for line in found] == [
        line if len(line) <= limit else None for line in lines
    ]


@pytest.mark.parametrize("id", [7, -1, "a-b"])
@pytest.mark.parametrize(
    "order", [("jsonrpc", "id", "result"), ("result", "jsonrpc", "id"), ("result", "id", "jsonrpc")]
)
@pytest.mark.parametrize("size", [1, 333, 10**6])
def test_an_oversized_message_keeps_its_id_and_the_next_line_is_read(id, order, size):
    fields = {"jsonrpc": "2.0", "id": id, "result": {"id": 99, "text": "x" * 5000, "last": {"a": 1, "id": 98}}}
    data = json.dumps({key: fields[key] for key in order}).encode() + b"\nnext\n"
    first, second = fed(Lines(1000), [data[start : start + size] for start in range(0, len(data), size)])
    assert (first.id, second) == (id, b"next")


def test_an_id_inside_a_result_is_not_taken_for_the_messages():
    assert Oversized.of(b'{"result":{"id":1,"a":"' + b"x" * 999 + b'","id":2},"jsonrpc":"2.0"}').id is None


@given(
    st.lists(st.lists(st.text("ab {}:é", min_size=1), min_size=1, max_size=3), max_size=4),
    st.sampled_from(["\n", "\r", "\r\n"]),
    st.sampled_from(["", "\ufeff"]),
    st.data(),
)
def test_events_are_the_same_however_lines_end_and_bytes_are_split(events, newline, mark, data):
    noise = [": comment", "id: 1", "", "event: other", "data: not for us", "", "event: message"]
    lines = [line for event in events for line in (*(f"data: {text}" for text in event), "", *noise)]
    stream = (mark + "".join(line + newline for line in lines)).encode()
    assert fed(Events(1000), data.draw(chunked(stream))) == ["\n".join(event).encode() for event in events]


@pytest.mark.parametrize("stream", [b"data: " + b"x" * 101, b"data: xxxxxxxxx\n" * 11, b"data\n" * 102])
def test_an_event_past_the_limit_is_refused_before_it_ends(stream):
    with pytest.raises(TooLarge):
        Events(100).feed(stream)


def test_an_event_at_the_limit_passes_and_its_id_and_retry_are_noted():
    events = Events(100)
    assert events.feed(b"id: 9\nretry: 250\ndata:" + b"x" * 100 + b"\n\n") == [b"x" * 100]
    assert (events.last_id, events.retry_seconds) == ("9", 0.25)
