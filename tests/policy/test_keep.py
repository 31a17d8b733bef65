"""`keep` judges a result."""

import json

import pytest

from tests.support.enforced import Enforced, refusal, text_result, tool

MINE, THEIRS = {"repo": {"owner": "acme"}}, {"repo": {"owner": "rival"}}
ITEMS = [MINE, THEIRS, {}, "rival", {"repo": [MINE["repo"], THEIRS["repo"]]}]


def decision(where, org="acme", params=None):
    policy = f'values: {{org: {{claim: org}}}}\ntools: {{search: {{keep: {{is: "${{value:org}}", {where}}}}}}}'
    return Enforced(policy, tool("search")).decide("search", params=params, claims={"org": org})


def texts(result):
    return [json.loads(block["text"]) for block in result["content"]]


def test_each_drops_items_from_the_text_and_the_structured_content_alike():
    data, kept = {"items": ITEMS, "page": 1}, {"items": [MINE], "page": 1}
    finish = decision("each: items, at: repo.owner").finish
    result = finish({"structuredContent": data, **text_result("rival has one", json.dumps(data))})
    assert result["structuredContent"] == kept and texts(result) == [kept]
    result = finish(text_result(json.dumps(data)))
    assert texts(result) == [kept] and "structuredContent" not in result


def test_a_result_that_is_all_the_callers_is_unchanged_unless_its_text_says_more():
    finish, data = decision("each: items, at: repo.owner").finish, {"items": [MINE]}
    result = {"structuredContent": data, **text_result(json.dumps(data, indent=2))}
    assert finish(result) == result
    for more in (text_result("rival has one"), {"content": [{"type": "image", "data": "rival"}]}):
        assert "rival" not in repr(finish({**result, **more}))


@pytest.mark.parametrize(
    ("result", "structured"),
    [
        ({"structuredContent": {"result": ITEMS}}, {"result": [MINE]}),
        ({"structuredContent": {"result": json.dumps(ITEMS)}}, {"result": '[{"repo":{"owner":"acme"}}]'}),
        (text_result(*map(json.dumps, ITEMS)), None),
    ],
)
def test_the_python_sdks_wrappers_are_read_and_written_back(result, structured):
    kept = decision("each: ., at: repo.owner").finish(result)
    assert kept.get("structuredContent") == structured and texts(kept) == [[MINE]]


def test_each_passes_through_lists_and_an_empty_list_is_no_fault():
    finish = decision("each: pages.items, at: repo.owner").finish
    pages = [{"items": ITEMS}, {"items": None}, {"items": []}]
    assert texts(finish(text_result(json.dumps({"pages": pages})))) == [{"pages": [{"items": [MINE]}, *pages[1:]]}]


@pytest.mark.parametrize("data", [{"rows": ITEMS}, {"items": THEIRS}, "rival"])
def test_a_result_without_that_list_is_refused(data):
    finish = decision("each: items, at: repo.owner").finish
    assert refusal(finish, text_result(json.dumps(data))).reason == "out_of_bounds"


def test_without_each_anothers_result_reads_as_any_failure_does():
    call, mine = decision("at: repo.owner"), text_result(json.dumps(MINE))
    assert call.finish(mine) == mine
    results = [text_result(json.dumps(THEIRS)), text_result("No such repo"), {**mine, "isError": True}]
    refusals = [refusal(call.check_failure), *(refusal(call.finish, result) for result in results)]
    assert len({(each.reason, each.message) for each in refusals}) == 1 and "acme" not in refusals[0].message


def test_without_at_the_text_is_compared():
    finish = decision("", org=["acme", 7]).finish
    assert finish(text_result("acme\n")) and finish(text_result("7"))
    for result in (
        text_result("acme-2"),
        text_result("acme", "b"),
        text_result(),
        text_result("acme") | {"isError": 1},
    ):
        refusal(finish, result)


def test_a_tasks_outcome_is_judged_as_a_result_is():
    call = decision("each: ., at: repo.owner")
    done = {"taskId": "1", "status": "completed", "result": text_result(json.dumps(ITEMS))}
    assert texts(call.finish_task(done)["result"]) == [[MINE]]
    assert texts(call.finish({**done, "resultType": "task"})["result"]) == [[MINE]]
    assert call.finish_task({"taskId": "1", "status": "working"}) == {"taskId": "1", "status": "working"}
    refusal(call.finish_task, {"taskId": "1", "status": "failed", "error": {"message": "No such repo"}})


def test_a_result_is_a_legacy_task_only_if_the_call_asked_for_one():
    started = {"task": {"taskId": "1"}}
    assert decision("at: repo.owner", params={"task": {}}).finish(started) == started
    refusal(decision("at: repo.owner").finish, {**started, **text_result(json.dumps(THEIRS))})


def test_the_tool_does_not_run_without_the_value():
    assert refusal(decision, "at: repo.owner", org=None).reason == "unauthorized"
