import pytest


@pytest.fixture(params=[True, False], ids=["uvloop", "asyncio"])
def anyio_backend(request):
    """The proxy runs on uvloop, except on Windows."""
    return "asyncio", {"use_uvloop": request.param}
