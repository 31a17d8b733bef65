"""Each test that takes `agent` runs once for every framework."""

import importlib
import os

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from mcp_secure_params import SecureClient
from tests.client.git_server import git_server
from tests.client.shop import shop_url
from tests.integrations.agents.script import FRAMEWORKS

os.environ |= {"LANGSMITH_TRACING": "false", "LANGCHAIN_TRACING_V2": "false"}


@pytest.fixture(scope="session")  # a process can set its tracer provider only once
def spans():
    """The spans of the frameworks that use OpenTelemetry, and of the SDK. They stay in memory."""
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
    yield exporter
    exporter.shutdown()


@pytest.fixture(scope="package")
def shop():
    with shop_url() as url:
        yield url


@pytest.fixture
async def client(shop):
    async with SecureClient(shop) as client:
        yield client


@pytest.fixture(scope="package")
async def git_client():
    async with SecureClient(git_server(), pin=["repo_path"]) as client:
        yield client


@pytest.fixture(params=FRAMEWORKS)
def agent(request):
    """A `script.Driver`. Its framework is imported only now, since that takes seconds."""
    return importlib.import_module(f"tests.integrations.agents.drive_{request.param}").Driver()
