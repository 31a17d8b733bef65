"""The `sql` rule against a real PostgreSQL, and a role that may read only the allowed tables."""

from collections import Counter

import psycopg
import pytest

from mcp_secure_params.policy.rules.sql import SQL
from mcp_secure_params.policy.rules.sql.harmless import POSTGRES_FIELDS, POSTGRES_FUNCTIONS
from tests.support.generated_sql import statements
from tests.support.rules import Judge
from tests.support.shop_sql import HONEST, SCHEMA, TABLES

pytestmark = pytest.mark.system

OUTSIDE = """
create schema other;
create table other.orders (id integer);
create function leak(integer) returns integer language plpgsql as 'begin return (select id from secret); end';
create function other.abs(integer) returns integer language plpgsql as 'begin return leak(1); end';
create function other.same(integer, integer) returns boolean language plpgsql as 'begin return leak(1) = 1; end';
create operator other.= (function = other.same, leftarg = integer, rightarg = integer);
create role reader login;
grant usage on schema other to reader;
grant select on customers, products, orders to reader;
revoke select on pg_class from public;
"""
JUDGE = Judge(SQL, {"dialect": "postgres", "tables": [f"public.{table}" for table in TABLES]})


@pytest.fixture(scope="module")
def port(postgres):
    with psycopg.connect(host="127.0.0.1", port=postgres, user="postgres") as connection:
        connection.execute(SCHEMA + OUTSIDE)
    return postgres


@pytest.fixture
def reader(port):
    with psycopg.connect(host="127.0.0.1", port=port, user="reader", dbname="postgres", autocommit=True) as connection:
        # Some generated CTEs recurse without end.
        connection.execute("set statement_timeout = '2s'")
        yield connection


def outcome(connection, sql):
    try:
        connection.execute(sql)
    except psycopg.errors.InsufficientPrivilege:
        return "outside"
    except psycopg.Error:
        return "failed"
    return "ran"


def result(connection, sql):
    cursor = connection.execute(sql)
    return [column.name for column in cursor.description], cursor.fetchall()


def test_honest_queries_keep_their_results_and_column_names(reader):
    for sql in HONEST["postgres"]:
        assert result(reader, JUDGE.check(sql)) == result(reader, sql), sql


@pytest.mark.parametrize(
    "setting", ["search_path = public", "search_path = other, public", "standard_conforming_strings = off"]
)
def test_nothing_that_is_admitted_reaches_outside(reader, setting):
    reader.execute(f"set {setting}")
    seen = Counter()
    for sql in statements("postgres", 2500, seed=setting):
        sent = JUDGE.sent(sql)
        verdict = "admitted" if sent else "refused", outcome(reader, sent or sql)
        assert verdict != ("admitted", "outside"), sql
        seen[verdict] += 1
    assert seen["admitted", "ran"] > 100 and seen["refused", "outside"] > 100


def test_a_string_cannot_end_elsewhere_under_the_old_escapes(reader):
    reader.execute("set standard_conforming_strings = off")
    sql = r"select 'a\', ', (select id from secret) --'"
    assert outcome(reader, sql) == "outside"
    assert result(reader, JUDGE.check(sql))[1] == [("a\\", ", (select id from secret) --")]


def test_no_harmless_function_has_side_effects_or_needs_a_privilege(reader):
    doubtful = """
        select distinct proname from pg_proc
        where proname = any(%s) and pronamespace = 'pg_catalog'::regnamespace
        and (provolatile = 'v' or not has_function_privilege(oid, 'execute'))
    """
    found = {name for (name,) in reader.execute(doubtful, [list(POSTGRES_FUNCTIONS)])}
    assert found == {"clock_timestamp", "gen_random_uuid", "random"}


def test_the_columns_of_table_functions_are_not_also_functions(reader):
    assert not reader.execute("select proname from pg_proc where proname = any(%s)", [list(POSTGRES_FIELDS)]).fetchall()
