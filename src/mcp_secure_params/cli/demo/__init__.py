"""Two prompt injections against real servers and SQLite databases, each with and without our protection."""

import asyncio
import tempfile
from pathlib import Path

from rich.console import Console

from mcp_secure_params.cli.demo.attack import Run, attack_both
from mcp_secure_params.cli.demo.orders import OWNED, PIN_ALONE, ask_for_orders
from mcp_secure_params.cli.demo.screen import screen


def demo() -> int:
    """Watch two prompt injections leak another tenant's data, and then fail to."""
    with tempfile.TemporaryDirectory() as directory:
        ordinary, secure, pinned, confined = asyncio.run(_both_acts(Path(directory)))
    Console(highlight=False).print(screen(ordinary, secure, pinned, confined))
    return 1 if secure.leaked or confined.leaked else 0


async def _both_acts(directory: Path) -> list[Run]:
    return [*await attack_both(directory), *[await ask_for_orders(directory, each) for each in (PIN_ALONE, OWNED)]]
