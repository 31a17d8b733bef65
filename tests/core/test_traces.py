import string

import msgspec
from hypothesis import given
from hypothesis import strategies as st

from mcp_secure_params.core.spellings import spellings, traces


@given(st.text(min_size=1) | st.text(string.ascii_letters + string.digits + "_.-", min_size=8))
def test_json_that_holds_any_spelling_of_a_text_holds_one_of_its_traces(text):
    for spelling in spellings(text):
        encoded = msgspec.json.encode({"said": f"<{spelling}>"})
        assert any(trace in encoded for trace in traces(text))
