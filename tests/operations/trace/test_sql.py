"""One step of a trace through SQL finds exactly the rows that were used, or says why it cannot."""

import random
from collections import Counter, defaultdict
from dataclasses import dataclass

import pytest

from dkops_assets.gold.frames import evaluate_flow
from dkops_assets.graph.sql.parser import parse_query
from dkops_assets.operations.trace.sql.flow_step import trace_flow_rows
from dkops_assets.operations.trace.sql.refusals import UntraceableError, refuse_untraceable_sql
from dkops_assets.tables.staging import Staging

# The rows (id, k, v) of the two inputs. No id is in both.
A = [(1, 1, 10), (2, 1, 20), (3, 2, 30), (4, None, 40), (5, None, 50), (6, 3, 30)]
B = [(11, 1, 1), (12, 1, 2), (13, 2, 3), (14, None, 4), (15, 9, 5)]


class Flow:
    """A Gold flow over the inputs `a` and `b`, whose rows are given and not stored."""

    def __init__(self, shop, sql, a=A, b=B, spec="k LONG; v LONG", **keys):
        for name in "ab":
            shop.bronze(name, "id LONG; k LONG; v LONG")
        sql = sql.replace("$a", "bronze_a").replace("$b", "bronze_b")
        shop.gold("result", ["bronze_a", "bronze_b"], spec, sql, **keys)
        self.engine = shop.engine()
        self.spark = self.engine.spark
        self.staging = Staging(self.engine, str(shop.root / "staged"))
        entities = self.engine.project.graph.entities.values()
        self.entity = next(entity for entity in entities if entity.name == "gold_result")
        self.frames = {
            source.key: self.make_frame(rows, "id LONG, k LONG, v LONG")
            for source, rows in zip(self.entity.inputs, (a, b), strict=True)
        }

    def make_frame(self, rows, schema="k LONG, v LONG"):
        return self.spark.createDataFrame(rows, schema).coalesce(1)

    def run(self, frames, where="true"):
        with evaluate_flow(self.spark, self.entity, frames) as result:
            return [tuple(row) for row in result.where(where).select("k", "v").collect()]

    def trace(self, chosen):
        return trace_flow_rows(self.engine, self.entity, self.frames, chosen, self.staging)


def list_ids(trace):
    return sorted(row.id for frame in trace.rows.values() for row in frame.collect())


# Each query, the condition that chooses rows of its result, and the ids that they were made from.
CASES = {
    "nested": (
        """WITH t(key, n) AS (SELECT k, sum(v) FROM $a WHERE v > 10 GROUP BY 1) -- a comment
        SELECT DISTINCT t.key AS k, n * 2 v FROM t LEFT JOIN (SELECT * FROM $b) x ON key = x.k;""",
        "k = 1 OR k IS NULL",
        [2, 4, 5, 11, 12],
    ),
    "filter": ("SELECT * FROM $a WHERE k IS DISTINCT FROM 2", "v = 30", [6]),
    "using": ("SELECT k, x.v FROM $a x FULL JOIN $b USING (k)", "k IN (3, 9)", [6, 15]),
    "natural": ("SELECT * FROM $a NATURAL JOIN (SELECT k, id AS n FROM $b)", "v = 30", [3, 13]),
    "self": ("SELECT x.k, y.v FROM $a x, $a y WHERE x.id + 1 = y.id", "v = 20", [1, 2]),
    "semi": ("SELECT * FROM $a x LEFT SEMI JOIN $b y ON x.k = y.k", "v = 10", [1, 11, 12]),
    "anti": ("SELECT x.* FROM $a x ANTI JOIN $b y ON x.k = y.k", "v = 30", [6]),
    "brackets": (
        "SELECT x.k, z.v FROM $a x JOIN ($b y JOIN $b z ON y.id = z.id - 1) ON x.k = y.k",
        "k = 2",
        [3, 13, 14],
    ),
    "row of nulls": (
        "SELECT x.k, x.v FROM $a x LEFT JOIN (SELECT DISTINCT k FROM $b) y ON x.k = y.k",
        "v = 40",
        [4],
    ),
    "alias": ("SELECT v DIV 20 AS n, n AS k, count(*) v FROM $a GROUP BY n", "k = 1", [2, 3, 6]),
    "column before alias": ("SELECT k % 2 AS k, sum(v) v FROM $a GROUP BY k", "k = 0", [3]),
    "all": (
        "SELECT k, try_sum(v) AS v, now() AS built FROM $a GROUP BY ALL HAVING count(*) > 1",
        "k IS NULL",
        [4, 5],
    ),
    "global": ("SELECT max(k) k, count(*) v FROM $a WHERE v < 30", "true", [1, 2]),
    "global of nothing": ("SELECT max(k) k, count(*) v FROM $a WHERE v < 0", "true", []),
    "union": (
        "SELECT k, NULL AS v FROM $a UNION SELECT k, NULL FROM $b UNION ALL (SELECT k, v FROM $b)",
        "k = 2 AND v IS NULL",
        [3, 13],
    ),
    "except": ("SELECT k, 0 v FROM $a EXCEPT SELECT k, 0 FROM $b", "true", [6]),
    "intersect": ("SELECT k, 0 v FROM $a INTERSECT SELECT k, 0 FROM $b", "k = 2", [3, 13]),
    "union with limit": (
        "SELECT k, v FROM $a UNION ALL SELECT k, v FROM $b ORDER BY v LIMIT 1",
        "true",
        [11],
    ),
    "limit": (
        "SELECT 0 k, sum(v) v FROM (SELECT * FROM $a ORDER BY 3 DESC LIMIT 2)",
        "true",
        [4, 5],
    ),
    "cte twice": (
        "WITH t AS (SELECT k, sum(v) v FROM $a GROUP BY k) "
        "SELECT x.k, y.v FROM t x JOIN t y ON x.k + 1 = y.k",
        "k = 1",
        [1, 2, 3],
    ),
    "window": (
        "SELECT k, sum(v) OVER w AS v FROM $a WINDOW w AS (PARTITION BY k ORDER BY id)",
        "v = 90",
        [4, 5],
    ),
    "qualify": (
        "SELECT k, v FROM $a QUALIFY row_number() OVER (PARTITION BY k ORDER BY v DESC) = 1",
        "k = 1",
        [1, 2],
    ),
    "window of groups": (
        "SELECT k, sum(sum(v)) OVER (PARTITION BY k % 2) v FROM $a GROUP BY k",
        "k = 3",
        [1, 2, 6],
    ),
    "explode": (
        "SELECT n AS k, count(*) v FROM $a LATERAL VIEW explode(array(k, id)) t AS n GROUP BY n",
        "k = 3",
        [3, 6],
    ),
    "stars": (
        "SELECT * EXCEPT (id, v), size(array(*)) AS v FROM $a",
        "k = 2 AND v = 3",
        [3],
    ),
    "awkward text": (
        """select /*+ COALESCE(1) */ all `x y`.k, 2L * y.offset v /* from ( */
        from $a as `x y` cross join (select k, v as offset, r'union \\' as `from` from $b) y
        where y.from <> ') limit' and y.k = `x y`.k and offset > 2 order by offset limit 5""",
        "true",
        [3, 13],
    ),
    "hint": (
        "SELECT /*+ BROADCAST(y), MERGE($a) */ k, y.v FROM $a JOIN $b y USING (k)",
        "k = 2",
        [3, 13],
    ),
    "above a tie": ("SELECT k, v FROM $a ORDER BY v DESC LIMIT 3", "v = 50", [5]),
    "tie within the limit": ("SELECT k, v FROM $a ORDER BY v DESC LIMIT 4", "k = 2", [3]),
    "top groups": (
        "SELECT k, sum(v) v FROM $a GROUP BY ALL ORDER BY v DESC LIMIT 2",
        "k IS NULL",
        [4, 5],
    ),
    "values": (
        "SELECT k, n v FROM $a JOIN (VALUES (2, 7), (3, 8)) AS t(key, n) ON k = key",
        "v = 7",
        [3],
    ),
    "distinct with limit": (
        "SELECT DISTINCT x.v AS k, 0 AS v FROM $a x ORDER BY k DESC LIMIT 3",
        "k = 30",
        [3, 6],
    ),
    "two semi-joins": (
        "SELECT x.k, sum(z.v) v FROM $a x SEMI JOIN $b y USING (k) "
        "LEFT JOIN $b z ON z.id = x.id + 12 SEMI JOIN $a w ON w.v = x.v GROUP BY x.k",
        "k = 2",
        [3, 6, 13, 15],
    ),
    "in": (
        "SELECT k, v FROM $a WHERE v BETWEEN 1 AND 99 AND k IN (SELECT k FROM $b WHERE v > 1)",
        "v = 10",
        [1, 12],
    ),
    "not in": ("SELECT * FROM $a WHERE k NOT IN (SELECT k FROM $b WHERE k > 0)", "true", [6]),
    "exists": (
        "SELECT * FROM $a x WHERE EXISTS (SELECT * FROM $b y WHERE y.k = x.k) "
        "AND NOT EXISTS (SELECT 1 FROM $b y WHERE y.v = x.v)",
        "v = 30",
        [3, 13],
    ),
    "scalar": ("SELECT k, v - (SELECT max(v) FROM $b WHERE k = 1) v FROM $a", "k = 2", [3, 11, 12]),
    "correlated scalar": (
        "SELECT id AS k, (SELECT sum(v) FROM $b y WHERE y.k = x.k) v FROM $a x",
        "k = 2",
        [2, 11, 12],
    ),
}


def mark_long(names, quick):
    """Return test parameters, of which all but the `quick` ones are marked `long`."""
    return [pytest.param(name, marks=() if name in quick else pytest.mark.long) for name in names]


@pytest.mark.long
@pytest.mark.spark
@pytest.mark.parametrize("name", CASES)
def test_rows_lead_to_exactly_those_that_they_were_made_from(shop, name):
    sql, where, expected = CASES[name]
    flow = Flow(shop, sql)
    chosen = flow.run(flow.frames, where)
    assert chosen
    trace = flow.trace(flow.make_frame(chosen))
    assert (trace.stops, list_ids(trace)) == ([], expected)


@pytest.mark.parametrize(
    ("sql", "reason"),
    [
        ("SELECT k, sum(v) FROM a GROUP BY ROLLUP (k)", "ROLLUP"),
        ("SELECT k, sum(v) FROM a GROUP BY k WITH CUBE", "CUBE"),
        ("SELECT k FROM a GROUP BY GROUPING SETS ((k), ())", "GROUPING SETS"),
        ("SELECT * FROM a PIVOT (sum(v) FOR k IN (1, 2))", "PIVOT"),
        ("SELECT * FROM a TABLESAMPLE (10 PERCENT)", "TABLESAMPLE"),
        ("SELECT count(*) FROM (SELECT * FROM a LIMIT 5)", "LIMIT without ORDER BY"),
        ("SELECT * FROM a WHERE rand() < 0.5", "rand"),
        ("SELECT * FROM a WHERE day = current_date", "current_date"),
        ("SELECT * FROM a WHERE day = DATE 'today'", "today"),
        ("SELECT * FROM a WHERE v < unix_timestamp()", "timestamp"),
        ("SELECT floor(rand() * 2) AS half, count(*) FROM a GROUP BY 1", "rand"),
        ("WITH RECURSIVE t AS (SELECT k FROM a UNION ALL SELECT k FROM t) FROM t", "recursive"),
    ],
)
def test_what_cannot_be_exact_is_named(sql, reason):
    with pytest.raises(UntraceableError, match=reason):
        refuse_untraceable_sql(parse_query(sql))


@pytest.mark.long
@pytest.mark.parametrize(
    ("sql", "reason"),
    [
        ("SELECT * FROM $a WHERE k IN (SELECT k FROM $b) OR v = 10", "uses IN"),
        ("SELECT x.* FROM $a x, LATERAL (SELECT 1 FROM $b y WHERE y.k = x.k)", "LATERAL"),
        ("SELECT x.* FROM $a x JOIN $b y ON y.v = (SELECT min(v) FROM $b)", "condition of a join"),
        ("SELECT 1 k, 10 v FROM $a", "no key tells them apart"),
        ("SELECT * FROM $a WHERE id > 1", "no longer gives 1 of the rows"),
    ],
)
def test_a_stop_gives_its_reason_and_no_rows(shop, sql, reason):
    flow = Flow(shop, sql)
    trace = flow.trace(flow.make_frame([(1, 10)]))
    [stop] = trace.stops
    assert reason in stop
    assert list_ids(trace) == []


@pytest.mark.long
@pytest.mark.parametrize(
    "sql",
    [
        "SELECT 0 k, v FROM $a ORDER BY v DESC LIMIT 3",
        "SELECT 0 k, v FROM $a ORDER BY ALL DESC LIMIT 1 OFFSET 3",
        "SELECT 0 k, v FROM $a UNION ALL SELECT 0, v FROM $b ORDER BY v DESC LIMIT 3",
        "SELECT 0 k, v FROM (SELECT DISTINCT k, v FROM $a ORDER BY v DESC LIMIT 3)",
    ],
)
def test_a_row_that_ties_at_the_limit_is_followed_and_reported(shop, sql):
    flow = Flow(shop, sql)
    trace = flow.trace(flow.make_frame([(0, 30)]))
    [stop] = trace.stops
    assert "Rows tie" in stop
    assert list_ids(trace) in ([3], [6])


def test_a_name_in_a_hint_is_no_read_but_a_query_there_is():
    hints = "BROADCAST(x, sales.a), REPARTITION(3, (SELECT 1 FROM b))"
    query = parse_query(f"SELECT /*+ {hints} */ * FROM sales.a JOIN c x")
    assert sorted(map(str, query.reads)) == ["b", "c", "sales.a"]


@pytest.mark.long
def test_stored_rows_are_found_despite_casts_rounding_and_order(shop):
    sql = """SELECT k, sum(v / 3) AS v, collect_list(id) AS ids, map('k', k) AS m, 0 AS dropped
        FROM $a GROUP BY k"""
    schema = "k INT, v DOUBLE, ids ARRAY<LONG>, m MAP<STRING,LONG>"
    flow = Flow(shop, sql, spec=schema.replace(", ", "; "))
    trace = flow.trace(flow.make_frame([(1, 10 + 1e-12, [2, 1], {"k": 1})], schema))
    assert (trace.stops, list_ids(trace)) == ([], [1, 2])


@pytest.mark.long
def test_a_row_with_other_values_is_followed_by_its_key_and_reported(shop):
    sql = "SELECT k, sum(v) AS v FROM $a WHERE k > 0 GROUP BY k"
    flow = Flow(shop, sql, spec="k LONG!; v LONG", primary_key=["k"])
    trace = flow.trace(flow.make_frame([(1, 999), (2, 30)]))
    assert list_ids(trace) == [1, 2, 3]
    [stop] = trace.stops
    assert "other values for 1 of the rows" in stop


@pytest.mark.long
def test_a_quarantined_row_with_the_same_key_is_no_origin(shop):
    check = {"name": "small", "expr": "v < 15", "on_failure": "quarantine"}
    spec = "k LONG!; v LONG"
    flow = Flow(shop, "SELECT * FROM $a WHERE k = 1", spec=spec, primary_key=["k"], checks=[check])
    assert list_ids(flow.trace(flow.make_frame([(1, 11)]))) == [1]


@pytest.mark.long
def test_a_large_group_is_followed(shop):
    flow = Flow(shop, "SELECT k, count(*) AS v FROM $a GROUP BY k")
    key = flow.entity.inputs[0].key
    flow.frames[key] = flow.spark.range(200_010).selectExpr("id", "id DIV 200000 AS k", "1L AS v")
    trace = flow.trace(flow.make_frame([(0, 200_000)]))
    assert (trace.stops, trace.rows[key].count()) == ([], 200_000)


@dataclass
class Model:
    """A random query, and its rows in plain Python: (k, v, the ids that the row was made from)."""

    sql: str
    rows: list


def make_model(chance, tables, depth):
    """Return a random query. Each of `tables` is taken from the list, and so read only once."""
    if depth == 0:
        name, rows = tables.pop()
        return Model(f"SELECT k, v FROM {name}", [(k, v, {row_id}) for row_id, k, v in rows])
    operation = chance.choice([filter_model, group_model, group_model, distinct_model])
    if len(tables) == 2 and (depth == 1 or chance.random() < 0.5):
        sides = [make_model(chance, [table], chance.randrange(depth)) for table in tables]
        return chance.choice([join_models, join_models, unite_models])(chance, *sides)
    return operation(chance, make_model(chance, tables, depth - 1))


def filter_model(chance, model):
    least = chance.randrange(3)
    rows = [row for row in model.rows if row[1] >= least]
    return Model(f"SELECT * FROM ({model.sql}) WHERE v >= {least}", rows)


def group_model(chance, model):
    groups = defaultdict(list)
    for k, v, ids in model.rows:
        groups[None if k is None else k % 3].append((v, ids))
    rows = []
    for k, members in groups.items():
        values, id_sets = zip(*members, strict=True)
        rows.append((k, sum(values), set().union(*id_sets)))
    key = chance.choice(["1", "ALL", "k % 3"])
    return Model(f"SELECT k % 3 AS k, sum(v) AS v FROM ({model.sql}) GROUP BY {key}", rows)


def distinct_model(chance, model):
    return Model(f"SELECT DISTINCT * FROM ({model.sql})", merge_equal_rows(model.rows))


def merge_equal_rows(rows):
    merged = defaultdict(set)
    for k, v, ids in rows:
        merged[k, v] |= ids
    return [(k, v, ids) for (k, v), ids in merged.items()]


def unite_models(chance, left, right):
    rows = left.rows + right.rows
    if chance.random() < 0.5:
        return Model(f"({left.sql}) UNION ALL ({right.sql})", rows)
    return Model(f"({left.sql}) UNION ({right.sql})", merge_equal_rows(rows))


def join_models(chance, left, right):
    kind = chance.choice(["INNER", "LEFT", "RIGHT", "FULL", "SEMI", "ANTI"])
    rows = []
    for k, v, ids in left.rows:
        partners = [row for row in right.rows if k is not None and row[0] == k]
        if kind == "SEMI" and partners:
            rows.append((k, v, ids.union(*(row[2] for row in partners))))
        elif kind in ("LEFT", "FULL", "ANTI") and not partners:
            rows.append((k, v, ids))
        elif kind != "ANTI":
            rows += [(k, v + other_v, ids | other_ids) for _, other_v, other_ids in partners]
    if kind in ("RIGHT", "FULL"):
        left_keys = {row[0] for row in left.rows} - {None}
        rows += [row for row in right.rows if row[0] not in left_keys]
    value = "l.v" if kind in ("SEMI", "ANTI") else "coalesce(l.v, 0) + coalesce(r.v, 0)"
    joined = f"({left.sql}) l {kind} JOIN ({right.sql}) r USING (k)"
    return Model(f"SELECT k, {value} AS v FROM {joined}", rows)


@pytest.mark.spark
@pytest.mark.parametrize("seed", mark_long(range(40), quick=[0]))
def test_the_traced_rows_are_the_models_and_give_the_chosen_rows_again(shop, seed):
    chance = random.Random(seed)
    model = Model("", [])
    while not model.rows:
        a, b = (
            [(first + n, chance.choice([None, *range(5)]), chance.randrange(4)) for n in range(9)]
            for first in (0, 100)
        )
        model = make_model(chance, [("$a", a), ("$b", b)], chance.randint(2, 3))
    values = {chance.choice(model.rows)[:2] for _ in range(2)}
    chosen = [row[:2] for row in model.rows if row[:2] in values]
    made_from = set().union(*(row[2] for row in model.rows if row[:2] in values))

    flow = Flow(shop, model.sql, a, b)
    trace = flow.trace(flow.make_frame(chosen))

    assert (trace.stops, list_ids(trace)) == ([], sorted(made_from)), model.sql
    assert Counter(flow.run(trace.rows)) >= Counter(chosen), model.sql
