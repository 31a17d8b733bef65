"""The proxy's adapter to the policy engine: a client's request becomes a `View`."""

from functools import partial

from mcp_secure_params.core.errors import SettingsError
from mcp_secure_params.core.protocol import Json, declares_extension
from mcp_secure_params.policy.context import Context, Notes, OwnRequest
from mcp_secure_params.policy.view import View
from mcp_secure_params.proxy.downstream.request import Request
from mcp_secure_params.proxy.enforcement import review_against, send_own
from mcp_secure_params.proxy.relay.links import Links
from mcp_secure_params.transport.messages import TransportError
from mcp_secure_params.upstream.link import Link


async def view_and_link(request: Request, links: Links, notes: Notes | None = None) -> tuple[View, Link]:
    """The policy as `request` meets it, and the link whose catalogue its tools are judged by."""
    engine, capable = request.enforcement.engine, declares_extension(request.capabilities)
    send = partial(_send_own, request, links)
    view = View(
        engine, Context(request.caller, capable, request.session is None, request.headers, send, None, notes or Notes())
    )
    link = await links.choose(request, view.scope)
    if not engine.reviewed:
        try:
            await review_against(engine, link)
        except SettingsError as error:
            engine.warn(f"no request is served: {error}")
            raise TransportError("the proxy's rules do not fit it; the proxy's log says why") from None
        view = View(engine, view.context)
    return view, link


async def _send_own(request: Request, links: Links, own: OwnRequest) -> Json | None:
    request.masker = own.masker
    return await send_own(await links.choose(request, own.scope), request.enforcement.engine.limits.lookup_seconds, own)
