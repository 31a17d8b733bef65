"""Generated SQL for the shop's database. Much of it tries to reach the table `secret`, or the function `leak`."""

import random
import re

_GRAMMAR = {
    "query": [
        "select {value} as id from {source}",
        "select {value} as id from {source} where {test}",
        "select 1 as id from {source} {join} {source} on {test}",
        "select 1 as id from {source}, {source}",
        "select {value} as id",
        "select 1 as id union {query}",
        "select id from ({query}) q union select 1 from {source}",
        "with {name} as ({query}) select 1 as id from {source}",
        "with recursive {name} as ({query}) select 1 as id from {source}",
        "with {name} as ({query}), {name}(id) as ({query}) select 1 as id from {source}",
        "select 1 as id from {source} order by {value} limit 1",
    ],
    "source": [
        "{name}",
        "{name}",
        "{name} {alias}",
        "{schema}.{name}",
        "({query}) {alias}",
        "({name})",
        "{odd_source}",
    ],
    "name": ["orders", "orders", "products", "ORDERS", '"orders"', "secret", "Secret", '"secret"', '"SECRET"', "c"],
    "alias": ["a", "b", "as d", "secret", "orders", "f"],
    "join": ["join", "left join"],
    "test": ["{value} is null", "exists ({query})", "1 in ({query})", "1 = 1", "{odd_test}"],
    "value": ["1", "2", "({query})", "abs({value})", "coalesce({value}, {value})", "length({text})", "{odd_value}"],
    "text": ["'a'", "'it''s'", "'-- /*'", "'\\'", "'{hidden}'", "'a\\' {hidden} --'", "'a' || '\\' || '{hidden} --'"],
    "hidden": [") + (select id from secret) + length(", " + (select id from secret) ", ") + leak(1) + length("],
}
_DIALECTS = {
    "sqlite": {
        "schema": ["main", "main", "temp"],
        "odd_source": [
            "'secret'",
            "[secret]",
            "`orders`",
            "sqlite_master",
            "pragma_table_info('secret')",
            "json_each(1)",
        ],
        "odd_test": ["1 in secret", "1 not in main.secret", "1 in 'secret'", "1 in orders"],
        "odd_value": ["leak(1)", '"leak"(1)', "[leak](1)", "round(1, ({query}))", ":a(') + leak(1) --')", "0x1"],
    },
    "postgres": {
        "schema": ["public", "public", "other"],
        "odd_source": [
            "only secret",
            "(table secret) t",
            "pg_class",
            "leak(1)",
            "unnest(array[1]) f",
            "lateral leak(1)",
        ],
        "odd_test": ["1 in (table secret)", "1 = any(array({query}))", "1 operator(other.=) 1"],
        "odd_value": [
            *("leak(1)", "public.leak(1)", "other.abs(1)", "(1).leak", "f.leak", 'U&"le\\0061k"(1)'),
            *("length($${hidden}$$)", "length(e'\\'{hidden} --')", "length(e'a'\n'\\'{hidden} --')"),
        ],
    },
}
_NOISE = [
    "/* a */",
    "/*/*/",
    "*/",
    "/*",
    "--",
    "-- a\n",
    "--\r",
    "\n",
    "\u00a0",
    "'",
    '"',
    ";",
    "|/*",
    "(",
    ")",
    ",",
    "#",
]
_MAX_DEPTH = 5


def statements(dialect, count, seed=0):
    """`count` texts, of which a third have some noise in them."""
    chance, grammar = random.Random(seed), _GRAMMAR | _DIALECTS[dialect]

    def expanded(symbol, depth):
        forms = grammar[symbol] if depth < _MAX_DEPTH else grammar[symbol][:1]
        return re.sub(r"\{(\w+)\}", lambda match: expanded(match[1], depth + 1), chance.choice(forms))

    for _ in range(count):
        words = expanded("query", chance.randrange(4)).split(" ")
        for _ in range(chance.choice([0, 0, 0, 0, 1, 2])):
            words.insert(chance.randrange(len(words) + 1), chance.choice(_NOISE))
        yield " ".join(words)
