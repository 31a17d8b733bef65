"""Prints a command's report on stdout, for a person or as JSON."""

import json
import os
import re
import sys
from contextlib import suppress
from typing import Any

import msgspec
from rich.console import Console, Group, RenderableType

from mcp_secure_params.transport.messages import encode

# Enough of a message or a log line to see what went wrong. The JSON report has it whole.
MAX_SHOWN = 600


def show(*blocks: RenderableType, wrap: bool = True) -> None:
    """Without `wrap`, a long line stays one line, and can be copied."""
    console = Console(highlight=False)
    with console.capture() as captured:
        if wrap:
            console.print(Group(*blocks))
        else:
            console.print(*blocks, sep="\n", soft_wrap=True)
    # Rich pads each line to its table's width, which a narrower log viewer would wrap.
    write("".join(line.rstrip() + "\n" for line in captured.get().splitlines()))


def show_json(value: Any) -> None:
    """In ASCII, where nothing of a peer's can drive the terminal."""
    text = encode(value).decode()
    with suppress(msgspec.DecodeError):  # it cannot indent a message that has half of a surrogate pair
        text = msgspec.json.format(text)
    write(re.sub("[^\x00-\x7e]+", lambda found: json.dumps(found[0])[1:-1], text) + "\n")


def write(text: str) -> None:
    try:
        # On Windows, a pipe's encoding cannot spell most of Unicode.
        sys.stdout.write(text.encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding))
        sys.stdout.flush()
    except BrokenPipeError:  # `head` has read enough, and the exit status still counts
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def clip(text: str) -> str:
    return text if len(text) <= MAX_SHOWN else text[:MAX_SHOWN] + "..."
