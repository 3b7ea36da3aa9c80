"""`check` accepts a sliced query only if no part of it looks across slices."""

import pytest

from dkops_assets.graph.project import inspect_project

# o and p are sliced by their column d; dim is not.
WITHIN = (
    "SELECT d AS day, count(*) AS n FROM o GROUP BY d",
    "SELECT d AS day, count(*) AS n FROM o GROUP BY 1",
    "SELECT d AS day, count(*) AS n FROM o GROUP BY day",
    "SELECT d AS day, count(*) AS n FROM o GROUP BY ALL ORDER BY n",
    "SELECT CAST(d AS DATE) AS day, count(*) AS n FROM o GROUP BY to_date(d)",
    "SELECT d AS day, count(*) AS n FROM o GROUP BY d, ROLLUP(id)",
    "SELECT d AS day, count(*) AS n FROM o GROUP BY GROUPING SETS ((d, id), (d))",
    "WITH a(x, y) AS (SELECT d, id FROM o), b AS (SELECT * FROM a) SELECT x "
    "AS day, sum(y) AS n FROM b GROUP BY x",
    "SELECT d AS day, rank() OVER (PARTITION BY d, id ORDER BY id) AS n FROM o",
    "SELECT d AS day, sum(id) OVER w AS n FROM o WINDOW w AS (PARTITION BY d)",
    "SELECT d AS day, count(*) AS n FROM o GROUP BY (d, id)",
    "SELECT o.d AS day, q.id AS n FROM o LEFT JOIN p ON o.d = p.d LEFT JOIN p q ON q.d = p.d",
    "SELECT coalesce(o.d, p.d, q.d) day, 1 n FROM o FULL JOIN p USING (d) FULL JOIN p q USING (d)",
    "SELECT d AS day, id AS n FROM o WHERE id > 0 AND (d, id) IN (SELECT d, id FROM p)",
    "SELECT DISTINCT d AS day, id AS n FROM o",
    "SELECT o.d AS day, count(DISTINCT dim.id) AS n FROM o LEFT JOIN dim ON "
    "o.id = dim.id GROUP BY o.d",
    "SELECT dim.d AS day, count(*) AS n FROM dim JOIN o ON o.d = dim.d GROUP BY dim.d",
    "SELECT p.d AS day, o.id AS n FROM o JOIN p ON o.id = p.id AND p.d <=> o.d",
    "SELECT o.d AS day, p.id AS n FROM o, p WHERE o.d = p.d",
    "SELECT d AS day, count(*) AS n FROM o FULL JOIN p USING (d) GROUP BY d",
    "SELECT coalesce(o.d, p.d) AS day, 1L AS n FROM o FULL JOIN p ON o.d = p.d",
    "SELECT d AS day, count(*) AS n FROM (SELECT d FROM o UNION ALL SELECT d FROM p) GROUP BY d",
    "SELECT d AS day, id AS n FROM o EXCEPT SELECT d, id FROM dim",
    "SELECT d AS day, id AS n FROM o WHERE id IN (SELECT id FROM dim ORDER BY id LIMIT 3)",
    "SELECT d AS day, id AS n FROM o WHERE id = (SELECT max(id) FROM p WHERE p.d = o.d)",
    "SELECT d AS day, id AS n FROM o WHERE NOT EXISTS (SELECT 1 FROM p WHERE "
    "p.d = o.d AND p.id = o.id)",
    "SELECT d AS day, sum(e) AS n FROM o LATERAL VIEW explode(array(id, 1)) AS e GROUP BY d",
    "SELECT d day, id n FROM o JOIN p USING (d, id) QUALIFY rank() OVER (PARTITION BY d) = 1",
    "SELECT d day, 1 n FROM (SELECT * FROM (SELECT * FROM o JOIN dim USING (d)))",
    "SELECT o.d day, 1 n FROM o JOIN dim USING (undeclared)",
    "SELECT d day, 1 n FROM (SELECT *, count(*) FROM o GROUP BY ALL)",
    "SELECT d day, n FROM o, LATERAL (SELECT count(*) n FROM p WHERE p.d = o.d)",
    "SELECT d day, a n FROM o PIVOT (count(*) FOR id IN (1 a))",
    "SELECT d day, id n FROM o x WHERE id > (SELECT avg(id) FROM o WHERE d = x.d)",
)
ACROSS = (
    "SELECT d day, id n FROM o WHERE id > (SELECT avg(id) FROM p WHERE d = d)",
    "SELECT d day, n FROM o, LATERAL (SELECT count(*) n FROM p WHERE p.id = o.id)",
    "SELECT d day, n FROM o LATERAL VIEW explode((SELECT collect_list(id) FROM p)) t AS n",
    "SELECT NULL day, a n FROM o JOIN dim USING (id, d) PIVOT (count(*) FOR d IN (NULL a))",
    "SELECT d day, id n FROM o ANTI JOIN p USING (id)",
    "(SELECT d day, id n FROM o) LIMIT 1",
    "SELECT max(d) AS day, count(*) AS n FROM o",
    "SELECT max(d) AS day, count(*) AS n FROM o GROUP BY id",
    "SELECT trunc(d, 'MM') AS day, count(*) AS n FROM o GROUP BY 1",
    "SELECT d AS day, count(*) AS n FROM o GROUP BY ROLLUP(d)",
    "SELECT d AS day, count(*) AS n FROM o GROUP BY d WITH CUBE",
    "SELECT d AS day, count(*) AS n FROM o GROUP BY GROUPING SETS ((d), (id))",
    "SELECT d AS day, sum(id) OVER (PARTITION BY id) AS n FROM o",
    "SELECT d AS day, id AS n FROM o QUALIFY row_number() OVER (PARTITION BY id ORDER BY d) = 1",
    "SELECT d AS day, sum(count(*)) OVER () AS n FROM o GROUP BY d",
    "SELECT d AS day, id AS n FROM (SELECT * FROM o LIMIT 10)",
    "SELECT d AS day, id AS n FROM o TABLESAMPLE (10 PERCENT)",
    "SELECT o.d AS day, o.id AS n FROM o JOIN (SELECT DISTINCT id FROM p) q ON o.id = q.id",
    "SELECT o.d AS day, p.id AS n FROM o JOIN p ON o.id = p.id",
    "SELECT a.d AS day, b.id AS n FROM o a JOIN o b ON a.d = date_add(b.d, 1)",
    "SELECT o.d AS day, p.id AS n FROM o JOIN p ON o.d = p.d OR o.id = p.id",
    "SELECT dim.d AS day, count(o.id) AS n FROM dim LEFT JOIN o ON o.d = dim.d GROUP BY dim.d",
    "SELECT p.d AS day, count(*) AS n FROM o LEFT JOIN p ON o.d = p.d GROUP BY p.d",
    "SELECT d AS day, id AS n FROM o UNION ALL SELECT d, id FROM dim",
    "SELECT d AS day, id - (SELECT min(id) FROM o) AS n FROM o",
    "SELECT d AS day, id AS n FROM o WHERE id IN (SELECT id FROM p)",
    "SELECT d AS day, id AS n FROM o WHERE EXISTS (SELECT 1 FROM p WHERE p.id = o.id)",
    "SELECT o.d AS day, o.id AS n FROM o JOIN dim ON dim.id = (SELECT max(id) FROM p)",
    "SELECT d AS day, id AS n FROM dim WHERE id IN (SELECT id FROM o)",
    "SELECT d AS day, id AS n FROM o WHERE NOT (d IN (SELECT d FROM p))",
    "SELECT d AS day, id AS n FROM explode((SELECT collect_list(id) FROM o)) "
    "x JOIN o ON o.id = x.col",
    "SELECT o.d AS day, o.id AS n FROM o JOIN dim ON (SELECT count(*) > 5 FROM p)",
    "WITH a AS (SELECT sum(id) t FROM silver_p), silver_p AS (SELECT * FROM "
    "dim) SELECT d AS day, t AS n FROM o, a",
    "WITH t AS (SELECT sum(id) AS s FROM o) SELECT d AS day, s AS n FROM o CROSS JOIN t",
)


def mistakes(shop, sql, slice="d", **keys):
    for name in ("o", "p", "dim"):
        shop.table("silver", name, "id LONG; d DATE")
    inputs = [
        *({"entity": f"silver_{name}", "slice": {"day": slice}} for name in "op"),
        "silver_dim",
    ]
    tables = (
        "o AS (SELECT * FROM silver_o), p AS (SELECT * FROM silver_p), dim AS "
        "(SELECT * FROM silver_dim)"
    )
    sql = f"WITH {tables}" + (f", {sql[5:]}" if sql.startswith("WITH") else f" {sql}")
    shop.gold(
        "g", inputs, "day DATE; n LONG", sql, **{"mode": "slices", "slice_by": ["day"]} | keys
    )
    return [(mistake.severity, mistake.message) for mistake in inspect_project(shop.root).mistakes]


@pytest.mark.parametrize("sql", WITHIN)
def test_a_query_that_stays_in_each_slice_is_accepted(shop, sql):
    assert mistakes(shop, sql) == []


@pytest.mark.parametrize("sql", ACROSS)
def test_a_query_that_looks_across_slices_is_refused(shop, sql):
    [(severity, message)] = mistakes(shop, sql)
    assert severity == "error" and "looks across slices" in message


def test_a_finer_grouping_keeps_a_coarser_slice(shop):
    sql = (
        "SELECT trunc(x, 'MM') AS day, max(n) AS n FROM (SELECT d AS x, count(*) "
        "AS n FROM o GROUP BY d) GROUP BY 1"
    )
    assert mistakes(shop, sql, "trunc(d, 'MM')") == []


def test_a_query_that_reads_the_clock_is_refused(shop):
    [(severity, message)] = mistakes(
        shop, "SELECT d AS day, id AS n FROM o WHERE d > current_date() - 30"
    )
    assert severity == "error" and "another value" in message


def test_a_slice_column_that_is_computed_otherwise_is_refused(shop):
    [(severity, message)] = mistakes(shop, "SELECT date_add(d, 1) AS day, id AS n FROM o")
    assert severity == "error" and '"day" is not computed as' in message


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"slice": "least(d, current_date())"}, "never change"),
        ({"slice": "dd"}, '"dd" is not a column of silver_o'),
        ({"slice_by": ["day", "n"]}, "must give all of day, n"),
        ({"mode": "overwrite"}, 'only "mode: slices" takes it'),
        ({"checks": [{"name": "c", "expr": "count(*) OVER () < 9"}]}, "may lie in another slice"),
    ],
)
def test_mistakes_in_the_contract_are_named(shop, keys, said):
    assert any(said in message for _, message in mistakes(shop, WITHIN[0], **keys))
