"""What names in SQL stand for, in the cases where sqlglot alone would say otherwise than Spark."""

import re

import pytest

from dkops_assets.graph.project import inspect_project
from dkops_assets.graph.sql.lineage import trace_lineage

# `@a` stands for silver_a. `open` also holds a column `extra`, which its contract does not declare.
TABLES = {
    "a": "id STRING; name STRING; tags ARRAY<STRING>; place STRUCT<city: STRING, zip: STRING>",
    "b": "id STRING; price STRING",
    "c": "id STRING; name STRING; code STRING",
    "open": "id STRING; kind STRING",
}
# One row for each table, in which a value in angle brackets names its own column.
ROWS = {
    "a": "'1' id, '<a.name>' name, array('<a.tags>') tags, "
    "named_struct('city', '<a.place>', 'zip', '<a.place>') place",
    "b": "'1' id, '<b.price>' price",
    "c": "'1' id, '<c.name>' name, 'k' code",
    "open": "'1' id, 'k' kind, '<open.extra>' extra",
}

# Each query, and the input columns whose values its column x shows.
SHOWN = {
    # Stars
    "SELECT price x FROM (SELECT * FROM (SELECT * FROM @a a JOIN @b b ON a.id = b.id))": "b.price",
    "SELECT name x FROM (SELECT * EXCEPT (c.name) FROM @a JOIN @c c USING (id))": "a.name",
    "SELECT place x FROM (SELECT * EXCEPT (place.city) FROM @a)": "a.place",
    "SELECT to_json(struct(* EXCEPT (id))) x FROM @b": "b.price",
    "SELECT * FROM (SELECT * FROM @c JOIN @b USING (id)) t(p, q, r, x)": "b.price",
    # STRUCTs
    "SELECT city x FROM (SELECT * FROM (SELECT id, a.place.* FROM @a a))": "a.place",
    "SELECT * FROM (SELECT place.*, name FROM @a) t(p, q, x)": "a.name",
    "SELECT name y, code x FROM @c UNION ALL SELECT place.* FROM @a": "a.place c.code",
    "SELECT place.city x FROM @a place": "a.place",
    "WITH place AS (SELECT code city FROM @c) SELECT place.city x FROM @a": "a.place",
    "SELECT s.x FROM (SELECT struct(x) s FROM (SELECT name x FROM @a))": "a.name",
    # Joins
    "SELECT name x FROM @a SEMI JOIN @c USING (id)": "a.name",
    "SELECT c.name x FROM @a a LEFT JOIN (@b b JOIN @c c ON c.id = b.id) ON a.id = b.id": "c.name",
    "SELECT price x FROM @a JOIN (@b JOIN @c USING (id)) USING (id)": "b.price",
    "SELECT c.name x FROM @a a JOIN (@b b JOIN @c c USING (id)) ON a.id = b.id": "c.name",
    "SELECT t.name x FROM @b t, @c t": "c.name",
    # Aliases and enclosing queries
    "SELECT id name, name x FROM @a": "a.name",
    "SELECT place s, s.city x FROM @a": "a.place",
    "SELECT (SELECT max(x) FROM (SELECT price name, name x FROM @b)) x FROM @a": "b.price",
    "SELECT (SELECT name) x FROM @a": "a.name",
    "SELECT t.x FROM @a a JOIN LATERAL (SELECT price FROM @b b WHERE b.id = a.id) t(x)": "b.price",
    "SELECT `upper(name)` x FROM (SELECT upper(name) FROM @c)": "c.name",
    "WITH t AS (SELECT name x FROM @c) (SELECT * FROM t) LIMIT 1": "c.name",
    # Generators and pivots
    "SELECT x FROM @a JOIN @b USING (id) LATERAL VIEW explode(array(price)) t AS x": "b.price",
    "SELECT value x FROM (SELECT explode(map('k', name)) FROM @a)": "a.name",
    "SELECT * FROM (SELECT explode(map('k', name)), id FROM @a) t(k, x, y)": "a.name",
    "SELECT c0 x FROM @a LATERAL VIEW json_tuple(to_json(place), 'city') t": "a.place",
    "SELECT col0 x FROM (SELECT stack(1, name) FROM @a)": "a.name",
    "SELECT k x FROM @c JOIN @b USING (id) PIVOT (max(name) FOR code IN ('k'))": "c.name",
    "SELECT k x FROM (SELECT * FROM @c PIVOT (max(name) FOR code IN ('', 'k')))": "c.name",
    # Aggregates with an ordering
    "SELECT mode() WITHIN GROUP (ORDER BY name) x FROM @c": "c.name",
    "SELECT listagg(name) WITHIN GROUP (ORDER BY code) x FROM @c": "c.name",
    # Columns that no contract declares
    "SELECT upper(extra) x FROM (SELECT * FROM (SELECT * FROM @open))": "open.extra",
    "SELECT extra x FROM (SELECT * FROM @open UNION ALL SELECT * FROM @open)": "open.extra",
    "SELECT extra x FROM @open JOIN (SELECT price extra FROM @b) USING (extra)": (
        "b.price open.extra"
    ),
    "SELECT x FROM @open UNPIVOT (x FOR k IN (extra))": "open.extra",
}


def trace_query(shop, sql):
    for name, spec in TABLES.items():
        shop.table("silver", name, spec, properties={"merge_schema": name == "open"})
    inputs = [f"silver_{name}" for name in TABLES]
    shop.gold("out", inputs, "x STRING", sql.replace("@", "silver_"))
    project = inspect_project(shop.root)
    return trace_lineage(project.graph.known, project.entity("gold_out"))


def format_column(key, column):
    return f"{key.entity.removeprefix('silver_')}.{column}"


def format_columns(references):
    return " ".join(sorted(format_column(*reference) for reference in references))


@pytest.mark.parametrize(("sql", "shown"), SHOWN.items())
def test_a_column_shows_the_values_of_its_sources(shop, sql, shown):
    assert format_columns(trace_query(shop, sql).columns["x"].shown) == shown


def test_spark_shows_no_other_values_than_those(spark):
    tables = ", ".join(f"silver_{name} AS (SELECT {row})" for name, row in ROWS.items())
    for sql, shown in SHOWN.items():
        rows = spark.sql(f"WITH {tables} SELECT x FROM ({sql.replace('@', 'silver_')})").collect()
        assert set(re.findall(r"<([a-z.]+)>", str(rows).lower())) <= set(shown.split()), sql


@pytest.mark.parametrize(
    ("sql", "ways"),
    [
        ("SELECT id x FROM @a JOIN @b USING (id) LEFT JOIN @c USING (id)", ["a.id b.id"]),
        ("SELECT id x FROM @a LEFT JOIN @b USING (id) RIGHT JOIN @c USING (id)", ["c.id"]),
        (
            "SELECT id x FROM @a JOIN (@b FULL JOIN @c USING (id)) USING (id)",
            ["a.id b.id", "a.id c.id"],
        ),
        ("SELECT id x FROM @a NATURAL FULL JOIN @b", ["a.id", "b.id"]),
        ("SELECT coalesce(a.id, b.id) x FROM @a a JOIN @b b ON name = price", ["a.id", "b.id"]),
        ("SELECT name x FROM @open LEFT JOIN @a USING (name)", ["open.name"]),
        ("SELECT id x FROM @a EXCEPT SELECT price FROM @b", ["a.id"]),
        ("SELECT extra x FROM @open, range(3)", ["open.extra"]),
        ("SELECT pos x FROM @a LATERAL VIEW posexplode(tags) t", [""]),
        # The real order of an open table's columns is not known.
        ("SELECT id x, name, code FROM @c UNION ALL SELECT * FROM @open", [""]),
    ],
)
def test_a_column_equals_only_what_it_is_sure_to(shop, sql, ways):
    copies = trace_query(shop, sql).columns["x"].copies
    assert sorted(format_columns((c.key, c.column) for c in way) for way in copies) == ways


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT t.name x FROM @a a, @c, LATERAL (SELECT a.*) t",
        "SELECT name x FROM (SELECT * FROM @c t(name, name, code)) JOIN @a USING (id)",
    ],
)
def test_a_query_that_cannot_be_followed_may_show_all_that_it_names(shop, sql):
    origin = trace_query(shop, sql).columns["x"]
    assert {"a.name", "c.name"} <= set(format_columns(origin.shown).split())
    assert not any(origin.copies)


@pytest.mark.parametrize(
    ("length", "step"),
    [
        (400, "SELECT * FROM {0}"),
        (40, "SELECT * FROM {0} UNION ALL SELECT * FROM {0}"),
        (40, "SELECT l.x || r.x AS x FROM {0} l, {0} r"),
    ],
)
def test_a_long_chain_of_ctes_is_followed(shop, length, step):
    steps = ", ".join(f"t{n + 1} AS ({step.format(f't{n}')})" for n in range(length))
    sql = f"WITH t0 AS (SELECT price x FROM @b), {steps} SELECT x FROM t{length}"
    assert format_columns(trace_query(shop, sql).columns["x"].sources) == "b.price"


def test_a_long_chain_of_aliases_is_followed(shop):
    steps = ", ".join(f"a{n} || a{n} AS a{n + 1}" for n in range(100))
    sql = f"SELECT price a0, {steps}, a100 x FROM @b"
    assert format_columns(trace_query(shop, sql).columns["x"].sources) == "b.price"
