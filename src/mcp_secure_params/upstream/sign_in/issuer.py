"""The two requests to a sign-in's issuer that need no browser: to renew its tokens, and to revoke them."""

import asyncio
import base64
import re
import time
from contextlib import suppress
from urllib.parse import quote, urlencode

import msgspec

from mcp_secure_params.core.limits import MIB
from mcp_secure_params.core.protocol import Json
from mcp_secure_params.transport.framing import TooLarge
from mcp_secure_params.transport.http_pool import Endpoint
from mcp_secure_params.transport.messages import TransportError
from mcp_secure_params.transport.targets import Url, is_trustworthy
from mcp_secure_params.upstream.sign_in.file import SignIn, SignInError

# A call waits for the issuer. Giving up sooner could lose a refresh token that it has already replaced.
ISSUER_SECONDS = 20
# A hundred times the size of a large token.
MAX_ANSWER_BYTES = 1 * MIB
# A token is renewed this long before it expires, for a slow request or a wrong clock.
EARLY_SECONDS = 60

# With these, the issuer says that the sign-in is over (RFC 6749, section 5.2).
_FINAL_ERRORS = ("invalid_grant", "invalid_client", "unauthorized_client")
_TOKEN = re.compile(r"[!-~]([ -~]*[!-~])?")


def renewal_time(issued_at: float, lifetime: float) -> float:
    return issued_at + lifetime - min(EARLY_SECONDS, lifetime / 2)


async def renewed(sign_in: SignIn) -> SignIn:
    """The sign-in with new tokens or, if the issuer has ended it, without its refresh token. Raises SignInError."""
    form = {"grant_type": "refresh_token", "refresh_token": sign_in.refresh_token, "resource": sign_in.resource}
    asked_at = time.time()
    status, answer = await _post(sign_in, sign_in.token_endpoint, form)
    if answer.get("error") in _FINAL_ERRORS:
        return msgspec.structs.replace(sign_in, refresh_token=None)
    access, refresh = answer.get("access_token"), answer.get("refresh_token") or sign_in.refresh_token
    if not (status < 300 and isinstance(access, str) and _TOKEN.fullmatch(access) and isinstance(refresh, str)):
        raise SignInError(f"{Url(sign_in.token_endpoint)} answered HTTP {status} with no token")
    renew_at = None
    with suppress(KeyError, TypeError, ValueError):  # the lifetime is optional, and some issuers write it as text
        renew_at = renewal_time(asked_at, float(answer["expires_in"]))
    return msgspec.structs.replace(sign_in, access_token=access, refresh_token=refresh, renew_at=renew_at)


async def revoke(sign_in: SignIn) -> None:
    """Have the issuer end the sign-in (RFC 7009). Raises SignInError if it has not."""
    if not sign_in.revocation_endpoint:
        raise SignInError("their issuer has no way to revoke them")
    status, _ = await _post(
        sign_in, sign_in.revocation_endpoint, {"token": sign_in.refresh_token or sign_in.access_token}
    )
    if status >= 300:
        raise SignInError(f"{Url(sign_in.revocation_endpoint)} answered HTTP {status}")


async def _post(sign_in: SignIn, url: str, form: dict[str, str | None]) -> tuple[int, Json]:
    """The status, and the JSON object that came with it, if any. A redirect is not followed."""
    if not is_trustworthy(url):
        raise SignInError(f"{Url(url)} must start with https://, unless the host is loopback")
    headers = {"content-type": "application/x-www-form-urlencoded", "accept": "application/json"}
    if sign_in.client_secret and sign_in.client_authentication == "client_secret_basic":
        pair = f"{quote(sign_in.client_id, safe='')}:{quote(sign_in.client_secret, safe='')}"
        headers["authorization"] = f"Basic {base64.b64encode(pair.encode()).decode()}"
    else:
        form = form | {"client_id": sign_in.client_id, "client_secret": sign_in.client_secret}
    body = urlencode({name: value for name, value in form.items() if value}).encode()
    try:
        async with asyncio.timeout(ISSUER_SECONDS):
            response = await Endpoint(url).fetch("POST", headers, body)
            try:
                return response.status, msgspec.json.decode(await response.body(MAX_ANSWER_BYTES), type=Json)
            except (msgspec.DecodeError, TooLarge):
                return response.status, {}
            finally:
                response.release()
    except TimeoutError:
        raise SignInError(f"{Url(url)} did not answer within {ISSUER_SECONDS} s") from None
    except TransportError as error:
        raise SignInError(f"{Url(url)} {error}") from None
