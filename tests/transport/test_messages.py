import json

import pytest
from hypothesis import given

from mcp_secure_params.transport.messages import MessageError, decode, encode
from tests.support.generated import JSON_TEXTS, meaning

HEAD = '{"jsonrpc":"2.0","id":1,'


@given(JSON_TEXTS)
def test_a_message_is_written_anew_with_the_same_meaning_on_one_line(value):
    text = f'{HEAD}"result":{{"value":{value}}}}}'
    written = encode(decode(text.encode(), 128))
    assert meaning(written) == meaning(text) and b"\n" not in written


@pytest.mark.parametrize(
    ("text", "code", "id"),
    [
        ("CANARY", -32700, None),
        (HEAD + '"result":{"CANARY":NaN}}', -32700, None),
        (HEAD + '"result":{"CANARY":1e99999999999999999999}}', -32700, None),
        ('[{"CANARY":1}]', -32600, None),
        ('{"id":1,"method":"CANARY"}', -32600, 1),
        (HEAD + '"method":"a","params":["CANARY"]}', -32600, 1),
        (HEAD + '"method":"a","result":{}}', -32600, 1),
        (HEAD + '"result":{},"error":{}}', -32600, 1),
        (HEAD + '"result":{},"error":"CANARY"}', -32600, 1),
        ('{"jsonrpc":"2.0","id":null,"method":"a"}', -32600, None),
        ('{"jsonrpc":"2.0","id":true,"method":"a"}', -32600, None),
        ('{"jsonrpc":"2.0","id":1.5,"method":"a"}', -32600, None),
        ("[" * 100_000, -32600, None),
    ],
    ids=lambda each: str(each)[-30:],
)
def test_what_is_not_a_message_is_refused_without_being_quoted(text, code, id):
    with pytest.raises(MessageError) as caught:
        decode(text.encode(), 128)
    assert (caught.value.code, caught.value.id) == (code, id)
    assert "CANARY" not in repr(caught.value) and caught.value.__context__ is None


@pytest.mark.parametrize(("outcome", "absent"), [("result", "error"), ("error", "result")])
def test_a_null_in_place_of_the_other_outcome_is_dropped(outcome, absent):
    assert absent not in decode(json.dumps({"jsonrpc": "2.0", "id": 1, outcome: {}, absent: None}).encode(), 128)


def test_nesting_is_refused_just_past_the_limit():
    def nested(depth):
        return (HEAD + '"result":{"a":' + "[" * (depth - 2) + "]" * (depth - 2) + ',"b":"' + "[" * 999 + '"}}').encode()

    assert decode(nested(128), 128)["id"] == 1
    with pytest.raises(MessageError, match="limit of 128 levels"):
        decode(nested(129), 128)
