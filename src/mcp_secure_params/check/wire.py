"""The protocol's words as the checker reads them in the specifications, and a record of what was said."""

import base64
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from mcp_secure_params.transport.messages import Message

MODERN, LEGACY = "2026-07-28", "2025-11-25"
ERAS = (MODERN, LEGACY)

EXTENSION = "io.modelcontextprotocol/secure-params"
TOOLBOX = "com.google.cloud/toolbox.v1"
TASKS = "io.modelcontextprotocol/tasks"
VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
CAPABILITIES_KEY = "io.modelcontextprotocol/clientCapabilities"
CLIENT_KEY = "io.modelcontextprotocol/clientInfo"
SERVER_KEY = "io.modelcontextprotocol/serverInfo"
INFO = {"name": "mcp-secure-params-check", "version": "1"}

INVALID_REQUEST, METHOD_NOT_FOUND, INVALID_PARAMS = -32600, -32601, -32602
HEADER_MISMATCH, MISSING_CAPABILITY, UNSUPPORTED_VERSION = -32020, -32021, -32022

# Far above any honest message, and low enough that a runaway peer cannot exhaust the checker.
MAX_BYTES, MAX_NESTING = 64 * 1024 * 1024, 128
# A shorter value, such as "eu" or 1, turns up in a message by chance.
MIN_TELLING_LENGTH = 4


class CheckError(Exception):
    """The peer cannot be judged as asked. The message has the cause and the fix. `log` is the peer's last words."""

    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(message)
        self.log = log


class BadProbe(CheckError):
    """The tool or the values that the user gave do not fit the server."""


@dataclass(slots=True, repr=False)
class Exchange:
    """A request and what came of it. `headers` are the `Mcp-Param-*` ones, and `problem` is why no response came."""

    request: Message
    headers: Mapping[str, str] = field(default_factory=dict)
    response: Message | None = None
    status: int | None = None
    problem: str | None = None

    @property
    def params(self) -> Message:
        return part(self.request, "params")

    @property
    def result(self) -> Message:
        return part(self.response, "result")

    @property
    def error(self) -> Message:
        return part(self.response, "error")

    @property
    def code(self) -> Any:
        return self.error.get("code")

    @property
    def succeeded(self) -> bool:
        return self.response is not None and "result" in self.response and not self.result.get("isError")

    @property
    def outcome(self) -> str:
        """What came back, in words that hold none of the peer's text."""
        if self.response is None:
            return f"no response ({self.problem})"
        if "result" not in self.response:
            return f"error {self.code}" if type(self.code) is int else "an error with no code"
        return "a result" if self.succeeded else "a tool error (isError)"

    def as_json(self) -> Message:
        """Without the fields that are the same in every exchange."""
        params = dict(self.params)
        meta = {key: value for key, value in part(params, "_meta").items() if key not in (VERSION_KEY, CLIENT_KEY)}
        params.pop("_meta", None)
        shown = {
            "request": {"method": self.request.get("method"), "params": params | ({"_meta": meta} if meta else {})},
            "headers": dict(self.headers),
            "httpStatus": self.status,
            "response": {key: value for key, value in (self.response or {}).items() if key in ("result", "error")},
        }
        return {key: value for key, value in shown.items() if value}


def part(node: Any, *keys: str) -> Message:
    """The object under `keys`, or an empty one: a peer under test may send anything anywhere."""
    for key in keys:
        node = node.get(key) if isinstance(node, dict) else None
    return node if isinstance(node, dict) else {}


def declaration_fault(capabilities: Any) -> str | None:
    """What is wrong with the way `capabilities` declares the extension, as the end of a sentence."""
    extensions = part(capabilities, "extensions")
    if EXTENSION in extensions:
        return None if isinstance(extensions[EXTENSION], dict) else "declares the extension, but not as an object"
    if TOOLBOX in extensions:
        return f"declares only MCP Toolbox's identifier, {TOOLBOX}; the other checks go on with that"
    return "does not declare the extension"


def header_value(value: Any) -> str | None:
    """`value` as MCP 2026-07-28 has it written in a header (Streamable HTTP, "Value Encoding")."""
    if isinstance(value, bool):
        return str(value).lower()
    if value is None or isinstance(value, dict | list):
        return None
    text = str(value)
    if re.fullmatch(r"([!-~]([ -~]*[!-~])?)?", text) and not re.fullmatch(r"=\?base64\?.*\?=", text):
        return text
    return f"=?base64?{base64.b64encode(text.encode(errors='surrogatepass')).decode()}?="


def nodes(value: Any) -> Iterator[Any]:
    """`value` and everything inside it."""
    pending = [value]
    while pending:
        yield (node := pending.pop())
        pending += node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()


def texts(value: Any) -> list[str]:
    """The strings and numbers inside `value`."""
    return [str(node) for node in nodes(value) if not isinstance(node, dict | list | bool | None)]


def quotes(message: Any, values: Any, *, known: Any = None) -> bool:
    """Whether `message` repeats one of `values`. One that `known` holds may have come from there instead."""
    said, public = "\n".join(texts(message)), "\n".join(texts(known))
    telling = [text for text in texts(values) if len(text) >= MIN_TELLING_LENGTH]
    patterns = [re.compile(rf"(?<![^\W_]){re.escape(text)}(?![^\W_])") for text in telling]
    return any(pattern.search(said) and not pattern.search(public) for pattern in patterns)
