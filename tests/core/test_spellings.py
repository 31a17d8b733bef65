import base64
import html
import json
import shlex
import string
from urllib.parse import quote, quote_plus
from xml.sax.saxutils import escape

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mcp_secure_params.core.masking import MARKER, Masker
from tests.support.encoders import AWKWARD, MOST_LEFT, left_of

SECRETS = st.one_of(
    st.text(string.ascii_letters + string.digits + "_.-", min_size=16, max_size=120),
    st.text(string.ascii_letters + AWKWARD, min_size=16, max_size=120),
    st.text(st.characters(codec="utf-8"), min_size=16, max_size=24),
).filter(str.strip)

ENCODERS = {
    "as it is": str,
    "repr": repr,
    "ascii": ascii,
    "repr of bytes": lambda text: repr(text.encode()),
    "unicode_escape": lambda text: text.encode("unicode_escape").decode(),
    "JSON": json.dumps,
    "JSON in UTF-8": lambda text: json.dumps(text, ensure_ascii=False),
    "JSON in JSON": lambda text: json.dumps(json.dumps(text)),
    "JSON of repr": lambda text: json.dumps(repr(text)),
    "repr of JSON": lambda text: repr(json.dumps(text)),
    "JSON of .NET": lambda text: json.dumps(text).replace("+", "\\u002B").replace("&", "\\u0026"),
    "quote": quote,
    "quote twice": lambda text: quote(quote(text, safe="")),
    "quote_plus": quote_plus,
    "JSON in a URL": lambda text: quote(json.dumps(text)),
    "HTML": html.escape,
    "HTML in ASCII": lambda text: escape(text).encode("ascii", "xmlcharrefreplace").decode(),
    "shell": shlex.quote,
    "hex": lambda text: text.encode().hex(),
    "Base64": lambda text: base64.b64encode(text.encode()).decode(),
    "Base64 for URLs": lambda text: base64.urlsafe_b64encode(b"u:" + text.encode()).decode(),
    "Base64 in a URL": lambda text: quote(base64.b64encode(text.encode()), safe=""),
    "wrapped Base64": lambda text: base64.encodebytes(text.encode()).decode(),
    "wrapped Base64 in JSON": lambda text: json.dumps(base64.encodebytes(b"u" + text.encode()).decode()),
}


@settings(max_examples=40)
@given(SECRETS)
def test_a_secret_is_masked_in_what_pythons_encoders_make_of_it(secret):
    for name, encode in ENCODERS.items():
        assert len(left_of(secret, encode(secret))) <= MOST_LEFT, name


@pytest.mark.parametrize("secret", ["Ab3dEf6h", "Ab3>Ef?h~", "sk-" + "a1B2c3D4e5" * 9])
def test_a_secret_is_masked_wherever_a_line_of_base64_breaks(secret):
    for before in range(60):
        wrapped = base64.encodebytes(b"\0" * before + secret.encode() + b"\0" * 9).decode().replace("\n", "\r\n")
        left = left_of(secret, wrapped).replace("\r\n", "")
        assert len(left.replace("A", "").rstrip("=")) <= 2


def test_masking_leaves_the_json_around_a_secret_readable():
    secret = '"quoted\\and slashed\\'
    assert json.loads(Masker([secret]).message(json.dumps({"key": secret}))) == {"key": MARKER}


def test_a_short_secret_is_masked_where_it_is_the_start_of_its_own_escape():
    assert left_of("npm&a", "npm&amp;a") == ""
