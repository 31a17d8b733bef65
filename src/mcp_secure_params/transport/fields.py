"""Turns the header fields that the parser reports into text."""

from collections.abc import Callable

Repeated = Callable[[str, str, str], str]
"""Takes the name, the earlier value and the later one of a header that comes again, and returns its value."""


class FieldReader:
    """Reads the heads of one connection. Most are the same as the one before, which is then not read again."""

    def __init__(self, repeated: Repeated) -> None:
        self._repeated = repeated
        self._fields: list[tuple[bytes, bytes]] = []
        self._headers: dict[str, str] = {}

    def headers(self, fields: list[tuple[bytes, bytes]]) -> dict[str, str]:
        """The headers by lower-case name. They must not be changed."""
        if fields != self._fields:
            headers: dict[str, str] = {}
            for name, value in fields:
                key, text = name.lower().decode(), value.decode("latin-1").rstrip(" \t")
                headers[key] = self._repeated(key, headers[key], text) if key in headers else text
            self._fields, self._headers = list(fields), headers
        return self._headers
