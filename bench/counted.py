"""The command line, which on SIGUSR2 appends its number of asyncio tasks to a file: counted.py FILE ARGUMENT..."""

import asyncio
import signal
import sys

from mcp_secure_params.cli import main


def count(*_):
    with open(path, "a") as file:
        print(len(asyncio.all_tasks()), file=file)


if __name__ == "__main__":
    path = sys.argv.pop(1)
    signal.signal(signal.SIGUSR2, count)
    sys.exit(main())
