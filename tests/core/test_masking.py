import base64
import json
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcp_secure_params.core.finder import WINDOW
from mcp_secure_params.core.masking import MARKER, Masker

SECRETS = st.text(st.characters(codec="utf-8", exclude_characters="*"), min_size=8, max_size=24).filter(str.strip)


def text_result(text, **more):
    return {"content": [{"type": "text", "text": text}], **more}


@given(SECRETS, st.sampled_from([str, json.dumps, repr, quote, quote_plus, lambda text: json.dumps(json.dumps(text))]))
def test_a_secret_is_masked_however_it_is_escaped(secret, escape):
    masked = Masker([secret]).result(text_result(f"<{escape(secret)}>"))["content"][0]["text"]
    assert MARKER in masked and escape(secret) not in masked


@given(
    SECRETS, st.binary(max_size=5), st.binary(max_size=5), st.sampled_from([base64.b64encode, base64.urlsafe_b64encode])
)
def test_a_secret_is_masked_at_any_place_inside_base64(secret, before, after, encode):
    left, _, right = Masker([secret]).message(encode(before + secret.encode() + after).decode()).partition(MARKER)
    assert len(left) <= len(before) * 4 // 3 + 1 and len(right.rstrip("=")) <= len(after) * 4 // 3 + 2


def test_a_short_value_is_masked_only_as_a_word():
    assert Masker(others=["eu", 42]).text("eu neutral eu-west a%20eu 42 420") == "*** neutral ***-west a%20*** *** 420"


def test_overlapping_secrets_leave_no_tail():
    assert Masker(["abcdefgh", "efghijkl"]).text("<abcdefghijkl>") == "<***>"


def test_a_value_that_is_a_word_of_the_protocol_leaves_the_message_readable():
    result = text_result("text", isError=True, structuredContent={"text": "text"})
    assert Masker(others=["text"]).result(result) == text_result("***", isError=True, structuredContent={"***": "***"})


def test_two_masked_keys_stay_two_and_a_secret_number_is_masked():
    masked = Masker(["secret-1", "secret-2", 12345678]).result(
        {"structuredContent": {"secret-1": 1, "secret-2": 12345678}}
    )
    assert masked == {"structuredContent": {MARKER: 1, f"{MARKER}#2": MARKER}}


@pytest.mark.parametrize("text", ["tenant-a is data", "half a pair \ud83d"])
def test_a_result_without_secrets_keeps_its_text(text):
    assert Masker(["secret-1"], ["tenant-a"]).result(text_result(text)) == text_result(text)


def test_a_masker_masks_what_its_bases_do_and_never_shows_it():
    masker = Masker((), ["tenant-a"], Masker(["secret-1"]), Masker((), ["region-b"]))
    assert masker.text("tenant-a secret-1 region-b") == "*** *** ***" and "tenant" not in repr(masker)


MANY = [f"other-secret-{number}" for number in range(100)]
FRAGMENTS = st.lists(st.sampled_from(["ab", "c", " ", "-", "\ud83d", "\xe9", "0123456789" * 4]), max_size=6).map(
    "".join
)


@given(st.lists(FRAGMENTS, max_size=3), st.lists(FRAGMENTS, max_size=4), st.sampled_from([0, WINDOW - 20]))
def test_a_value_is_masked_among_many_wherever_it_is_masked_among_few(secrets, others, padding):
    text = "." * padding + "".join([*others, *secrets])
    few = Masker(secrets).text(text)
    for masker in (Masker([*secrets, *MANY]), Masker(secrets[:1], (), Masker([*secrets[1:], *MANY]))):
        left = iter(few.replace("*", ""))
        # It may hide more, where a value overlaps itself.
        assert all(char in left for char in masker.text(text).replace("*", ""))
        assert masker.text(text).startswith(few.partition("*")[0])


def test_ten_thousand_secrets_are_masked_as_text_keys_and_numbers_in_a_large_reply():
    secrets, filler = [f"secret/{number:05}" for number in range(10_000)], "nothing secret here. " * 200_000
    data = {"keys": dict.fromkeys(secrets, 12345678), "text": filler + " ".join(secrets)}
    masked = Masker(secrets, (), Masker([12345678])).result({"structuredContent": data})["structuredContent"]
    assert masked["text"] == filler + " ".join([MARKER] * 10_000)
    assert list(masked["keys"].values()) == [MARKER] * 10_000 and "secret" not in "".join(masked["keys"])


def test_a_text_in_which_many_secrets_overlap_without_end_is_masked_whole():
    assert Masker(["a" * length for length in range(8, 1000)]).message("<" + "a" * 5_000_000 + ">") == MARKER


def test_a_tasks_state_holds_no_value_and_its_result_is_masked_as_any_other():
    masker, said, noon = Masker(["hunter2"], ["12"]), "12 hunter2", "2027-01-02T12:00:00Z"
    task = {"taskId": "12", "createdAt": noon, "statusMessage": said, "result": text_result(said)}
    masked = {"taskId": "12", "createdAt": noon, "statusMessage": "*** ***", "result": text_result(f"12 {MARKER}")}
    assert masker.task(task) == masker.params("notifications/tasks", task) == masked
    assert masker.result({"resultType": "task", **task}) == {"resultType": "task", **masked}
    assert masker.task({"createdAt": said, "result": said}) == {"createdAt": "*** ***", "result": "*** ***"}


@given(st.lists(st.tuples(SECRETS, SECRETS), max_size=40), st.data())
def test_merged_maskers_mask_what_they_do_apart(pairs, data):
    base = Masker(["a bound secret"], ["a bound tenant"])
    maskers = [Masker([secret], [other], base) for secret, other in pairs]
    words = ["a bound secret", "a bound tenant", *(word for pair in pairs for word in pair)]
    text = " ".join(data.draw(st.lists(st.sampled_from(words), max_size=6)))
    merged, apart = Masker.merged(maskers), Masker((), (), *maskers)
    assert (merged.text(text), merged.message(text)) == (apart.text(text), apart.message(text))
