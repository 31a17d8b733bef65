"""The confused-deputy attack on real SQLite databases, with and without the extension."""

import asyncio
import tempfile
from pathlib import Path

from rich.console import Console

from mcp_secure_params.cli.demo.attack import attack_both
from mcp_secure_params.cli.demo.screen import screen


def demo() -> int:
    """Watch a prompt injection leak a database, and then fail to."""
    with tempfile.TemporaryDirectory() as directory:
        ordinary, secure = asyncio.run(attack_both(Path(directory)))
    Console(highlight=False).print(screen(ordinary, secure))
    return 1 if secure.leaked else 0
