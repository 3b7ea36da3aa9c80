"""Which input columns a column comes from."""

import pytest

from dkops_assets.graph.sql.lineage import find_column_sources, trace_lineage

INPUTS = ["silver_a", "silver_b", "silver_open"]


def flow(shop, sql):
    shop.table(
        "silver", "a", "id LONG; Name STRING; tags ARRAY<STRING>; place STRUCT<city: STRING>"
    )
    shop.table("silver", "b", "id LONG; price DOUBLE")
    shop.gold("out", INPUTS, "x STRING", sql.replace("@", "silver_"))
    project = shop.project()
    assert not project.mistakes
    return project.graph, project.entity("gold_out")


def short(refs):
    return " ".join(
        sorted(f"{key.entity.removeprefix('silver_')}.{column}" for key, column in refs)
    )


@pytest.mark.parametrize(
    ("sql", "sources"),
    [
        ("SELECT name AS X FROM @a", "a.Name"),
        ("SELECT 1 x FROM @a", ""),
        ("SELECT count(*) x FROM @a", ""),
        ("SELECT shop.@a.name x FROM shop.@a", "a.Name"),
        ("SELECT place.city x FROM @a", "a.place"),
        ("SELECT t.place.city x FROM @a t", "a.place"),
        ("SELECT concat(name, price) x FROM @a JOIN @b ON @a.id = @b.id", "a.Name b.price"),
        ("SELECT price x FROM (@a JOIN @b ON @a.id = @b.id)", "b.price"),
        ("SELECT id x FROM @a FULL JOIN @b USING (id)", "a.id b.id"),
        ("SELECT r.id x FROM @a l, @b r", "b.id"),
        ("WITH t(x) AS (SELECT price FROM @b), u AS (SELECT * FROM t) SELECT * FROM u", "b.price"),
        ("WITH @a AS (SELECT price name FROM @b) SELECT name x FROM @a", "b.price"),
        (
            "WITH RECURSIVE t AS (SELECT id x FROM @a UNION ALL SELECT x + 1 FROM t) "
            "SELECT x FROM t",
            "a.id",
        ),
        ("SELECT * EXCEPT (id) FROM (SELECT id, price x FROM @b) t", "b.price"),
        ("SELECT name x FROM @a UNION ALL (SELECT price FROM @b)", "a.Name b.price"),
        ("SELECT name x FROM @a EXCEPT SELECT price FROM @b", "a.Name"),
        (" UNION ALL ".join(["SELECT id x FROM @a"] * 1200), "a.id"),
        ("SELECT price * 2 twice, twice + 1 x FROM @b", "b.price"),
        ("SELECT (SELECT max(price) FROM @b WHERE @b.id = @a.id) x FROM @a", "b.price"),
        ("SELECT sum(price) OVER (PARTITION BY id) x FROM @b", "b.id b.price"),
        ("SELECT x FROM @a LATERAL VIEW explode(tags) t AS x", "a.tags"),
        ("SELECT posexplode(tags) AS (n, x) FROM @a", "a.tags"),
        ("SELECT x FROM @a, LATERAL (SELECT upper(name) x) t", "a.Name"),
        ("SELECT transform(tags, id -> upper(id)) x FROM @a", "a.tags"),
        ("SELECT to_json(struct(*)) x FROM @b", "b.id b.price"),
        ("SELECT x FROM @b PIVOT (sum(price) FOR id IN (1 AS x))", "b.id b.price"),
        ("SELECT x FROM @b UNPIVOT (x FOR kind IN (price))", "b.price"),
        ("SELECT x FROM VALUES (1) AS t(x)", ""),
        ("SELECT anything x FROM @open", "open.anything"),
        ("SELECT * FROM @open", "open.x"),
    ],
    ids=lambda text: text[:60],
)
def test_a_column_is_followed_to_its_sources(shop, sql, sources):
    assert short(find_column_sources(*flow(shop, sql)).get("x", ())) == sources


@pytest.mark.parametrize(
    ("sql", "read"),
    [
        ("SELECT name x FROM (SELECT * FROM @a) WHERE id > 0", "a.Name a.id"),
        ("SELECT count(*) x FROM @a JOIN @b USING (id) GROUP BY price", "a.id b.id b.price"),
        ("SELECT 1 x FROM @a WHERE EXISTS (SELECT 1 FROM @b WHERE price = name)", "a.Name b.price"),
        ("SELECT count(*) x FROM (SELECT DISTINCT * FROM @b)", "b.id b.price"),
        ("SELECT place.* FROM @a", "a.place"),
    ],
)
def test_columns_that_only_steer_are_read(shop, sql, read):
    graph, entity = flow(shop, sql)
    assert short(trace_lineage(graph.entities, entity).reads) == read


def test_a_promotion_passes_columns_by_name_or_by_select(shop):
    shop.bronze("raw", "id LONG; first STRING; last STRING")
    shop.silver("people", "bronze_raw", "id LONG; name STRING", select={"name": "first || last"})
    project = shop.project()
    lineage = find_column_sources(project.graph, project.entity("silver_people"))
    assert {name: [column for _, column in refs] for name, refs in lineage.items()} == {
        "id": ["id"],
        "name": ["first", "last"],
    }
