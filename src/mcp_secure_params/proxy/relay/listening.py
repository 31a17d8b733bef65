"""A modern client's `subscriptions/listen`."""

import asyncio

from mcp_secure_params.core.errors import Reason, Refusal
from mcp_secure_params.core.names import ProtocolKeys
from mcp_secure_params.core.protocol import SECURE_ARGUMENTS, Json, object_at, without
from mcp_secure_params.policy.doors import FILTER_KEYS
from mcp_secure_params.policy.side_requests import resource_bounds
from mcp_secure_params.proxy.downstream.request import Request
from mcp_secure_params.proxy.relay.admitting import view_and_link
from mcp_secure_params.proxy.relay.bridge import send_upstream
from mcp_secure_params.proxy.relay.links import Links
from mcp_secure_params.proxy.relay.tasks import Tasks
from mcp_secure_params.transport.messages import Message, notification
from mcp_secure_params.upstream.eras import SUBSCRIPTION, with_meta
from mcp_secure_params.upstream.handshake import OpenConnection
from mcp_secure_params.upstream.link import Link
from mcp_secure_params.upstream.subscriptions import (
    ACKNOWLEDGED,
    LISTS,
    MAX_RESOURCES,
    RESOURCE_UPDATED,
    changing_lists,
    is_within,
)

_LISTEN_KEYS = ProtocolKeys(["notifications", "_meta"])
_FILTER_KEYS = ProtocolKeys(FILTER_KEYS)


def graceful_end(request: Request) -> Message:
    return {"jsonrpc": "2.0", "result": {"resultType": "complete", "_meta": {SUBSCRIPTION: request.id}}}


async def listen(request: Request, links: Links, tasks: Tasks) -> Message:
    view, link = await view_and_link(request, links)
    _LISTEN_KEYS.check(request.params)
    if not isinstance(wanted := request.params.get("notifications"), dict):
        raise Refusal(Reason.MALFORMED, "notifications must be an object")
    _FILTER_KEYS.check(wanted)
    wanted = view.engine.doors.filter(wanted)
    if view.engine.policy.resources and "resourceSubscriptions" in wanted:
        bounds, _ = await resource_bounds(view, request.params)
        wanted["resourceSubscriptions"] = list(filter(bounds.admits, _strings(wanted, "resourceSubscriptions")))
    if wanted.get("resourceSubscriptions"):
        link = await links.choose(request, view.compartment)
    opened = await link.ready()
    if not opened.modern:
        return await _listen_to_legacy(request, link, opened, wanted)
    if "taskIds" in wanted:
        own = [await tasks.open(view, link, id) for id in _strings(wanted, "taskIds")]
        request.tasks = {task.upstream_id: task for task in own}
        wanted["taskIds"] = list(request.tasks)
    response = await send_upstream(
        link, request, {**without(request.params, SECURE_ARGUMENTS), "notifications": wanted}, None
    )
    if "result" in response:
        response["result"] = with_meta(response["result"], {SUBSCRIPTION: request.id})
    return response


class _Listener:
    """A `Watcher` that keeps what one request asked for. A change that is still waiting to be sent is not repeated."""

    def __init__(self, granted: Json) -> None:
        self._granted = granted
        self._lists = {f"notifications/{LISTS[key]}/list_changed" for key in granted if key in LISTS}
        self.waiting: dict[tuple[str, str], Message] = {}
        self.has_news = asyncio.Event()

    def changed(self, message: Message) -> None:
        method, uri = message["method"], str(object_at(message, "params").get("uri"))
        parents = self._granted.get("resourceSubscriptions", ()) if method == RESOURCE_UPDATED else ()
        is_wanted = method in self._lists or any(is_within(uri, each) for each in parents)
        if is_wanted and len(self.waiting) < MAX_RESOURCES:
            self.waiting[method, uri] = message
            self.has_news.set()


async def _listen_to_legacy(request: Request, link: Link, opened: OpenConnection, wanted: Json) -> Message:
    granted: Json = {key: True for key in changing_lists(opened.capabilities) if wanted.get(key)}
    listener = _Listener(granted)
    link.subscriptions.watchers.add(listener)
    try:
        if object_at(opened.capabilities, "resources").get("subscribe"):
            for uri in _strings(wanted, "resourceSubscriptions"):
                if "result" in await link.subscriptions.subscribe({"uri": uri}, listener):
                    granted.setdefault("resourceSubscriptions", []).append(uri)
        await request.notify(notification(ACKNOWLEDGED, {"notifications": granted}))
        while True:
            await listener.has_news.wait()
            listener.has_news.clear()
            while listener.waiting:
                await request.notify(listener.waiting.pop(next(iter(listener.waiting))))
    finally:
        link.subscriptions.remove(listener)


def _strings(wanted: Json, key: str) -> list[str]:
    items = wanted.get(key) or []
    if not (isinstance(items, list) and all(isinstance(item, str) for item in items)):
        raise Refusal(Reason.MALFORMED, f"{key} must be a list of strings")
    if len(items) > MAX_RESOURCES:
        raise Refusal(Reason.LIMIT, f"{key} is past the limit of {MAX_RESOURCES} items")
    return items
