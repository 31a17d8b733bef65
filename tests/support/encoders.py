"""What the tests of encoders share: secrets with awkward characters, and the judgement that one was masked."""

from mcp_secure_params.core.masking import MARKER, Masker

AWKWARD = " !\"#$%&'()*+,/:;<=>?@[\\]^`{|}~\t\n\x7f\xe4\xa0\u2028東😀"
# What may stay beside the marker: quotes, padding, and Base64 that also depends on the secret's neighbours.
MOST_LEFT = 12


def left_of(secret, encoded):
    """What a result shows of `encoded`, an encoder's output for `secret` alone, beside the marker."""
    result = Masker([secret]).result({"content": [{"type": "text", "text": f"said: {encoded} (end)"}]})
    text = result["content"][0]["text"]
    assert MARKER in text, (secret, encoded)
    return text.removeprefix("said: ").removesuffix(" (end)").replace(MARKER, "")
