import logging
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

SYSTEM_FOLDERS = [Path(__file__).with_name(name) for name in ("integrations", "system")]

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

# The tests start the product a thousand times, and without cached bytecode each start compiles all of it.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def _restored_loggers():
    """A command that runs in a test's process sets up logging. The next test of that worker must not inherit it."""
    loggers = [logging.getLogger(name) for name in logging.root.manager.loggerDict.copy() if name.startswith("mcp")]
    before = [(each.level, each.propagate, list(each.handlers)) for each in loggers]
    yield
    for logger, (level, propagate, handlers) in zip(loggers, before, strict=True):
        if logger.level != level:  # setting it clears a cache in every logger
            logger.setLevel(level)
        logger.propagate, logger.handlers = propagate, handlers


def pytest_itemcollected(item):
    if any(item.path.is_relative_to(folder) for folder in SYSTEM_FOLDERS):
        item.add_marker(pytest.mark.system)
