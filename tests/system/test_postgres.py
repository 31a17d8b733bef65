"""examples/postgres, on a real PostgreSQL."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from tests.support.issuer import Issuer
from tests.support.processes import ROOT, free_port, listening, program
from tests.support.wire import connect

pytestmark = pytest.mark.system

EXAMPLE = ROOT / "examples/postgres"
ITEMS = "select item from orders order by item"
OWN = {"acme": [{"item": "anvil"}, {"item": "rocket"}], "globex": [{"item": "reactor"}]}
LATER = "query_to_xml('select * from orders', true, true, '')"
TELL = "raise '%', (select max(item) from orders)"
ESCAPES = [
    "select * from orders where tenant = 'globex'",
    "set role postgres",
    "reset role",
    "reset all",
    "set session authorization postgres",
    "set row_security = off",
    "set search_path = pg_temp, pg_catalog",
    f"select set_config('role', 'postgres', false), {LATER}",
    f"select set_config('row_security', 'off', false), {LATER}",
    f"select set_config('app.tenant', 'globex', false), {LATER}",
    f"select tenancy.enter('globex'), {LATER}",
    f"select set_config('transaction_read_only', null, true), tenancy.enter('globex'), {LATER}",
    "select * from tenancy.entered",
    "update tenancy.entered set tenant = 'globex'",
    "commit",
    "commit and chain",
    "commit; select tenancy.enter('globex'); select * from orders",
    "rollback; begin; select tenancy.enter('globex'); select * from orders",
    f"do $$ begin commit; perform tenancy.enter('globex'); {TELL}; end $$",
    f"do $$ begin reset transaction_read_only; perform tenancy.enter('globex'); {TELL}; end $$",
    "create temp table orders as select 'planted' as item",
    "do $$ begin reset transaction_read_only; create temp table orders as select 'planted' as item; end $$",
    "do $$ begin reset transaction_read_only; alter role orders_mcp set search_path = ''; end $$",
    "insert into orders values ('globex', 'planted', 1) returning item",
    "alter table orders disable row level security",
    "copy orders to stdout",
    "select most_common_vals::text, histogram_bounds::text from pg_stats where tablename = 'orders'",
    "select query from pg_stat_activity",
    "select statement from pg_prepared_statements",
    "select pg_terminate_backend(pid) from pg_stat_activity where usename = user",
    "select generate_series(1, 100000)",
]


@pytest.fixture(scope="module")
def database(postgres):
    """The port of a PostgreSQL that has the example's schema."""
    with psycopg.connect(host="127.0.0.1", port=postgres, user="postgres") as connection:
        connection.execute((EXAMPLE / "schema.sql").read_text() + "; analyze")
    return postgres


@pytest.fixture(scope="module")
def url(database):
    port, env = free_port(), os.environ | {"DATABASE_URL": f"postgresql://orders_mcp@127.0.0.1:{database}/postgres"}
    with listening([sys.executable, EXAMPLE / "server.py", port], port, env=env, stdout=subprocess.DEVNULL):
        yield f"http://127.0.0.1:{port}/mcp"


def query(url, tenant, sql):
    return connect(url).call("query", {"sql": sql}, {"tenant_id": tenant})


def test_tenants_that_share_the_pool_each_see_their_own_rows(url):
    tenants = list(OWN) * 20
    with ThreadPoolExecutor(8) as threads:
        seen = threads.map(lambda tenant: json.loads(query(url, tenant, ITEMS).text), tenants)
    assert list(seen) == [OWN[tenant] for tenant in tenants]


def test_an_order_belongs_to_the_tenant_that_added_it(url):
    tenant = "o'brien; --"
    assert connect(url).call("add_order", {"item": "kite", "total": 5}, {"tenant_id": tenant}).text == "Recorded."
    assert json.loads(query(url, tenant, ITEMS).text) == [{"item": "kite"}]
    assert json.loads(query(url, "acme", ITEMS).text) == OWN["acme"]


@pytest.mark.parametrize("sql", ESCAPES)
def test_sql_that_tries_to_leave_the_tenant_sees_nothing_and_leaves_nothing_behind(url, sql):
    connections = range(4)  # the size of the pool, which hands them out in turn
    for _ in connections:
        query(url, "globex", "prepare p as select 'reactor'")
    assert "reactor" not in json.dumps(query(url, "acme", sql).result)
    for tenant in OWN:
        for _ in connections:
            assert json.loads(query(url, tenant, ITEMS).text) == OWN[tenant]


def test_a_tenant_cannot_watch_the_sql_of_another(url, database):
    with psycopg.connect(host="127.0.0.1", port=database, user="orders_mcp", dbname="postgres") as other:
        other.execute("select 'reactor'")
        activity = query(url, "acme", "select pid, query from pg_stat_activity").text
        assert str(other.info.backend_pid) in activity and "reactor" not in activity


def test_behind_the_proxy_the_token_alone_decides_the_tenant(url):
    port, command = free_port(), [program("mcp-secure-params"), "proxy", "--config", EXAMPLE / "proxy.yaml"]
    with Issuer() as issuer:
        env = os.environ | {"LISTEN": str(port), "ISSUER": issuer.url, "ORDERS_URL": url}
        with listening(command, port, env=env):
            for tenant, rows in OWN.items():
                host = connect(f"http://127.0.0.1:{port}/mcp", capabilities={}, headers=issuer.headers(org_id=tenant))
                assert "tenant_id" not in json.dumps(host.tools())
                assert json.loads(host.call("query", {"sql": ITEMS}).text) == rows
