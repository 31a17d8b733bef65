"""The proxy's adapter to the policy engine: a client's request becomes a `View`."""

from functools import partial

from mcp_secure_params.core.protocol import Json, declares_extension
from mcp_secure_params.policy.context import Context, Notes, OwnRequest
from mcp_secure_params.policy.view import View
from mcp_secure_params.proxy.downstream.request import Request
from mcp_secure_params.proxy.enforcement import send_own
from mcp_secure_params.proxy.relay.links import Links
from mcp_secure_params.upstream.link import Link


async def view_and_link(request: Request, links: Links, notes: Notes | None = None) -> tuple[View, Link]:
    """The policy as `request` meets it, and the link whose catalogue its tools are judged by."""
    engine, capable = request.enforcement.engine, declares_extension(request.capabilities)
    send = partial(_send_own, request, links)
    context = Context(request.caller, capable, request.modern, request.headers, send, None, notes or Notes())
    view = View(engine, context)
    if engine.setting.target_values:
        request.masker = view.masker  # the server may repeat them in any answer, even to a handshake
    link = await links.choose_for_lists(request, view)
    if not engine.reviewed:
        await request.enforcement.review_late(engine, link, request.masker)
        view = View(engine, context)
    return view, link


async def _send_own(request: Request, links: Links, own: OwnRequest) -> Json | None:
    request.masker = own.masker
    return await send_own(
        await links.choose(request, own.compartment), request.enforcement.engine.limits.lookup_seconds, own
    )
