"""The cookies of one session with a server, by which a load balancer finds the node that has that session."""

import copy
from collections.abc import Iterable
from email.message import Message as MailHeaders
from http.client import HTTPResponse
from http.cookiejar import Cookie, CookieJar
from types import SimpleNamespace
from typing import cast
from urllib.parse import urlsplit
from urllib.request import Request

# What RFC 6265 (section 6.1) asks a client to keep for one site.
MAX_COOKIES, MAX_COOKIE_BYTES = 50, 4096


class Cookies:
    """A set of cookies, which never changes. Paths, domains and lifetimes are judged as the SDK's client does."""

    def __init__(self, cookies: Iterable[Cookie] = ()) -> None:
        self._jar = CookieJar()
        for cookie in cookies:
            self._jar.set_cookie(copy.copy(cookie))

    def updated(self, url: str, set_cookie: str) -> "Cookies":
        """These, and those that a response from `url` has set, one on each line of `set_cookie`."""
        headers, updated = MailHeaders(), Cookies(self._jar)
        for line in set_cookie.split("\n")[:MAX_COOKIES]:
            if len(line) <= MAX_COOKIE_BYTES and line.isascii():
                headers["set-cookie"] = line
        updated._jar.extract_cookies(cast(HTTPResponse, SimpleNamespace(info=lambda: headers)), _request(url))
        return updated if len(updated._jar) <= MAX_COOKIES else self

    def header(self, url: str) -> str | None:
        """The value of the Cookie header in a request to `url`."""
        self._jar.add_cookie_header(request := _request(url))
        return request.get_header("Cookie")


def _request(url: str) -> Request:
    parts = urlsplit(url)
    return Request(f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}")
