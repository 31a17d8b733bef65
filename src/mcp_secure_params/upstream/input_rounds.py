"""Sees a request to a modern server through its rounds of `input_required`."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable
from typing import Any

from mcp_secure_params.core.limits import Limits
from mcp_secure_params.core.protocol import Json, object_at, without
from mcp_secure_params.core.rounds import check_rounds
from mcp_secure_params.transport.messages import Message

# A server that asks for nothing but a retry is busy, and is given this long.
RETRY_SECONDS = 0.1


async def complete(
    params: Json, send: Callable[[Json], Awaitable[Message]], answer: Callable[[Any], Awaitable[Json]], limits: Limits
) -> Message:
    """The server's final response. `answer` takes one of its questions, and returns the result or raises."""
    rounds = itertools.count(1)
    while True:
        response = await send(params)
        result = object_at(response, "result")
        if result.get("resultType") != "input_required":
            return response
        check_rounds(next(rounds), limits)
        params = without(params, "requestState", "inputResponses")
        if "requestState" in result:
            params["requestState"] = result["requestState"]
        if questions := object_at(result, "inputRequests"):
            params["inputResponses"] = {key: await answer(question) for key, question in questions.items()}
        else:
            await asyncio.sleep(RETRY_SECONDS)
