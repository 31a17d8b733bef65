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


def pytest_itemcollected(item):
    if any(item.path.is_relative_to(folder) for folder in SYSTEM_FOLDERS):
        item.add_marker(pytest.mark.system)
