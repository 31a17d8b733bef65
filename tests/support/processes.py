"""Servers in subprocesses, on loopback."""

import fcntl
import json
import os
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager, suppress
from functools import cache
from importlib.resources import files
from pathlib import Path

ROOT = Path(__file__).parents[2]
START_SECONDS = 60  # importing a framework on a busy machine is slow
# Below the range from which the system picks ports, so that no outgoing connection takes one before its server does.
_UNUSED_PORTS = iter(range(20_000, 32_000))


def program(name):
    """The path of a program that was installed beside this Python."""
    return str(Path(sys.executable).with_name(name))


@cache
def _port_locks():
    """A file in which a lock on byte N reserves port N, until the process that holds the lock ends."""
    return os.open(Path(tempfile.gettempdir(), f"mcp-secure-params-ports-{os.getuid()}"), os.O_CREAT | os.O_RDWR, 0o600)


def free_port():
    """A port on which nothing listens, and which no other test gets, in this process or another."""
    for port in _UNUSED_PORTS:
        with suppress(OSError):
            fcntl.lockf(_port_locks(), fcntl.LOCK_EX | fcntl.LOCK_NB, 1, port)
            socket.create_server(("127.0.0.1", port)).close()
            return port
    raise AssertionError("every port is taken")


def wait_for_port(port, process):
    deadline = time.monotonic() + START_SECONDS
    while True:
        try:
            socket.create_connection(("127.0.0.1", port), timeout=1).close()
            return
        except OSError:
            assert process.poll() is None, f"{process.args} exited with {process.returncode} before it listened"
            assert time.monotonic() < deadline, f"{process.args} did not listen on port {port}"
            time.sleep(0.02)


def stop(process):
    process.terminate()
    try:
        process.wait(5)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


@contextmanager
def listening(command, port, **popen_options):
    """Run `command`, and yield its process once it accepts connections on `port`."""
    process = subprocess.Popen([str(word) for word in command], stdin=subprocess.DEVNULL, **popen_options)
    try:
        wait_for_port(port, process)
        yield process
    finally:
        stop(process)


def toolbox_command(directory):
    """The command of a real MCP Toolbox. Its tool `orders` takes `item` from the model and `tenant` from the host."""
    database = Path(directory, "orders.db")
    with closing(sqlite3.connect(database)) as connection:
        connection.executescript(
            """
            create table if not exists orders (tenant text, item text, total integer, primary key (tenant, item));
            replace into orders values ('acme', 'anvil', 10), ('globex', 'anvil', 99);
            """
        )
    tool = {
        "kind": "sqlite-sql",
        "source": "shop",
        "description": "The total of the orders for an item.",
        "statement": "select total from orders where item = ? and tenant = ?",
        "parameters": [
            {"name": "item", "type": "string", "description": "What was ordered."},
            {"name": "tenant", "type": "string", "description": "Whose orders.", "secure": True},
        ],
    }
    config = Path(directory, "tools.yaml")
    sources = {"shop": {"kind": "sqlite", "database": str(database)}}
    config.write_text(json.dumps({"sources": sources, "tools": {"orders": tool}}))
    # The `toolbox-server` script would leave this binary running when it is stopped.
    binary = Path(str(files("toolbox_server")), "bin", "toolbox")
    if not os.access(binary, os.X_OK):
        binary.chmod(0o755)
    return [str(binary), "--config", str(config), "--disable-version-check", "--disable-reload"]


@contextmanager
def toolbox_server(directory):
    """Yield the URL of the Toolbox of `toolbox_command`."""
    port = free_port()
    command = [*toolbox_command(directory), "--address", "127.0.0.1", "--port", port]
    with listening(command, port, cwd=directory, stdout=subprocess.DEVNULL):
        yield f"http://127.0.0.1:{port}/mcp"
