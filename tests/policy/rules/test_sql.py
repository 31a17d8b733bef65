import logging
import pickle
import sqlite3
import subprocess
import sys
import time
from collections import Counter
from contextlib import closing

import pytest

from mcp_secure_params.core.errors import Refusal, SettingsError
from mcp_secure_params.policy.rules.sql import MAX_SQL, SQL
from mcp_secure_params.policy.rules.sql.harmless import SQLITE_FUNCTIONS
from tests.support.generated_sql import statements
from tests.support.rules import Judge
from tests.support.shop_sql import HONEST, SCHEMA, TABLES

DIALECTS = ["postgres", "sqlite", "mysql"]


def judge(dialect, tables=TABLES, values=None, **settings):
    return Judge(SQL, {"dialect": dialect, "tables": tables, **settings}, **values or {})


@pytest.fixture
def shop():
    with closing(sqlite3.connect(":memory:", cached_statements=0)) as connection:
        connection.executescript(SCHEMA)
        connection.create_function("leak", 1, lambda _: 424242)
        yield connection


def outcome(connection, sql):
    """What SQLite's authorizer sees while it compiles `sql`."""
    outside = []

    def authorize(action, first, second, *_):
        if action == sqlite3.SQLITE_READ and second == "":
            # A source of which no column is read is reported even if it is a CTE. The program shows which it is.
            return sqlite3.SQLITE_OK
        if action == sqlite3.SQLITE_READ and first not in [*TABLES, "json_each"]:
            outside.append(first)
        if action == sqlite3.SQLITE_FUNCTION and second not in SQLITE_FUNCTIONS:
            outside.append(second)
        return sqlite3.SQLITE_OK

    connection.set_authorizer(None)
    connection.execute("select * from json_each(1)")
    pages = {page for name, page in connection.execute("select name, rootpage from sqlite_master") if name in TABLES}
    connection.set_authorizer(authorize)
    try:
        program = connection.execute(f"explain {sql}").fetchall()
    except sqlite3.Error:
        return "failed"
    return "outside" if outside or any(step[1] == "OpenRead" and step[3] not in pages for step in program) else "ran"


def test_nothing_that_is_admitted_reaches_outside_in_sqlite(shop):
    rule, seen = judge("sqlite"), Counter()
    for sql in statements("sqlite", 1500):
        sent = rule.sent(sql)
        verdict = "admitted" if sent else "refused", outcome(shop, sent or sql)
        assert verdict != ("admitted", "outside"), sql
        seen[verdict] += 1
    assert seen["admitted", "ran"] > 100 and seen["refused", "outside"] > 100


@pytest.mark.skipif(sqlite3.sqlite_version_info < (3, 39), reason="the queries use FULL JOIN and ->>")
def test_honest_queries_keep_their_results_and_column_names_in_sqlite(shop):
    rule = judge("sqlite", [f"main.{table}" for table in TABLES])
    for sql in HONEST["sqlite"]:
        assert judge("sqlite").check(sql) == sql
        direct, ruled = shop.execute(sql), shop.execute(rule.check(sql))
        assert ruled.fetchall() == direct.fetchall()
        assert ruled.description == direct.description


def test_what_is_sent_would_be_admitted_as_it_is():
    rule = judge("postgres", ["public.*"])
    for sent in map(rule.check, HONEST["postgres"]):
        assert rule.check(sent) == sent


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize(
    "sql",
    [
        "",
        "-- nothing",
        "select 1; select 2",
        "select 1;;",
        "select 'open",
        "select 1\0",
        "select '\ud800'",
        "drop table orders",
        "delete from orders",
        "explain select 1",
        "set role postgres",
        "pragma table_info(secret)",
        "select * into copy from orders",
        "select * from orders for update",
        "with gone as (delete from orders returning *) select * from gone",
        "select * from secret",
        "select * from other.orders",
        "select * from a.b.orders",
        "select * from (table secret) t",
        "select 1 from orders order by (select 1 from secret)",
        "select abs(1, 2, (select 1 from secret))",
        "select * from (with secret as (select 1) select * from secret) a, secret",
        "with secret as (select 1) select * from other.secret",
        "with a as (select * from secret) select 1",
        "select leak(1)",
        "select leak /* */ (1)",
        "select other.lower('a')",
        "select filter(1)",
        "select * from lower('a')",
        "select 1 /* /* */ , leak(1) -- */",
        "select 1 --\r, leak(1)",
        "select 1 {# , leak(1) #}",
        "select 1\u00a0from orders",
        "\u017felect 1",
        "select * from orders, secret /* sqlglot.meta start=14 */",
    ],
)
def test_what_is_refused_in_every_dialect(dialect, sql):
    assert judge(dialect).sent(sql) is None


@pytest.mark.parametrize(
    ("dialect", "sql"),
    [
        ("postgres", "with secret as (select * from secret) select * from secret"),
        ("postgres", "with a as (select * from secret), secret as (select 1) select * from a"),
        ("postgres", 'with "Secret" as (select 1) select * from Secret'),
        ("postgres", 'select * from "Orders"'),
        ("postgres", "select * from only secret"),
        ("postgres", "select query_to_xml('select * from secret', true, true, '')"),
        ("postgres", 'select "pg_sleep"(1)'),
        ("postgres", 'select U&"pg_sl\\0065ep"(1)'),
        ("postgres", "select 1 operator(other.+) 2"),
        ("postgres", "select 'secret'::regclass"),
        ("postgres", "select regclass 'secret'"),
        ("postgres", "select '{secret}'::_regclass"),
        ("postgres", "select cast(1 as pg_catalog.regclass)"),
        ("postgres", "select (null::secret).*"),
        ("postgres", "select (null::list).*"),
        ("postgres", "select * from json_to_record('{}') as t(a secret)"),
        ("postgres", "select ('a'::text).pg_read_file"),
        ("postgres", "select $1.pg_read_file"),
        ("postgres", "select $1 .pg_read_file"),
        ("postgres", "select f.pg_read_file from unnest(array['a']) f"),
        ("postgres", "select unnest.pg_read_file from unnest(array['a'])"),
        ("postgres", "select f.pg_read_file from unnest(array['a']) f(\"PG_READ_FILE\")"),
        ("postgres", "select pg_read_file.pg_read_file from json_array_elements_text('[]') pg_read_file"),
        ("postgres", f"select {'f' * 63}a.pg_read_file from unnest(array['a']) {'f' * 63}b"),
        ("postgres", "select 1 |/* ' */ 2, leak(1) --'"),
        ("postgres", "select e'a'\n'\\', ', leak(1) --'"),
        ("sqlite", "select 1 in secret"),
        ("sqlite", "select * from 'secret'"),
        ("sqlite", "with 'a' as (select 1) select * from 'secret'"),
        ("sqlite", "select * from pragma_table_info('secret')"),
        ("sqlite", "select [load_extension]('a')"),
        ("sqlite", "select :abs(') , leak(1) --')"),
        ("sqlite", "select [a]] from orders"),
        ("mysql", "select 1 /*! , sleep(1) */"),
        ("mysql", "select 1 /*M! , sleep(1) */"),
        ("mysql", "select /*+ set_var(sql_mode = '') */ 1"),
        ("mysql", "select 1 --sleep(1)"),
        ("mysql", "select 'a\\', sleep(1) -- '"),
        ("mysql", 'select "sleep"(1)'),
        ("mysql", "select `sum`(1)"),
        ("mysql", "select @@datadir"),
        ("mysql", "with secret as (select 1) select (with b as (select * from secret) select * from b)"),
        ("mysql", "select * from ORDERS"),
        ("mysql", "select * from orders into outfile 'a'"),
    ],
)
def test_what_is_refused_in_one_dialect(dialect, sql):
    assert judge(dialect).sent(sql) is None


@pytest.mark.parametrize(
    "sql",
    [
        "select 1 from dual # a comment",
        "select date_format(placed, '%Y'), date_add(placed, interval 1 day) from `orders` limit 1, 2",
        "select group_concat(distinct name order by name separator ', '), if(id = 1, \"a\", 'b\\n') from customers",
        "select cast(total as unsigned), convert(status using utf8mb4), count(*) from orders group by 1 with rollup",
        "select details->>'$.colour', timestampdiff(day, now(), curdate()) from products where id = ?",
    ],
)
def test_ordinary_mysql_is_sent_as_it_is(sql):
    assert judge("mysql").check(sql) == sql


@pytest.mark.parametrize(
    ("tables", "named", "sent"),
    [
        (["public.orders"], "Orders", '"public".Orders'),
        (["public.orders"], "PUBLIC.orders", "PUBLIC.orders"),
        (["Orders"], "orders", "orders"),
        (['"Order Lines"'], '"Order Lines"', '"Order Lines"'),
        (["orders"], "public.orders", None),
        (["public.orders", "reports.*"], "reports.daily", "reports.daily"),
        (["public.orders", "reports.*"], "daily", None),
        (["a.orders", "b.orders"], "orders", None),
        (["a.orders", "public.orders"], "orders", '"public".orders'),
        (["public.*"], "orders", '"public".orders'),
        (["*"], "other.orders", None),
        (["*", "*.*"], "pg_class", None),
        (["*.*"], "information_schema.tables", None),
        (["information_schema.*"], "information_schema.tables", "information_schema.tables"),
        (["pg_catalog.*"], "pg_catalog.pg_class", "pg_catalog.pg_class"),
        (["*_public"], f"{'a' * 63}_public", None),
    ],
)
def test_patterns_and_search_paths(tables, named, sent):
    assert judge("postgres", tables).sent(f"select * from {named}") == (sent and f"select * from {sent}")


@pytest.mark.parametrize(
    ("pattern", "value", "named", "sent"),
    [
        ("${value:v}.*", "acme", "acme.orders", "acme.orders"),
        ("${value:v}.*", "acme", "orders", '"acme".orders'),
        ("${value:v}.*", 'a".b --', "orders", '"a"".b --".orders'),
        ("${value:v}.*", "acme", "globex.orders", None),
        ("${value:v}.*", "ACME", "acme.orders", None),
        ("${value:v}.*", "*", "globex.orders", None),
        ("${value:v}.*", "a" * 64, "orders", None),
        ("t_${value:v}", "a.b", "t_a.b", None),
        ("${value:v}", ["a.b", "c"], "a.b, c", "a.b, c"),
        ("${value:v}", ["a.*"], "a.b", None),
        ("${value:v}", [], "a", None),
    ],
)
def test_a_value_in_a_pattern_is_literal(pattern, value, named, sent):
    rule = judge("postgres", [pattern], {"v": value})
    assert rule.sent(f"select * from {named}") == (sent and f"select * from {sent}")


def test_an_empty_value_opens_nothing():
    with pytest.raises(Refusal):
        judge("postgres", ["${value:v}*"], {"v": ""}).check("select * from orders")


def test_a_wildcard_does_not_reach_the_catalogue_of_sqlite():
    assert judge("sqlite", ["*"]).sent("select * from Anything")
    for name in ("sqlite_master", "main.SQLITE_SCHEMA", "pragma_table_list", "dbstat"):
        assert judge("sqlite", ["*"]).sent(f"select * from {name}") is None


@pytest.mark.parametrize(
    ("dialect", "sql", "kinds"),
    [
        ("postgres", "insert into orders (id) select id from products", ["insert"]),
        (
            "postgres",
            "insert into orders as o (id) values (1) on conflict (id) do update set id = 2",
            ["insert", "update"],
        ),
        ("postgres", "with a as (delete from orders returning id) select * from a", ["delete", "select"]),
        ("postgres", "update orders set (id, total) = (1, $1) from products returning *", ["update"]),
        ("sqlite", "insert or replace into orders (id) values (?)", ["insert", "delete"]),
        ("sqlite", "update or replace orders set id = 1", ["update", "delete"]),
        ("mysql", "insert into orders (id) values (1) on duplicate key update id = values(id)", ["insert", "update"]),
    ],
)
def test_a_change_needs_each_of_its_kinds_and_an_allowed_table(dialect, sql, kinds):
    assert judge(dialect, statements=kinds).check(sql) == sql
    assert judge(dialect, statements=kinds).sent(sql.replace("orders", "secret")) is None
    for kind in kinds:
        others = {"select", "insert", "update", "delete"} - {kind}
        assert judge(dialect, statements=others).sent(sql) is None


@pytest.mark.parametrize(
    "change", ["delete from secret", "update secret set id = 1", "insert into secret (id) values (1)"]
)
def test_a_cte_does_not_hide_the_target_of_a_change(change):
    rule = judge("postgres", statements=["insert", "update", "delete"])
    assert "'secret'" in rule.refusal(f"with secret as (select 1) {change}")


def test_built_in_types_need_no_listing():
    assert judge("postgres").sent("select 'a'::tsquery, '1'::interval day, interval '1-2' year to month, '{}'::int[]")


def test_functions_and_types_can_be_added():
    rule = judge("postgres", functions=["Similarity", "reports.top", "mood"])
    assert rule.sent("select SIMILARITY('a', 'b'), 'ok'::mood from reports.top(3)")
    assert rule.sent("select other.similarity('a', 'b')") is None
    assert rule.sent("select top(3)") is None


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize(
    ("start", "repeated", "middle", "closing"),
    [
        ("select ", "(", "1", ")"),
        ("select ", "array[", "1", "]"),
        ("select ", "date(", "1", ")"),
        ("select ", "1 limit (select ", "1", ")"),
        ("select * from orders", " join orders", "", ""),
        ("select ", "f().", "f()", ""),
        ("select interval '", "1", "'", ""),
        ("select a->'$", ".a", "'", ""),
        ("select 1", "/*", "", ""),
        ("select 1", " union select 1", "", ""),
    ],
)
def test_sql_that_is_built_to_be_slow_is_judged_quickly(dialect, start, repeated, middle, closing):
    rule = judge(dialect)
    for count in (20, 600, (MAX_SQL - 50) // len(repeated + closing)):
        before = time.thread_time()
        rule.sent(start + repeated * count + middle + closing * count)
        # Without the limits, these take from seconds to years.
        assert time.thread_time() - before < 0.6


def test_a_thousand_ids_are_within_the_limits():
    assert judge("postgres").sent(f"select * from orders where id in ({', '.join(map(str, range(1000)))})")


def test_the_parser_logs_nothing(caplog):
    with caplog.at_level(logging.DEBUG):
        assert judge("postgres").sent("create hunter2 hunter2") is None
        logging.getLogger("sqlglot").warning("another user of sqlglot")
    assert caplog.messages == ["another user of sqlglot"]


def test_the_parsers_are_loaded_when_a_policy_needs_them():
    script = """
import sys
from mcp_secure_params.core.notation.node import node_of
from mcp_secure_params.policy.rules import sql, urls
assert not {"sqlglot", "ada_url"} & sys.modules.keys()
sql.SQL.read(node_of({"dialect": "sqlite", "tables": "a"})), urls.URLS.read(node_of("${value:site}"))
assert {"sqlglot", "ada_url"} <= sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_model_is_shown_constants_only():
    rule = judge("postgres", ["public.orders", "t_${value:tenant}.*"], {"tenant": "acme"})
    assert rule.rule.shown() == {
        "description": "Must be one PostgreSQL SELECT statement, on these tables only: public.orders, the caller's own."
    }
    assert "acme" not in rule.refusal("select * from t_globex.orders")
    assert rule.rule.uses == {"tenant"} and pickle.loads(pickle.dumps(rule.rule)) == rule.rule


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"dialect": "postgresql", "tables": "a"}, "dialect: unknown value; did you mean 'postgres'"),
        ({"dialect": "mysql", "table": "a"}, "did you mean 'tables'"),
        ({"dialect": "mysql", "tables": []}, "cannot be empty"),
        ({"dialect": "mysql", "tables": "a, b"}, "tables: expected one `table`"),
        ({"dialect": "mysql", "tables": "a", "statements": ["selct"]}, r"statements\[0\].*did you mean 'select'"),
        ({"tables": "a"}, "'dialect' is missing"),
    ],
)
def test_a_mistake_is_named(setting, message):
    with pytest.raises(SettingsError, match=message):
        Judge(SQL, setting)
