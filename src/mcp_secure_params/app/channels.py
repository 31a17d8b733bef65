"""The ways by which an app's messages reach the proxy, in the shapes that the SDK's dispatcher expects."""

import asyncio
import itertools
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import anyio
from mcp.shared.dispatcher import CallOptions
from mcp.shared.exceptions import MCPError, NoBackChannelError, RequestTimeoutError
from mcp.shared.jsonrpc_dispatcher import progress_token_from_params
from mcp.shared.message import ServerMessageMetadata
from mcp.shared.transport_context import TransportContext
from mcp_types import PARSE_ERROR, REQUEST_TIMEOUT, ErrorData
from pydantic_core import from_json, to_jsonable_python
from starlette.requests import Request

from mcp_secure_params.core.protocol import Json
from mcp_secure_params.transport.connection import Receiver
from mcp_secure_params.transport.messages import Message, encode, notification


def as_parsed_by_sdk(value: Any) -> Any:
    """A copy of `value` with a float for each of the proxy's Decimals. Raises the SDK's own parse error."""
    try:
        return from_json(encode(value))
    except ValueError:
        raise MCPError(PARSE_ERROR, "Parse error") from None


class OpenQuestions:
    """The requests that an app has put to a legacy client, and that await their answers."""

    def __init__(self) -> None:
        self._ids = itertools.count(1)
        self._answers: dict[object, asyncio.Future[Message]] = {}

    async def ask(self, receiver: Receiver, question: Message, seconds: float | None) -> Message:
        id = next(self._ids)
        answer = self._answers[id] = asyncio.Future[Message]()
        try:
            async with asyncio.timeout(seconds):
                await receiver({**question, "id": id})
                return await answer
        except (TimeoutError, asyncio.CancelledError):
            await receiver(notification("notifications/cancelled", {"requestId": id}))
            raise
        finally:
            del self._answers[id]

    def answer(self, response: Message) -> None:
        if (answer := self._answers.get(response.get("id"))) and not answer.done():
            answer.set_result(response)


class Outlet:
    """The SDK's `Outbound`: it hands the app's notifications and requests to `receiver`, until it is closed.

    `questions` is None in the modern era, where a server sends no requests.
    """

    def __init__(self, receiver: Receiver, questions: OpenQuestions | None) -> None:
        self._receiver: Receiver | None = receiver
        self._questions = questions

    @property
    def can_send_request(self) -> bool:
        return self._questions is not None and self._receiver is not None

    def close(self) -> None:
        """Drop later messages, and let go of the client's request, with its values."""
        self._receiver = None

    async def notify(self, method: str, params: Mapping[str, Any] | None, opts: CallOptions | None = None) -> None:
        if self._receiver:
            await self._receiver(_message(method, params))

    async def send_raw_request(
        self, method: str, params: Mapping[str, Any] | None, opts: CallOptions | None = None
    ) -> Json:
        if self._questions is None or self._receiver is None:
            raise NoBackChannelError(method)
        try:
            response = await self._questions.ask(self._receiver, _message(method, params), (opts or {}).get("timeout"))
        except TimeoutError:
            raise RequestTimeoutError(REQUEST_TIMEOUT, f"Request {method!r} timed out") from None
        if "error" in response:
            raise MCPError.from_error_data(ErrorData.model_validate(as_parsed_by_sdk(response["error"])))
        result: Json = as_parsed_by_sdk(response["result"])
        return result


class RequestOutlet(Outlet):
    """The SDK's `DispatchContext`: the outlet of one message, and what is known of how that arrived."""

    def __init__(
        self, receiver: Receiver, questions: OpenQuestions | None, message: Message, http: Request | None
    ) -> None:
        super().__init__(receiver, questions)
        self.request_id = message.get("id")
        self.progress_token = progress_token_from_params(message.get("params"))
        self.message_metadata = ServerMessageMetadata(request_context=http)

    @property
    def transport(self) -> TransportContext:
        return TransportContext(kind="direct", can_send_request=self.can_send_request)

    @cached_property
    def cancel_requested(self) -> anyio.Event:
        """Never set: the proxy cancels the task that runs the handler."""
        return anyio.Event()

    async def progress(self, progress: float, total: float | None = None, message: str | None = None) -> None:
        if self.progress_token is not None:
            params = {"progressToken": self.progress_token, "progress": progress, "total": total, "message": message}
            await self.notify("notifications/progress", {k: v for k, v in params.items() if v is not None})


def _message(method: str, params: Mapping[str, Any] | None) -> Message:
    return notification(method, None if params is None else to_jsonable_python(dict(params)))
