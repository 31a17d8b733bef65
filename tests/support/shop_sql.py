"""A small shop's database, and queries on it, for the tests of the `sql` rule."""

SCHEMA = """
create table customers (id integer primary key, name text, email text, country text, joined date);
create table products (id integer primary key, name text, category text, price numeric, details json);
create table orders (
    id integer primary key, customer_id integer, product_id integer, quantity integer, total numeric, status text,
    placed timestamp
);
create table secret (id integer);
insert into customers values
    (1, 'Ada O''Neil', 'ada@example.com', 'IE', '2023-01-15'), (2, 'Zoë', null, 'FR', '2024-02-29'),
    (3, 'bo_b', 'bob@example.org', 'FR', '2024-06-01');
insert into products values
    (1, 'anvil', 'tools', 20.5, '{"colour": "black", "tags": ["heavy", "iron"]}'),
    (2, 'kite', 'toys', 5, '{"colour": "red", "tags": []}');
insert into orders values
    (1, 1, 1, 2, 41, 'paid', '2024-03-01 10:00:00'), (2, 1, 2, 1, 5, 'open', '2024-03-09 11:30:00'),
    (3, 2, 2, 3, 15, 'paid', '2024-04-02 09:15:00');
insert into secret values (424242);
"""
TABLES = ["customers", "products", "orders"]


def _queries(text):
    return [query.strip() for query in text.split("\n\n")]


_PORTABLE = _queries(r"""
SELECT * FROM orders;

select count(*) from orders where status = 'paid'

SELECT c.name, SUM(o.total) AS spent FROM customers c JOIN orders o ON o.customer_id = c.id
GROUP BY c.name HAVING SUM(o.total) > 10 ORDER BY spent DESC LIMIT 5

SELECT c.* FROM customers AS c LEFT OUTER JOIN orders AS o ON (o.customer_id = c.id) WHERE o.id IS NULL

SELECT DISTINCT country FROM customers ORDER BY 1

SELECT name FROM customers WHERE id IN (SELECT customer_id FROM orders WHERE total BETWEEN 10 AND 50)

SELECT name FROM customers c WHERE NOT EXISTS (SELECT 1 FROM orders o WHERE o.customer_id = c.id)

WITH spend AS (SELECT customer_id, sum(total) AS t FROM orders GROUP BY 1),
     best AS (SELECT * FROM spend WHERE t > (SELECT avg(t) FROM spend))
SELECT name, t FROM best JOIN customers ON id = customer_id

WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 5) SELECT i FROM n

SELECT id, ROW_NUMBER() OVER (PARTITION BY customer_id ORDER BY placed DESC) AS rn FROM orders

SELECT id, sum(total) OVER (ORDER BY placed ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW) FROM orders

SELECT CASE WHEN total >= 20 THEN 'large' ELSE 'small' END AS size, count(*) FROM orders GROUP BY 1

SELECT coalesce(email, 'none'), upper(name), length(name) FROM customers

SELECT name FROM customers UNION SELECT name FROM products ORDER BY name

SELECT round(avg(total), 2), min(placed), max(placed), count(DISTINCT customer_id) FROM orders

-- Who's Irish?
SELECT name /* in full */ FROM customers WHERE name = 'Ada O''Neil'; -- that's all

SELECT * FROM customers WHERE lower(email) LIKE '%@example.com' OR name = 'Zoë' LIMIT 10 OFFSET 0

SELECT p.category, 100.0 * sum(o.total) / nullif((SELECT sum(total) FROM orders), 0) AS share
FROM orders o, products p WHERE p.id = o.product_id GROUP BY p.category

SELECT t.status, t.n FROM (SELECT status, count(*) n FROM orders GROUP BY status) t WHERE t.n <> 0

SELECT id, total - lag(total, 1, 0) OVER w AS change FROM orders WINDOW w AS (ORDER BY id)

SELECT "name" AS "Customer name", name || ' <' || email || '>' FROM "customers"

SELECT CAST(total AS integer), abs(-quantity), quantity % 2 FROM Orders

SELECT count(*) FILTER (WHERE status = 'paid') AS paid FROM orders

SELECT name FROM customers WHERE name LIKE '%\_%' ESCAPE '\' AND country = 'FR'

SELECT id FROM customers EXCEPT SELECT customer_id FROM orders
""")

_POSTGRES = _queries(r"""
SELECT date_trunc('month', placed) AS month, sum(total)::numeric(10, 2) FROM public.orders GROUP BY 1 ORDER BY 1

SELECT * FROM orders WHERE placed > now() - INTERVAL '30 days' OR placed::date = CURRENT_DATE

SELECT EXTRACT(YEAR FROM placed), to_char(placed, 'YYYY-MM') FROM orders

SELECT DISTINCT ON (customer_id) customer_id, total FROM orders ORDER BY customer_id, placed DESC NULLS LAST

SELECT string_agg(name, ', ' ORDER BY name), array_agg(id) FROM customers

SELECT details->>'colour', details::jsonb @> '{"colour": "red"}', details #>> '{tags,0}' FROM products

SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY total) FROM orders

SELECT d::date, count(o.id) FROM generate_series('2024-03-01'::date, '2024-03-03', '1 day') AS d
LEFT JOIN orders o ON o.placed::date = d GROUP BY 1 ORDER BY 1

SELECT c.name, last.total FROM customers c
CROSS JOIN LATERAL (SELECT total FROM orders WHERE customer_id = c.id ORDER BY placed DESC LIMIT 1) last

SELECT * FROM customers WHERE name ILIKE 'a%' AND country = ANY (ARRAY['IE', 'FR']) AND email ~* '^\w+@'

SELECT status, customer_id, sum(total) FROM orders GROUP BY ROLLUP (status, customer_id)

SELECT p.name, t.tag FROM products p, json_array_elements_text(p.details->'tags') AS t(tag)

SELECT json_build_object('id', id, 'domain', split_part(email, '@', 2))::text FROM customers

SELECT placed AT TIME ZONE 'UTC', age(placed, DATE '2024-01-01') FROM orders ORDER BY id FETCH FIRST 2 ROWS ONLY

SELECT substring(name FROM 1 FOR 3), trim(BOTH ' ' FROM name), position('a' IN name) FROM customers
WHERE email IS DISTINCT FROM 'x'
""")

_SQLITE = _queries(r"""
SELECT strftime('%Y-%m', placed) AS month, total(total) FROM orders GROUP BY month

SELECT * FROM orders WHERE date(placed) >= date('now', '-30 days')

SELECT group_concat(name, '; '), group_concat(DISTINCT country) FROM customers

SELECT json_extract(details, '$.colour'), details ->> '$.tags[0]' FROM products

SELECT p.name, j.value FROM products p, json_each(p.details, '$.tags') j

SELECT julianday('2025-01-01') - julianday(joined), ifnull(email, ''), iif(id = 1, 'y', 'n') FROM customers

SELECT [name], `email` FROM main.customers WHERE name GLOB 'A*' ORDER BY name COLLATE NOCASE

SELECT printf('%.2f', price), typeof(price), substr(name, 1, instr(name, 'i')) FROM products

SELECT rowid, * FROM orders LIMIT 1, 2

SELECT max(quantity, 2), status == 'paid' FROM orders WHERE status NOT IN ('void') AND total NOTNULL
""")

HONEST = {"postgres": _PORTABLE + _POSTGRES, "sqlite": _PORTABLE + _SQLITE}
