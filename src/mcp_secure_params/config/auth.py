"""The `auth` section of the proxy's file: whose tokens are accepted."""

from dataclasses import dataclass

from mcp_secure_params.core.notation.node import Node
from mcp_secure_params.core.notation.shapes import WORD, record
from mcp_secure_params.transport.targets import Url, is_trustworthy


@dataclass(frozen=True, slots=True)
class AuthSettings:
    issuer: str
    audience: str
    jwks_url: str | None = None


def _issuer_url(url: str, node: Node) -> str:
    try:
        Url(url).checked()
    except ValueError:
        raise node.error("expected a URL, such as https://id.example.com") from None
    if not is_trustworthy(url):
        raise node.error("must start with https://, unless the host is loopback")
    return url


AUTH = record(
    {
        "issuer": WORD.then(_issuer_url).about("The issuer of tokens, exactly as in their iss claim."),
        "audience": WORD.about("This proxy's public URL, as in the aud claim of its tokens."),
        "jwks_url": WORD.then(_issuer_url).about("Where the issuer's keys are. By default it is discovered."),
    },
    required=("issuer", "audience"),
).then(lambda given, _: AuthSettings(**given))
