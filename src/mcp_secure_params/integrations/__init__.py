"""One module for each framework, each behind an extra of its own."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Goes around a framework's imports, so that their failure says what to install."""
    try:
        yield
    except ImportError as error:
        raise ImportError(
            f"This integration needs the {extra!r} extra ({error}). "
            f'In your clone of mcp-secure-params, run: pip install ".[{extra}]"',
            name=error.name,
        ) from error
