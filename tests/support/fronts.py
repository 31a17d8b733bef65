"""The proxy as a target for the SDK's client."""

import os
from contextlib import contextmanager

import pytest
from mcp import StdioServerParameters

from tests.support.proxy import TRANSPORTS, http_proxy, proxy_command
from tests.support.wire import LEGACY, MODERN

MODES = {MODERN: "auto", LEGACY: "legacy"}
every_front = pytest.mark.parametrize(("transport", "era"), [(each, era) for each in TRANSPORTS for era in MODES])


@contextmanager
def front(transport, target, *flags, env=None):
    """Yield what `mcp.Client` needs to reach a new proxy in front of `target`."""
    if transport == "stdio":
        command, *args = proxy_command(target, *flags)
        yield StdioServerParameters(command=command, args=args, env=os.environ | (env or {}))
    else:
        with http_proxy(target, *flags, env=env) as (url, _):
            yield url


def text_of(result):
    return "".join(block.text for block in result.content)
