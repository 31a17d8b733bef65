"""JSON-RPC messages to and from bytes, with every number and string keeping its meaning."""

import json
from collections.abc import Mapping
from decimal import Decimal
from typing import Any, NoReturn

import msgspec

from mcp_secure_params.transport.framing import Oversized

Message = dict[str, Any]

PARSE_ERROR = -32700
INVALID_REQUEST = -32600


def _fraction(text: str) -> Decimal:
    # A float would round 0.10000000000000000001 and overflow on 1e400.
    number = Decimal(text)
    if ("e" in text or "E" in text) and (parts := number.as_tuple()).exponent == 0:
        return Decimal((parts.sign, (*parts.digits, 0), -1))  # or 1.5e1 would be written as the integer 15
    return number


_decode = msgspec.json.Decoder(float_hook=_fraction).decode
_encode = msgspec.json.Encoder(decimal_format="number").encode


class MessageError(Exception):
    """Bytes that are not an acceptable message. It never quotes them. `id` is the message's, if that was legible."""

    def __init__(self, code: int, message: str, id: str | int | None = None) -> None:
        super().__init__(message)
        self.code, self.id = code, id

    def as_response(self) -> Message:
        return error_response(self.id, {"code": self.code, "message": str(self)})


class TransportError(Exception):
    """The peer could not be reached, went away, or sent no usable answer.

    `status` and `headers` are those of its HTTP response, if there was one. `never_ran` is true only where the server
    has certainly not acted on the request, which may then be sent again.
    """

    def __init__(
        self,
        message: str,
        status: int | None = None,
        headers: Mapping[str, str] | None = None,
        *,
        never_ran: bool = False,
    ) -> None:
        super().__init__(message)
        self.status, self.headers, self.never_ran = status, headers or {}, never_ran


class BrokenOff(TransportError):
    """A request was sent, and its socket failed before the response was complete."""


class ConnectionLost(TransportError):
    """The server is not there, or has forgotten our session, so other requests would fail too."""


class SessionForgotten(ConnectionLost):
    """The server is there, and no longer knows our session."""


class OldSseServer(TransportError):
    """The server speaks the HTTP+SSE transport of 2024, which Streamable HTTP replaced."""

    FIX = "give its Streamable HTTP URL, often /mcp, or else this command: npx -y mcp-remote URL --transport sse-only"


def error_response(id: str | int | None, error: Message) -> Message:
    return {"jsonrpc": "2.0", "id": id, "error": error}


def notification(method: str, params: Message | None = None) -> Message:
    message: Message = {"jsonrpc": "2.0", "method": method}
    return message if params is None else {**message, "params": params}


def encode(value: Any) -> bytes:
    """One line of JSON."""
    try:
        return _encode(value)
    except ValueError:
        return _encode_slowly(value).encode()


def decode(data: bytes, max_nesting: int, *, lenient: bool = False) -> Message:
    """The message in `data`: a request, a notification or a response. Of two equal keys the last counts."""
    try:
        value = parse(data, lenient)
    except (ValueError, ArithmeticError, RecursionError) as error:
        problem = unreadable(error, Oversized.of(data), max_nesting)
    else:
        message = checked(value)
        may_be_deep = len(data) > 2 * max_nesting and data.count(b"{") + data.count(b"[") > max_nesting
        if may_be_deep and _too_deep(message, max_nesting):
            raise _past_nesting(max_nesting, message.get("id"))
        return message
    raise problem  # out here, so that its context cannot hold the bytes


def parse(data: bytes, lenient: bool = False) -> Any:
    """Any JSON value. `lenient` also takes what the SDK's client takes of a server: NaN, Infinity and bad UTF-8."""
    try:
        return _decode(data)
    except (msgspec.DecodeError, UnicodeDecodeError):
        # JavaScript writes half a surrogate pair when it cuts a string inside an emoji, and msgspec refuses that.
        text = data.decode(errors="replace" if lenient else "strict")
        return json.loads(text, parse_float=_fraction, parse_constant=Decimal if lenient else _refuse_constant)


def checked(message: Any) -> Message:
    """`message`, if it has the form of one."""
    if type(message) is not dict:
        raise MessageError(INVALID_REQUEST, "A message must be one JSON object; batches are not supported")
    id = message.get("id")
    if type(id) is Decimal and id.is_finite() and id.adjusted() < 20 and id == int(id):
        id = message["id"] = int(id)  # some encoders write 1 as 1.0
    if type(id) is not int and type(id) is not str:
        id = None
    if fault := _fault_in(message, id):
        raise MessageError(INVALID_REQUEST, fault, id)
    return message


def unreadable(error: Exception, ends: Oversized, max_nesting: int) -> MessageError:
    """What to say of a message for which the parser raised `error`."""
    if isinstance(error, RecursionError):
        return _past_nesting(max_nesting, ends.id)  # on stdio, only its id finds the caller
    return MessageError(PARSE_ERROR, "The message is not valid JSON in UTF-8")


def plain_id(id: Any) -> Any:
    """The id by which a response is matched to its request. Some servers answer 7 with "7", which the SDKs accept."""
    return int(id) if type(id) is str and len(id) < 20 and id.isdecimal() else id


def _past_nesting(max_nesting: int, id: str | int | None) -> MessageError:
    return MessageError(INVALID_REQUEST, f"The message is past the limit of {max_nesting} levels of nesting", id)


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(name)


def _fault_in(message: Message, id: str | int | None) -> str | None:
    if message.get("jsonrpc") != "2.0":
        return 'A message must have "jsonrpc": "2.0"'
    if "method" in message:
        params = message.get("params")
        if type(message["method"]) is not str or not (params is None or type(params) is dict):
            return "The method must be a string, and params an object"
        if id is None and "id" in message:
            return "A request's id must be a string or an integer"
        if "result" in message or "error" in message:
            return "A message cannot be both a request and a response"
    elif not _has_one_outcome(message):
        return "A response must have either a result or an error, as an object"
    elif id is None and message.get("id") is not None:
        return "A response's id must be a string or an integer"
    return None


def _has_one_outcome(response: Message) -> bool:
    if "result" in response and "error" in response:
        # Some encoders write the one that does not apply as null.
        unused = "error" if response["error"] is None else "result"
        if response.pop(unused) is not None:
            return False
    return type(response.get("result", response.get("error"))) is dict


def _too_deep(message: Message, max_nesting: int) -> bool:
    level: list[Any] = [message]
    for _ in range(max_nesting):
        level = [
            child
            for node in level
            for child in (node.values() if type(node) is dict else node)
            if type(child) is dict or type(child) is list
        ]
        if not level:
            return False
    return True


def _encode_slowly(value: Any) -> str:
    """Also writes what msgspec refuses: half a surrogate pair, and a server's NaN or Infinity."""
    if isinstance(value, dict):
        return "{" + ",".join([f"{json.dumps(key)}:{_encode_slowly(value[key])}" for key in value]) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_encode_slowly, value)) + "]"
    if isinstance(value, Decimal) and not value.is_finite():
        return str(value)
    return json.dumps(value) if isinstance(value, str) else _encode(value).decode()
