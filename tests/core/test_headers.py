import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from mcp_secure_params.core.errors import Refusal
from mcp_secure_params.core.headers import Mirror, check_headers, decode_header, encode_header, mirror_headers

MIRRORS = (Mirror("mcp-param-v", ("scope", "v")),)


@given(st.text())
@example("=?base64?YQ==?=")
@example(" padded")
def test_any_text_makes_one_safe_header_and_comes_back(text):
    header = encode_header(text)
    assert header.isascii() and header.isprintable() and header == header.strip() and decode_header(header) == text


@pytest.mark.parametrize(("value", "header"), [(True, "true"), (42, "42"), (42.0, "42"), ("eu", "eu"), (None, None)])
def test_a_value_is_mirrored_as_the_spec_spells_it(value, header):
    headers = mirror_headers(MIRRORS, {"scope": {"v": value}})
    assert headers.get("mcp-param-v") == header
    check_headers(MIRRORS, {"scope": {"v": value}}, headers)


@pytest.mark.parametrize(
    ("value", "header"), [("42", "42.0"), ("eu", None), (None, "eu"), ("a", "=?base64?!?="), (1, "true")]
)
def test_a_header_that_says_something_else_is_refused(value, header):
    with pytest.raises(Refusal) as caught:
        check_headers(MIRRORS, {"scope": {"v": value}}, {} if header is None else {"mcp-param-v": header})
    assert caught.value.code == -32020
