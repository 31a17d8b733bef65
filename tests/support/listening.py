"""Watches what a server sends while a request is still open."""

import http.client
import json
import socket
import threading
from contextlib import suppress

from tests.support.deployment import until
from tests.support.wire import TIMEOUT, HttpWire, _events


class Listening:
    """Sends a request, or with no `method` opens a legacy session's own stream. Leaving it cancels the request."""

    def __init__(self, wire, method=None, params=None, id=None):
        self._wire, self._request = wire, method and wire.message(method, params, id)
        self._socket = None
        self.received, self._start = ([], 0) if isinstance(wire, HttpWire) else (wire.received, len(wire.received))

    def __enter__(self):
        wire = self._wire
        if isinstance(wire, HttpWire):
            connection = http.client.HTTPConnection(wire.url.hostname, wire.url.port, timeout=TIMEOUT)
            headers = {name: value for name, value in wire._headers(self._request or {}, {}).items() if value}
            verb, body = ("POST", json.dumps(self._request)) if self._request else ("GET", None)
            connection.request(verb, wire.url.path, body, headers)
            self._socket = connection.sock
            response = None if self._request else connection.getresponse()
            threading.Thread(target=self._read, args=(connection, response), daemon=True).start()
        elif self._request:
            wire.send(self._request)
        return self

    def __exit__(self, *exc_info):
        if self._request and not (self._socket and self._wire.modern):
            self._wire.notify("notifications/cancelled", {"requestId": self._request["id"], "reason": "enough"})
        self.hang_up()

    def hang_up(self):
        if self._socket:
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)

    def all(self, method):
        """The messages so far with this method, or with None the responses."""
        return [each for each in self.received[self._start :] if each.get("method") == method]

    def next(self, method):
        return until(lambda: self.all(method))[0]

    def _read(self, connection, response):
        with suppress(OSError, http.client.HTTPException), response or connection.getresponse() as response:
            if response.getheader("content-type") == "application/json":
                self.received.append(json.load(response))
            else:
                for message in _events(response):
                    self.received.append(message)
        connection.close()
