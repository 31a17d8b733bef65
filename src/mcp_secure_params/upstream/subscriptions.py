"""Change notifications, from either era's way of asking for them to every client that watches a link."""

import asyncio
from contextlib import suppress

from mcp_secure_params.core.errors import INVALID_PARAMS, METHOD_NOT_FOUND, Reason, Refusal
from mcp_secure_params.core.protocol import Json, object_at
from mcp_secure_params.transport.connection import MESSAGES_PER_TURN
from mcp_secure_params.transport.messages import Message, TransportError, notification
from mcp_secure_params.upstream.eras import SUBSCRIPTION, without_meta
from mcp_secure_params.upstream.handshake import OpenConnection
from mcp_secure_params.upstream.parties import ServerSide, Watcher, cannot_ask
from mcp_secure_params.upstream.retrying import Backoff

# Each may cost a stream to the server.
MAX_RESOURCES = 1024
# Each is kept for as long as it is watched. Web servers take no longer URL.
MAX_URI_LENGTH = 8192
# The pause before asking again for a stream that ended doubles between these.
FIRST_PAUSE, MAX_PAUSE = 0.25, 4.0
# How long a subscriber waits for a modern server to confirm.
CONFIRM_SECONDS = 5.0

ACKNOWLEDGED = "notifications/subscriptions/acknowledged"
RESOURCE_UPDATED = "notifications/resources/updated"
TASK_STATUS = "notifications/tasks/status"
# Each kind of list, by its key in the filter of `subscriptions/listen`.
LISTS = {"toolsListChanged": "tools", "promptsListChanged": "prompts", "resourcesListChanged": "resources"}

_SHARED = frozenset({RESOURCE_UPDATED, TASK_STATUS, *(f"notifications/{kind}/list_changed" for kind in LISTS.values())})
_DONE: Message = {"jsonrpc": "2.0", "result": {}}


def changing_lists(capabilities: Json) -> Json:
    """The filter for all the list changes that a server offers."""
    return {key: True for key, kind in LISTS.items() if object_at(capabilities, kind).get("listChanged")}


class Subscriptions:
    """Who watches what on one link, and the streams that the server is asked to keep open for them."""

    def __init__(self, link: ServerSide) -> None:
        self._link = link
        self.watchers: set[Watcher] = set()
        self.log_level: str | None = None
        """What a legacy session asked for, to be asked again after a restart."""
        self._resources: dict[str, set[Watcher]] = {}
        self._streams: dict[str | None, _Stream] = {}
        self._lost = False

    @property
    def has_resources(self) -> bool:
        return bool(self._resources)

    def concerns(self, method: str) -> bool:
        return method in _SHARED

    async def notify(self, message: Message) -> None:
        watchers = self.watchers
        if message["method"] == RESOURCE_UPDATED and self._link.owner is None:
            uri = str(object_at(message, "params").get("uri"))
            watchers = set().union(*(some for parent, some in self._resources.items() if is_within(uri, parent)))
        for count, watcher in enumerate(list(watchers), 1):
            watcher.changed(message)
            if not count % MESSAGES_PER_TURN:
                await asyncio.sleep(0)
        await asyncio.sleep(0)  # lets the watchers send, so that a burst does not overflow their queues

    async def subscribe(self, params: Json, watcher: Watcher) -> Message:
        uri, opened = _uri_in(params), await self._link.ready()
        if uri not in self._resources and len(self._resources) >= MAX_RESOURCES:
            raise Refusal(Reason.LIMIT, f"The proxy is past the limit of {MAX_RESOURCES} subscribed resources")
        self._resources.setdefault(uri, set()).add(watcher)
        if opened.modern:
            with suppress(TimeoutError):
                await asyncio.wait_for(
                    self._stream(uri, {"resourceSubscriptions": [uri]}).heard.wait(), CONFIRM_SECONDS
                )
            return dict(_DONE)
        response = await self._link.call("resources/subscribe", params)
        if "result" not in response:
            self._leave(uri, watcher)
        return response

    async def unsubscribe(self, params: Json, watcher: Watcher) -> Message:
        opened = self._link.opened
        if self._leave(_uri_in(params), watcher) and opened and not opened.modern:
            return await self._link.call("resources/unsubscribe", params)
        return dict(_DONE)

    def remove(self, watcher: Watcher) -> None:
        self.watchers.discard(watcher)
        for uri in self.watched_by(watcher):
            self._link.background.start(self.unsubscribe({"uri": uri}, watcher))

    def watched_by(self, watcher: Watcher) -> list[str]:
        return [uri for uri, watchers in self._resources.items() if watcher in watchers]

    def start(self, opened: OpenConnection) -> None:
        """Ask a newly opened server for all that the last one was asked."""
        lists = changing_lists(opened.capabilities)
        if opened.keeps_state and not opened.connection.is_one_stream:
            self._stream(None, None)
        elif opened.modern and lists:
            self._stream(None, lists)
        for uri, watchers in self._resources.items():
            self._link.background.start(self.subscribe({"uri": uri}, next(iter(watchers))))
        if self.log_level and not opened.modern:
            self._link.background.start(self._link.call("logging/setLevel", {"level": self.log_level}))
        if self._lost and "toolsListChanged" in lists:
            self._link.background.start(self.notify(notification("notifications/tools/list_changed")))

    def stop(self) -> None:
        self._lost = True
        while self._streams:
            self._streams.popitem()[1].task.cancel()

    def _stream(self, uri: str | None, wanted: Json | None) -> "_Stream":
        if uri not in self._streams:
            self._streams[uri] = _Stream(self._link, self, wanted)
        return self._streams[uri]

    def _leave(self, uri: str, watcher: Watcher) -> bool:
        """Returns whether no watcher of `uri` is left."""
        self._resources.get(uri, set()).discard(watcher)
        if self._resources.get(uri):
            return False
        self._resources.pop(uri, None)
        if stream := self._streams.pop(uri, None):
            stream.task.cancel()
        return True


class _Stream:
    """Keeps open a modern `subscriptions/listen` for `wanted`, or else the GET stream of a legacy session."""

    def __init__(self, link: ServerSide, subscriptions: Subscriptions, wanted: Json | None) -> None:
        self._link, self._subscriptions, self._wanted = link, subscriptions, wanted
        self.cancellation: Json = {}
        self.heard = asyncio.Event()
        self.task = link.background.start(self._keep_open())

    async def notify(self, message: Message) -> None:
        self.heard.set()
        if message["method"] != ACKNOWLEDGED and self._subscriptions.concerns(message["method"]):
            params = without_meta(message.get("params") or {}, SUBSCRIPTION)
            await self._subscriptions.notify(notification(message["method"], params or None))

    async def ask(self, message: Message) -> Message:
        return cannot_ask("no call is waiting")

    async def _keep_open(self) -> None:
        backoff = Backoff(FIRST_PAUSE, MAX_PAUSE)
        while opened := self._link.opened:
            try:
                if self._wanted is None:
                    await opened.connection.listen()
                elif not await self._listen(self._wanted):
                    break
                backoff.reset()
            except TransportError as error:
                # Some servers answer so for a GET that they do not offer, and others for a forgotten session.
                if error.status in (400, 404):
                    await self._link.check_session(opened)
                if error.status in (400, 404, 405):
                    break
            self._link.catalogue.doubt()  # a change may go unheard until the stream is back
            await backoff.wait()
        self.heard.set()

    async def _listen(self, wanted: Json) -> bool:
        """Returns when the stream ends, and says whether it is worth asking again."""
        response = await self._link.call("subscriptions/listen", {"notifications": wanted}, self)
        if (code := object_at(response, "error").get("code")) in (None, METHOD_NOT_FOUND, INVALID_PARAMS):
            return code is None
        raise TransportError("the server cannot be listened to just now")


def _uri_in(params: Json) -> str:
    if not isinstance(uri := params.get("uri"), str):
        raise Refusal(Reason.MALFORMED, "uri must be a string")
    if len(uri) > MAX_URI_LENGTH:
        raise Refusal(Reason.LIMIT, f"The uri is past the limit of {MAX_URI_LENGTH} characters")
    return uri


def is_within(uri: str, parent: str) -> bool:
    # A server may report a change to a part of the resource that was subscribed to.
    return uri == parent or uri.startswith(parent.rstrip("/") + "/")
