import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcp_secure_params.core.errors import Refusal
from mcp_secure_params.core.limits import Limits
from mcp_secure_params.core.rounds import Round
from mcp_secure_params.core.sealing import Sealer

KEY = "k" * 32
SEALER = Sealer(KEY)
TOKEN = SEALER.seal("payload", "context", 3600)


@given(st.text(), st.dictionaries(st.text(), st.integers()))
def test_a_replica_with_the_key_opens_a_token_in_an_equal_context(payload, context):
    assert (
        Sealer(KEY + "\n").open(SEALER.seal(payload, context, 60), dict(reversed(context.items())), "state") == payload
    )


@given(st.data())
def test_a_token_with_any_character_changed_is_refused(data):
    place = data.draw(st.integers(0, len(TOKEN) - 2))  # the last character has bits that carry nothing
    other = data.draw(st.characters().filter(lambda each: each != TOKEN[place] and each not in "+/"))
    with pytest.raises(Refusal):
        SEALER.open(TOKEN[:place] + other + TOKEN[place + 1 :], "context", "state")


@pytest.mark.parametrize(
    ("sealer", "context", "seconds"), [(Sealer(), {"t": 1}, 60), (SEALER, {"t": "1"}, 60), (SEALER, {"t": 1}, -1)]
)
def test_another_key_another_context_or_a_late_hour_is_refused(sealer, context, seconds):
    with pytest.raises(Refusal, match="The state is invalid"):
        sealer.open(SEALER.seal("payload", {"t": 1}, seconds), context, "state")


def test_a_short_key_is_refused():
    with pytest.raises(ValueError, match="at least 32"):
        Sealer("password")


def test_rounds_are_counted_across_requests():
    params, asking = {}, {"resultType": "input_required", "inputRequests": {}}
    with pytest.raises(Refusal, match="limit of 2 input rounds"):
        for number in range(3):
            round = Round(SEALER, "tool", "caller", {"tenant": "a"}, Limits(input_rounds=2))
            assert round.open(params) == {} and round.number == number
            params = {"requestState": round.seal(asking)["requestState"]}
    assert number == 2
