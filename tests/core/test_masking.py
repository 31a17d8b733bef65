import base64
import copy
import random
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcp_secure_params.core.finder import WINDOW
from mcp_secure_params.core.masking import MARKER, Masker, holds_marker

SECRETS = st.text(st.characters(codec="utf-8", exclude_characters="*"), min_size=8, max_size=24).filter(str.strip)


def text_result(text, **more):
    return {"content": [{"type": "text", "text": text}], **more}


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text() | st.sampled_from(["data", "blob", "mimeType"]), inner),
    max_leaves=12,
)


@given(JSON, st.text("abc +/%&", min_size=8, max_size=30))
def test_a_message_without_a_secret_is_unchanged(data, stem):
    # It has the secret's start and its end, so that it is searched and walked.
    secret = f"{stem}-4f9d2c71e08b"
    nearly = [secret[:-1], secret[1:], quote(secret[:-1]), base64.b64encode(secret[:-3].encode()).decode()]
    result = text_result("|".join(nearly), structuredContent=data)
    before, masker = copy.deepcopy(result), Masker([secret])
    assert masker.result(result) == masker.error(result) == masker.listing(result) == result == before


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
    assert list(masked["keys"].values()) == [MARKER] * 10_000 and "secret/" not in "".join(masked["keys"])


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


def test_a_secrets_parts_are_masked_and_its_names_are_not():
    masker = Masker(["postgresql://app:S3cr3t%40Pass@db/shop"])
    assert masker.message("app at db/shop with S3cr3t@Pass") == f"app at db/shop with {MARKER}"


def test_an_ordinary_secret_alters_no_name_in_a_listing():
    schema = {"properties": {"postgres": {"enum": ["postgres"]}, "data": {"$ref": "#/$defs/postgres"}}}
    tool = {"name": "postgres_query", "description": "See postgres_tables", "inputSchema": schema}
    masker = Masker(["postgres", "sk-live-4f9d2c71"])
    assert masker.listing({"tools": [tool]}) == {"tools": [tool]}
    leaky = {"name": "for_sk-live-4f9d2c71", "inputSchema": {"properties": {"password": {"default": "postgres"}}}}
    assert masker.listing(leaky) == {
        "name": f"for_{MARKER}",
        "inputSchema": {"properties": {"password": {"default": MARKER}}},
    }


def test_an_ordinary_secret_is_masked_in_text_and_not_in_keys_numbers_or_links():
    link = {"type": "resource_link", "name": "postgres", "uri": "postgres://db/4711"}
    result = {"content": [link], "structuredContent": {"postgres": {"id": 4711, "pin": 4711, "note": "is 4711"}}}
    masked = {"postgres": {"id": 4711, "pin": MARKER, "note": f"is {MARKER}"}}
    assert Masker(["postgres", "4711"]).result(result) == {"content": [link], "structuredContent": masked}
    assert Masker(["4711"]).message({"uri": "https://x/?token=4711"}) == {"uri": f"https://x/?token={MARKER}"}


@pytest.mark.parametrize("secret", ["7", "42", "abc"])
def test_a_short_secret_alters_no_image_wherever_it_stands(secret):
    raw = random.Random(1).randbytes(200_000) + f" {secret} ".encode()
    image, wrapped = base64.b64encode(raw).decode(), base64.encodebytes(raw[:199_500]).decode()
    content = [
        {"type": "image", "mimeType": "image/png", "data": image},
        {"type": "resource", "resource": {"uri": "x:a", "blob": image}},
        {"type": "text", "text": f"data:image/png;base64,{image}"},
    ]
    result = {"content": content, "structuredContent": {"attachment": wrapped}}
    assert Masker([secret]).result(result) == result


def test_binary_data_keeps_an_ordinary_secret_and_loses_any_other():
    def blob(word):
        return {"blob": base64.b64encode(b"\0\xff postgres " + word.encode()).decode()}

    masker = Masker(["postgres", "sk-live-4f9d2c71"])
    assert masker.message(blob("clean")) == blob("clean")
    assert masker.message(blob("sk-live-4f9d2c71")) == blob(MARKER)


def test_a_blob_of_text_loses_a_short_secret_and_is_then_known_by_its_marker():
    blob = Masker(["pw1"]).message({"blob": base64.b64encode(b"password: pw1").decode()})["blob"]
    assert base64.b64decode(blob).decode() == f"password: {MARKER}"
    assert holds_marker({"content": blob})


def test_the_marker_is_known_in_any_argument_and_asterisks_are_not_it():
    assert holds_marker({"edits": [{"text": quote(f"a {MARKER}")}]}) and holds_marker({MARKER: "\ud83d"})
    assert not holds_marker({"text": "*** [masked] secret"})


def test_of_a_long_list_only_the_rows_near_a_secret_are_copied():
    rows = [{"id": number} for number in range(10_000)] + [{"key": "sk-live-4f9d2c71"}]
    masked = Masker(["sk-live-4f9d2c71"]).result({"structuredContent": {"rows": rows}})["structuredContent"]["rows"]
    assert masked == [*rows[:-1], {"key": MARKER}] and masked[0] is rows[0]


def test_threads_can_share_a_masker():
    masker = Masker(MANY)
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(masker.message, MANY)) == {MARKER}


def test_a_secret_with_very_many_readings_is_not_followed_without_end():
    assert Masker(["key-" + "\\" * 50_000]).message("<key-" + "\\" * 100_000) == MARKER
