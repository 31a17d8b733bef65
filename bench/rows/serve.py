"""`mcp-secure-params serve` as an HTTP listener, under 32 connections. Each call runs one SQLite statement."""

import sqlite3
from contextlib import closing

from bench import peers
from bench.calls import Calls
from bench.stage import PORT, script
from bench.turns import Comparison, race
from tests.support.processes import ROOT, program

RATE = "calls_per_cpu_second"
TENANTS = 1000


def database(stage):
    path = stage.env["BENCH_DATABASE"] = str(stage.folder / "tenants.db")
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("create table tenants (name text primary key)")
        connection.executemany("insert into tenants values (?)", [(f"t{number}",) for number in range(TENANTS)])
    return path


def served(stage, tool):
    command = [program("mcp-secure-params"), "serve", f"{ROOT}/bench/sqlite_app.py:server", "--listen", PORT]
    return stage.http(command, Calls(tool=tool, tenants=TENANTS))


def serve(stage, plan):
    """`serve`, beside Toolbox's secure SQLite tool and the SDK's own HTTP server"""
    from bench.sqlite_app import STATEMENT  # it imports the SDK, which would slow every other row's driver

    toolbox = peers.toolbox_on_sqlite(stage, database(stage), STATEMENT)
    plain = Calls(tool="lookup_with_context", tenants=TENANTS, channel="arguments")
    drivers = {
        "`serve`, async": served(stage, "lookup"),
        "Toolbox, SQLite": stage.http(toolbox, Calls(tenants=TENANTS, key="answer")),
        "`serve`, sync": served(stage, "lookup_in_thread"),
        "`SecureServer.run()`": stage.http(script("sqlite_app.py", "secure", PORT), Calls(tenants=TENANTS)),
        "`serve`, `Context`": served(stage, "lookup_with_context"),
        "`MCPServer` over HTTP": stage.http(script("sqlite_app.py", "plain", PORT), plain),
    }
    on_loop, theirs, in_thread, run, with_context, sdk = race(drivers, plan)
    yield Comparison("`serve`, an async tool with one SQLite statement", RATE, on_loop, theirs, at_least=2)
    yield Comparison("`serve`, a sync tool with one SQLite statement", RATE, in_thread, theirs, at_least=2)
    yield Comparison("`serve`, a tool that takes a `Context`", RATE, with_context, sdk, at_least=2.5)
    yield Comparison("`run()`, an async tool with one SQLite statement", RATE, run, theirs)
