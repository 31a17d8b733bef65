"""The calls that a driver makes, and the reply that each must get."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec import json

from tests.support.wire import EXTENSION, MODERN, Wire

CAPABILITIES = {"extensions": {EXTENSION: {}, "com.google.cloud/toolbox.v1": {}}}
MANY = 10**9
"""With this many tenants, every call has a new one."""
SECRET = "sk-<N>-0123456789abcdefghijklmnopqrstuv"


class Failure(Exception):
    """The run cannot give a true figure."""


@dataclass
class Calls:
    """Call N asks `qN` for tenant `t(N mod tenants)`, and only the reply "qN on t..." is right."""

    era: str = MODERN
    channel: str | None = "secureArguments"
    """Where the tenant and `values` go. None if the product supplies them."""
    tenants: int = 1
    tool: str = "lookup"
    arguments: dict = field(default_factory=dict)
    values: dict = field(default_factory=dict)
    """In these and `arguments`, "<N>" stands for the call's number."""
    bearers: Sequence[str] = ()
    """An `Authorization` value for each tenant."""
    key: str | None = None
    """Where the answer is, if a reply's text is a JSON object."""

    def __post_init__(self):
        self.made = 0
        params = {"name": self.tool, "arguments": {"query": "q<N>", **self.arguments}}
        if self.channel:
            params.setdefault(self.channel, {}).update(tenant="t<T>", **self.values)
        message = Wire(self.era, capabilities=CAPABILITIES).message("tools/call", params, id="<ID>")
        self._template = json.encode(message).replace(b'"<ID>"', b"<N>")

    def next(self):
        """A new number, and its request."""
        number = self.made = self.made + 1
        return number, self._template.replace(b"<N>", b"%d" % number).replace(b"<T>", b"%d" % (number % self.tenants))

    def verify(self, number, reply):
        """Return the result's text, or raise Failure."""
        expected = f"q{number} on t{number % self.tenants}"
        try:
            message = json.decode(reply)
            text = message["result"]["content"][0]["text"]
            # Toolbox passes on the upstream's JSON string with its quotes.
            answer = json.decode(text)[self.key] if self.key else text.partition("\n")[0].strip('"')
            if message["id"] == number and answer == expected and not message["result"].get("isError"):
                return text
        except (ValueError, LookupError, TypeError):
            pass
        raise Failure(f"call {number} should get {expected!r}, and got {bytes(reply[:400])!r}")
