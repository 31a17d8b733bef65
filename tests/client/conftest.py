import pytest

from tests.client.raw_server import raw_server, schema, tool
from tests.support.wire import ERAS, MODERN

TRANSPORTS = ("stdio", "http")


def _serving(era, transport):
    with raw_server(era, transport) as server:
        server.tools = [tool("query", schema("sql"), schema("tenant")), tool("ping")]
        yield server


@pytest.fixture(params=[(era, transport) for era in ERAS for transport in TRANSPORTS], ids="-".join)
def every_wire(request):
    """A raw server, in each era over each transport. `query` takes `sql` from the model and `tenant` from the host."""
    yield from _serving(*request.param)


@pytest.fixture(params=TRANSPORTS)
def modern(request):
    yield from _serving(MODERN, request.param)


@pytest.fixture
def server():
    """The same, for rules that do not depend on the wire."""
    yield from _serving(MODERN, "stdio")


@pytest.fixture
def http():
    yield from _serving(MODERN, "http")
