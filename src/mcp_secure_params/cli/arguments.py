"""Arguments that several commands take."""

import json
import re
import shutil
from collections.abc import Callable, Sequence
from typing import Annotated, Any

from cyclopts import Parameter, validators

from mcp_secure_params.transport.targets import Command, Target, Url


class UsageError(Exception):
    """Wrong use of a command. The message has the cause and the fix."""


def repeated(metavar: str) -> Parameter:
    # Without json_list=False, a value that looks like a JSON array would be split up.
    return Parameter(metavar=metavar, json_list=False)


AsJson = Annotated[bool, Parameter(name="--json")]
Headers = Annotated[tuple[str, ...], repeated("'NAME: VALUE'")]
Name = Annotated[str | None, Parameter(metavar="NAME")]
Directory = Annotated[str | None, Parameter(metavar="DIR")]
JsonText = Annotated[str | None, Parameter(metavar="JSON")]
Seconds = Annotated[float, Parameter(metavar="SECONDS", validator=validators.Number(gt=0))]


def parse_target(words: Sequence[str], headers: Sequence[str] = ()) -> Target:
    """The server that `words` name: a URL, which gets the `NAME: VALUE` `headers`, or a command."""
    if not words or not words[0]:
        raise UsageError("name a server: a URL, or -- COMMAND [ARG...] at the end")
    if "://" not in words[0]:
        _refuse_mistaken_command(words[0])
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


def _refuse_mistaken_command(program: str) -> None:
    if shutil.which(program):
        return
    if re.match(r"[\w.-]+:[0-9]+(/|$)", program):
        raise UsageError("a server's URL must start with http:// or https://")
    if re.match(r"[\w.-]+ ", program):
        raise UsageError("give the command without quotes around it, as -- COMMAND [ARG...]")
    if program.endswith(".json"):
        raise UsageError("this command takes a server's URL or -- COMMAND [ARG...], and not a host's config file")


def parse_object(text: str | None, option: str, number: Callable[[str], Any] = float) -> dict[str, Any]:
    """The JSON object given for `option`. An error never quotes it."""
    try:
        value = {} if text is None else json.loads(text, parse_float=number, parse_constant=int)
    except json.JSONDecodeError as error:
        problem = f"is not JSON ({error.msg.lower()}, at character {error.pos + 1})"
    except (ValueError, RecursionError):
        problem = "has NaN or Infinity, or is too large"
    else:
        if isinstance(value, dict):
            return value
        problem = "is not a JSON object"
    raise UsageError(f"""{option} {problem}; write it as '{{"name": "value"}}'""")
