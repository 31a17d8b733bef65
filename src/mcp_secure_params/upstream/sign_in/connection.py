"""A connection that sends the user's access token, and masks it in whatever comes back."""

import re
from collections.abc import Mapping

from mcp_secure_params.core.limits import Limits
from mcp_secure_params.transport.connection import Receiver, Reply
from mcp_secure_params.transport.http_client import AwaitedResponse, HttpConnection
from mcp_secure_params.transport.http_pool import Response
from mcp_secure_params.transport.messages import Message, TransportError
from mcp_secure_params.transport.targets import Url
from mcp_secure_params.upstream.sign_in.keeper import Keeper

_WANTED_SCOPES = re.compile(r'(?<![\w-])scope="([\w:./ -]{1,200})"')


class SignedInConnection(HttpConnection):
    """An `HttpConnection` that uses the sign-in to its server, and says to run `login` if it lacks one.

    A token may be new in the middle of a call, after the call's own masker was made. So tokens are masked here.
    """

    def __init__(self, target: Url, receiver: Receiver, limits: Limits, keeper: Keeper) -> None:
        self._keeper = keeper
        super().__init__(target, self._masking(receiver), limits.reply_bytes, limits.nesting)

    async def request(
        self, message: Message, headers: Mapping[str, str] | None = None, receiver: Receiver | None = None
    ) -> Reply:
        reply = await super().request(message, headers, receiver and self._masking(receiver))
        reply.message = self._masked(reply.message)
        return reply

    async def close(self) -> None:
        await super().close()
        await self._keeper.settled()

    async def _fetch(
        self, verb: str, stream: AwaitedResponse, headers: Mapping[str, str] | None, body: bytes | bytearray
    ) -> Response:
        token = await self._keeper.token()
        response = await super()._fetch(verb, stream, _with_token(headers, token), body)
        if response.status == 401:  # the server has not acted, so the request may be repeated
            response.release(linger=True)
            if (new := await self._keeper.token(rejected=token)) == token:
                raise self._refusal(response, token)
            token, response = new, await super()._fetch(verb, stream, _with_token(headers, new), body)
        lacks_scope = response.status == 403 and "insufficient_scope" in response.headers.get("www-authenticate", "")
        if response.status == 401 or (token and lacks_scope):
            response.release(linger=True)
            raise self._refusal(response, token)
        return response

    def _refusal(self, response: Response, token: str | None) -> TransportError:
        login = f"mcp-secure-params login {self._target}"
        if response.status == 403:
            wanted = _WANTED_SCOPES.search(response.headers["www-authenticate"])
            cause = f"needs a sign-in with more scopes; run: {login} --scope '{wanted[1] if wanted else 'SCOPE'}'"
        elif token and self._keeper.failure:
            cause = f"needs a new token, which cannot be had: {self._keeper.failure}; if this lasts, run: {login}"
        elif token:
            cause = f"no longer accepts your sign-in; run: {login}"
        elif self._target.headers:
            cause = f"refused us (HTTP 401); check the credentials in its headers, or run: {login}"
        else:
            cause = f"needs a sign-in (HTTP 401); give it a token as a header, or run: {login}"
        return TransportError(cause, response.status, response.headers, never_ran=True)

    def _masking(self, receiver: Receiver) -> Receiver:
        return lambda message: receiver(self._masked(message))

    def _masked(self, message: Message) -> Message:
        if (masker := self._keeper.masker) is None:
            return message
        if isinstance(result := message.get("result"), dict):
            return message | {"result": masker.result(result)}
        if isinstance(params := message.get("params"), dict):
            return message | {"params": masker.params(str(message.get("method")), params)}
        return masker.error(message)


def _with_token(headers: Mapping[str, str] | None, token: str | None) -> Mapping[str, str] | None:
    return {**(headers or {}), "authorization": f"Bearer {token}"} if token else headers
