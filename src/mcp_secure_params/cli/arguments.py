"""Arguments that several commands take."""

import json
import os
import re
import shutil
from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import Annotated, Any

from cyclopts import Parameter, validators

from mcp_secure_params.transport.targets import Command, Target, Url

# What `inspect` leaves in a command for the user to replace.
PLACEHOLDER = "VALUE"
HOST_FILE_SUFFIXES = (".json", ".jsonc", ".toml")
# A variable as some host or shell writes it. Outside braces, only a whole word in capitals is taken for one.
_BRACED_VARIABLE = r"\$\{[\w./-]+(?::[^{}]*)?\}|\{(?:env|file):[^{}]+\}"
_BARE_VARIABLE = r"(?<![^=\s,/])(?:\$[A-Z_][A-Z0-9_]+|%[A-Z_][A-Z0-9_]{2,}%)(?![^\s,/\\&])"
VARIABLE = re.compile(f"{_BRACED_VARIABLE}|{_BARE_VARIABLE}")
# What only we read in a flag: a secure value, and a literal ${...}.
OUR_NOTATION = re.compile(r"\$\{value:[^{}\s]+\}|\$\$\{")


class UsageError(Exception):
    """Wrong use of a command. The message has the cause and the fix."""


def repeated(metavar: str) -> Parameter:
    # Without json_list=False, a value that looks like a JSON array would be split up.
    return Parameter(metavar=metavar, json_list=False)


Header = tuple[str, str]
AsJson = Annotated[bool, Parameter(name="--json")]
Headers = Annotated[tuple[str, ...], repeated("'NAME: VALUE'")]
Name = Annotated[str | None, Parameter(metavar="NAME")]
Directory = Annotated[str | None, Parameter(metavar="DIR")]
JsonText = Annotated[str | None, Parameter(metavar="JSON")]
Seconds = Annotated[float, Parameter(metavar="SECONDS", validator=validators.Number(gt=0))]


def refuse_empty(words: Sequence[str]) -> None:
    """Raise for a flag with an empty value. An unset shell variable leaves one, and it would read as no flag at all."""
    ours = list(takewhile(lambda word: word != "--", words))
    for word, following in zip(ours, [*ours[1:], None], strict=False):
        if re.fullmatch(r"--[\w-]+=", word) or (re.fullmatch(r"--[\w-]+", word) and following == ""):
            raise UsageError(f"{word.rstrip('=')} has an empty value; is a variable not set?")


def refuse_unexpanded(text: str, option: str) -> None:
    """Raise if the flag's `text` has a variable that a host or a shell should have filled in.

    `${value:NAME}` and the literal `$${` pass, and are left for the caller to read.
    """
    rest = OUR_NOTATION.sub("_", text)
    _refuse(VARIABLE.search(rest), option)
    if "${" in rest:
        raise UsageError(f"{option} has a ${{ that starts no variable; write a literal ${{ as $${{")


def refuse_variable(text: str, option: str) -> None:
    """Raise if `text`, which has no notation of ours, has a variable in braces. A secret may look like a bare one."""
    _refuse(re.search(_BRACED_VARIABLE, text), option)


def _refuse(variable: re.Match[str] | None, option: str) -> None:
    if variable:
        raise UsageError(
            f"{option} has the variable {shown_variable(variable[0])}, which the host or the shell did not fill in; "
            "set it, spell it as that program does, or write the value itself"
        )


def from_environment(variable: str, option: str) -> str:
    """The value of the `variable` that `option` names."""
    if not (value := os.environ.get(variable)):
        # Unquoted, since it may be the secret itself, given by mistake.
        raise UsageError(f"{option} must name an environment variable that is set and not empty")
    refuse_variable(value, f"the value for {option}")
    return value


def shown_variable(variable: str) -> str:
    """`variable` for a message: without its default, which may be a secret."""
    return re.sub(r":-.*\}", "}", variable, flags=re.DOTALL)


def literal(text: str, option: str) -> str:
    """What the `text` of a flag that takes no secure value stands for."""
    refuse_unexpanded(text, option)
    if any(found != "$${" for found in OUR_NOTATION.findall(text)):
        raise UsageError(f"{option} cannot take ${{value:...}}; use a file, with --config")
    return text.replace("$${", "${")


def parse_target(words: Sequence[str], headers: Sequence[str] = (), more_headers: Sequence[Header] = ()) -> Target:
    """The server that `words` name: a command, or a URL. That gets the `NAME: VALUE` `headers`, and `more_headers`."""
    if not words or not words[0]:
        raise UsageError("name a server: a URL, or -- COMMAND [ARG...] at the end")
    if "://" not in words[0]:
        _refuse(VARIABLE.match(words[0]), "the server's URL or command")
        _refuse_mistaken_command(words[0])
        if headers or more_headers:
            raise UsageError("--header needs a URL; give a command its credentials in the environment")
        return Command(tuple(words))
    if len(words) > 1:
        raise UsageError("nothing may follow a server's URL; quote any value that has spaces")
    return url_target(literal(words[0], "the server's URL"), headers, more_headers)


def url_target(url: str, headers: Sequence[str] = (), more_headers: Sequence[Header] = ()) -> Url:
    """As `parse_target`, for a `url` that is to be taken as it is."""
    try:
        return Url(url, parse_headers(headers, more_headers)).checked()
    except ValueError as error:
        raise UsageError(str(error)) from None


def parse_headers(headers: Sequence[str], more_headers: Sequence[Header] = ()) -> dict[str, str]:
    """The `NAME: VALUE` `headers`, and `more_headers`."""
    if not all(":" in header for header in headers):
        raise UsageError("write a header as --header 'NAME: VALUE'")
    pairs = [*(literal(header, "--header").split(":", 1) for header in headers), *more_headers]
    if len({name.strip().lower() for name, _ in pairs}) < len(pairs):
        raise UsageError("a header is given twice; keep one, or join their values with a comma")
    return {name.strip(): value.strip() for name, value in pairs}


def _refuse_mistaken_command(program: str) -> None:
    if shutil.which(program):
        return
    if re.match(r"[\w.-]+:[0-9]+(/|$)", program):
        raise UsageError("a server's URL must start with http:// or https://")
    if re.match(r"[\w.-]+ ", program):
        raise UsageError("give the command without quotes around it, as -- COMMAND [ARG...]")
    if program.endswith(HOST_FILE_SUFFIXES):
        raise UsageError("this command takes a server's URL or -- COMMAND [ARG...], and not a host's config file")


def parse_object(text: str | None, option: str, number: Callable[[str], Any] = float) -> dict[str, Any]:
    """The JSON object given for `option`. An error never quotes it."""

    def unique(members: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(value := dict(members)) < len(members):
            raise UsageError(f"{option} has the same key twice; keep one")
        return value

    try:
        value = (
            {} if text is None else json.loads(text, parse_float=number, parse_constant=int, object_pairs_hook=unique)
        )
    except json.JSONDecodeError as error:
        problem = f"is not JSON ({error.msg.lower()}, at character {error.pos + 1})"
    except (ValueError, RecursionError):
        problem = "has NaN or Infinity, or is too large"
    else:
        if isinstance(value, dict):
            return value
        problem = "is not a JSON object"
    raise UsageError(f"""{option} {problem}; write it as '{{"name": "value"}}'""")
