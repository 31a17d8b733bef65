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

SELECT c.country, COUNT(*) AS count, AVG(o.total) AS avg FROM customers c INNER JOIN orders o ON c.id = o.customer_id
WHERE (o.status = 'paid' OR o.status = 'open') AND NOT (o.total < 1) GROUP BY (c.country) ORDER BY (2) DESC

SELECT placed AS date, status AS type, total AS value, id AS key, quantity AS first FROM orders

WITH ranked AS MATERIALIZED (SELECT *, dense_rank() OVER (ORDER BY total DESC) AS rank FROM orders)
SELECT id FROM ranked WHERE rank <= 2

SELECT * FROM orders NATURAL JOIN (SELECT 1 AS customer_id) AS one

SELECT id, o.total, p.price FROM orders o FULL OUTER JOIN products p USING (id)

SELECT * FROM orders WHERE (customer_id, product_id) IN (VALUES (1, 1), (2, 2))

SELECT sum(CASE status WHEN 'paid' THEN (total) ELSE (0) END) * 1.0 / count(*), .5 * 1e2 FROM orders

SELECT id FROM orders INTERSECT SELECT id FROM products UNION ALL SELECT -1

SELECT replace(name, ' ', '_'), trim(name), rtrim(email, '.com') FROM customers WHERE email IS NOT NULL

WITH orders AS (SELECT id FROM products) SELECT count(1) FROM orders

SELECT name AS prénom, '日本語; -- text' AS "メモ" FROM customers WHERE id!=2 AND id>=-1

SELECT ntile(2) OVER (ORDER BY total), avg(total) OVER (ORDER BY id ROWS 1 PRECEDING), count(*) OVER () FROM orders

/** Totals **/ SELECT	total-(-1), quantity*(total/2)
FROM orders WHERE total NOT BETWEEN (1) AND (2) AND status NOT LIKE 'x%' AND (total > 0) IS TRUE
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

SELECT status, count(*) FROM orders GROUP BY GROUPING SETS ((status), ()) ORDER BY grouping(status), 1

SELECT id, placed + interval '1' day, placed - '2 hours'::interval, date_part('dow', placed) FROM orders

SELECT extract(epoch FROM (max(placed) - min(placed))) / 86400 AS days FROM orders

SELECT json_agg(row_to_json(t))::text FROM (SELECT id, name FROM products ORDER BY id) t

SELECT e.key, e.value::text FROM products p CROSS JOIN LATERAL jsonb_each(p.details::jsonb) e

SELECT (array_agg(name ORDER BY joined DESC))[1], cardinality(array_agg(id)) FROM customers

SELECT u.tag, u.n FROM unnest(ARRAY['a', 'b']::text[]) WITH ORDINALITY AS u(tag, n)

SELECT name FROM products WHERE to_tsvector('english', name) @@ plainto_tsquery('english', 'kites')

SELECT name FROM products WHERE details::jsonb ? 'colour' AND name SIMILAR TO '(a|k)%' AND name !~ '^z'

SELECT CAST(total AS double precision), total::float8, id::bigint, status::character varying(3), 't'::bool,
placed::timestamp with time zone, '{1}'::int[], total::real, TIMESTAMP '2024-01-01 00:00' FROM orders

SELECT * FROM orders WHERE total > ALL (SELECT price FROM products) OR id <> ALL (ARRAY[1, 2])

(SELECT id FROM orders ORDER BY total DESC LIMIT 1) UNION ALL (SELECT id FROM orders ORDER BY total LIMIT 1)

SELECT v.a, v.b FROM (VALUES (1, 'x'), (2, 'y')) AS v(a, b)

SELECT ARRAY(SELECT id FROM orders ORDER BY id), ROW(1, 2)::text, greatest(1, 2), 2 ^ 3

SELECT left(name, 2), initcap(name), regexp_replace(name, '\s+', '-', 'g'), E'a\tb', $$it's$$ FROM customers

SELECT mode() WITHIN GROUP (ORDER BY status), stddev(total), bool_or(total > 20) FROM orders

SELECT make_interval(days => quantity), (placed, placed) OVERLAPS (DATE '2024-03-01', DATE '2024-03-05') FROM orders

SELECT public.orders.id, orders.total FROM public.orders ORDER BY status COLLATE "C", id LIMIT ALL

SELECT id FROM orders TABLESAMPLE SYSTEM (100)

SELECT r.a FROM json_to_recordset('[{"a": 1}]') AS r(a int)

SELECT sum(total) OVER (ORDER BY placed RANGE BETWEEN INTERVAL '7 days' PRECEDING AND CURRENT ROW) FROM orders

SELECT g.g, (details->'tags'->>0) FROM generate_series(1, 2) g, products

SELECT name FROM customers WHERE name LIKE ANY (ARRAY['A%', 'Z%']) AND current_timestamp(0) > joined

SELECT date(placed), to_char(total, 'FM999.00'), pg_catalog.lower(status), concat_ws('-', id, status) FROM orders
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

SELECT datetime(placed, 'start of month', '+1 month'), unixepoch(placed), time(placed) FROM orders

SELECT json_group_array(json_object('id', id, 'name', name)) FROM products

SELECT CAST(strftime('%w', placed) AS INTEGER) AS weekday, CAST(total AS REAL) / 3 FROM orders

SELECT name 'Name', email AS 'E-mail' FROM customers WHERE country IS 'FR' OR country IS NOT 'IE'

SELECT * FROM orders WHERE status = "paid"

SELECT fullkey, atom FROM products, json_tree(products.details) WHERE json_tree.type = 'text'

WITH RECURSIVE days(d) AS (VALUES ('2024-03-01') UNION ALL SELECT date(d, '+1 day') FROM days WHERE d < '2024-03-03')
SELECT d, (SELECT count(*) FROM orders WHERE date(placed) = d) FROM days

SELECT hex(name), quote(name), char(65, 66), x'41', id & 1, id << 2 FROM customers

SELECT group_concat(name) OVER (ORDER BY id GROUPS 1 PRECEDING EXCLUDE CURRENT ROW) FROM customers

SELECT name FROM customers WHERE email ISNULL OR name NOT GLOB '[A-Z]*' ORDER BY email NULLS FIRST

SELECT o.id FROM orders o CROSS JOIN products p ON p.id = o.product_id LIMIT -1 OFFSET (1)

SELECT trim(name, 'A'), replace(email, '\', '/'), like('a%', name), format('%05d', id) FROM customers

SELECT CAST(price AS DECIMAL(10, 2)), CAST(name AS VARCHAR(3)), details -> 'tags' ->> 0 FROM products
""")

HONEST = {"postgres": _PORTABLE + _POSTGRES, "sqlite": _PORTABLE + _SQLITE}
