"""Arguments that several commands take."""

import json
from collections.abc import Sequence
from typing import Any

from mcp_secure_params.transport.targets import Command, Target, Url


class UsageError(Exception):
    """Wrong use of a command. The message has the cause and the fix."""


def parse_target(words: Sequence[str], headers: Sequence[str] = ()) -> Target:
    """The server that `words` name: a URL, which gets the `NAME: VALUE` `headers`, or a command."""
    if not words or not words[0]:
        raise UsageError("name a server: a URL, or -- COMMAND [ARG...] at the end")
    if "://" not in words[0]:
        if headers:
            raise UsageError("--header needs a URL; give a command its credentials in the environment")
        return Command(tuple(words))
    if len(words) > 1:
        raise UsageError("nothing may follow a server's URL; quote any value that has spaces")
    if not all(":" in header for header in headers):
        raise UsageError("write a header as --header 'NAME: VALUE'")
    pairs = (header.split(":", 1) for header in headers)
    try:
        return Url(words[0], {name.strip(): value.strip() for name, value in pairs}).checked()
    except ValueError as error:
        raise UsageError(str(error)) from None


def parse_object(text: str | None, option: str) -> dict[str, Any]:
    """The JSON object given for `option`. An error never quotes it."""
    try:
        value = {} if text is None else json.loads(text)
    except json.JSONDecodeError as error:
        problem = f"is not JSON ({error.msg.lower()}, at character {error.pos + 1})"
    except (ValueError, RecursionError):
        problem = "is too large"
    else:
        if isinstance(value, dict):
            return value
        problem = "is not a JSON object"
    raise UsageError(f"""{option} {problem}; write it as '{{"name": "value"}}'""")
