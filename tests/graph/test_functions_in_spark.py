"""Expanded functions and variables give in Spark what Spark's own functions and literals give."""

from datetime import date
from decimal import Decimal

import pytest

from dkops_assets.graph.functions.built_in import SPARK_FUNCTIONS
from dkops_assets.testing import run_flow
from tests.support import jsonl

FUNCTIONS = {
    "plus": "(a INT, b INT DEFAULT 10 COMMENT 'a step') RETURNS INT RETURN a + b -- the sum",
    "twice": "(b INT) RETURNS BIGINT RETURN plus(b, b)",
    "halve": "(n DOUBLE) RETURNS INT COMMENT 'cuts' DETERMINISTIC RETURN n / 2;",
    "whole": "(n DECIMAL) RETURNS STRING RETURN whole.n",
    "either": "(p BOOLEAN, q BOOLEAN) RETURNS BOOLEAN RETURN p OR /* or else */ q",
    "shift": "(xs ARRAY<INT>, n INT) RETURNS ARRAY<INT> RETURN transform(xs, X -> x + N)",
    "shadow": "(xs ARRAY<INT>, x INT) RETURNS INT RETURN aggregate(xs, x, (s, x) -> s + x) * x",
    "town": "(p STRUCT<a: STRING, b: INT>, a INT) RETURNS STRING RETURN concat(p.a, p.b + a)",
    "describe_pair": "(a INT, b STRING) RETURNS STRING RETURN to_json(struct(a, b, a AS c))",
    "as_row": "(a INT, b STRING) RETURNS STRING RETURN to_json((a, b))",
    "wrap_each": "(xs ARRAY<INT>) RETURNS STRING RETURN to_json(transform(xs, x -> struct(x)))",
    "fields": "(ps ARRAY<STRUCT<x: INT>>) RETURNS ARRAY<INT> RETURN transform(ps, x -> x.x)",
    "zipped": "(xs ARRAY<INT>, ys ARRAY<INT>) RETURNS STRING RETURN to_json(arrays_zip(xs, ys))",
    "look_up": "(m MAP<STRING, INT>, key STRING) RETURNS INT RETURN m[key]",
    "later": "(date DATE, day INT) RETURNS STRING RETURN concat(timestampadd(day, day, date), "
    "extract(day FROM date), date + INTERVAL 1 day, date_add(date, day), DATE '2020-01-01')",
    "cut_to": "(unit STRING, at TIMESTAMP) RETURNS STRING RETURN date_trunc(unit, at)",
    "span": "(start INT, end INT) RETURNS INT RETURN CASE WHEN end > start THEN end - start END",
    "age": "(born DATE, at DATE, unused INT) RETURNS INT RETURN year(at) - year(born)",
    "lines": "() RETURNS STRING RETURN 'a\n-- b' || r'\\\n' || 1L",
    "parse_day": "(s STRING) RETURNS DATE RETURN to_date(s, 'yyyy-MM-dd')",
    "total_of": "(doc STRING, total INT) RETURNS INT RETURN parse_json(doc):total::int + total",
    "head_of": "(list ARRAY<INT>) RETURNS INT RETURN CAST(array(list[0]) AS array<int>)[0]",
    "is_past": "(d DATE) RETURNS BOOLEAN RETURN d < current_date",
}
CALLS = [
    "plus(x, 1) * 2",
    "-plus(x)",
    "PLUS(b => a, a => b * 2)",
    "plus(1.9, '2')",
    "`plus`(plus(a, -- one\n b), twice(a))",
    "plus((SELECT max(id) FROM range(3)), NULL)",
    "plus(sum(a) OVER (), 1)",
    "halve(x)",
    "whole(2.5)",
    "NOT either(a > b, b > a) AND false",
    "shadow(array(1, 2), x)",
    "town(named_struct('x', 'Lima', 'y', 1.5), b)",
    "describe_pair(b, x)",
    "as_row(b, x)",
    "wrap_each(array(a))",
    "fields(array(named_struct('x', a)))",
    "zipped(array(a), array(b))",
    "look_up(map('k', '7')::MAP<STRING, STRING>, 'k')",
    "later('2026-01-31', a)",
    "cut_to('month', '2026-01-31 10:00:00')",
    "span(a, b)",
    "age('2000-05-01', DATE '2026-01-01', a)",
    "lines()",
    "parse_day('2026-01-02')",
    "total_of('{\"total\": 4}', a)",
    "head_of(array(a))",
    "is_past('2001-01-01')",
]
ROWS = "VALUES (1, 2, 5, DATE '1990-01-01'), (NULL, 3, -7, NULL) AS t(a, b, x, `current_date`)"


def test_a_call_gives_what_the_same_function_gives_when_spark_registers_it(shop, spark):
    shop.write("dkops.yaml", {})
    for name, rest in FUNCTIONS.items():
        shop.write(f"functions/{name}.sql", f"CREATE TEMPORARY FUNCTION {name}{rest}")
    definitions = shop.project().graph.definitions
    items = [f"{call} AS c{number}" for number, call in enumerate(CALLS)]
    query = f"SELECT plus(a, b), {', '.join(items)} FROM {ROWS} ORDER BY b"
    ours = spark.sql(definitions.expand(query, None))
    our_rows = ours.collect()
    # Spark cannot run these as registered functions. No `x` may be taken for another.
    lambdas = "shift(shift(array(1, 2), x), x), transform(array(1), x -> shift(array(x), x + 1))"
    shifted = spark.sql(definitions.expand(f"SELECT {lambdas} FROM {ROWS} WHERE b = 2", None))
    assert tuple(shifted.first()) == ([11, 12], [[3]])

    try:
        for name, rest in FUNCTIONS.items():
            spark.sql(f"CREATE TEMPORARY FUNCTION {name}{rest}")
        theirs = spark.sql(query)
        assert ours.dtypes == theirs.dtypes
        assert [row.asDict() for row in our_rows] == [row.asDict() for row in theirs.collect()]
    finally:
        for name in FUNCTIONS:
            spark.sql(f"DROP TEMPORARY FUNCTION IF EXISTS {name}")


def test_the_list_of_built_in_functions_is_sparks(spark):
    names = {row[0] for row in spark.sql("SHOW SYSTEM FUNCTIONS").collect()}
    assert {name for name in names if name.isidentifier()} == SPARK_FUNCTIONS


def test_a_variable_reaches_sql_and_python_with_its_type_and_its_text(shop, spark):
    text = 'O\'Hare \\n "${HOME}" {env} {{x}} :n -- \n\r\té😀\\'
    shop.write(
        "dkops.yaml",
        r"""
        vars:
          text: "O'Hare \\n \"${HOME}\" {env} {{x}} :n -- \n\r\té😀\\"
          country: no
          code: 010
          quoted: "15"
          n: -15
          one: 1
          rate: 1.10
          day: 2026-03-01
          at: 2026-03-01 10:30:00
          flag: true
          nothing:
          hubs: [Lima, "O'Hare"]
        timezone: UTC
        """.replace("\n        ", "\n"),
    )
    definitions = shop.project().graph.definitions
    query = (
        "SELECT :text, :country, :code, :quoted, 1-:n, :rate, :day, string(:at), :flag, :nothing, "
        ":hubs, 'Lima' IN (:hubs), :day + INTERVAL :n DAY, :n::string"
    )
    assert tuple(spark.sql(definitions.expand(query, None)).first()) == (
        *(text, "no", "010", "15", 16, Decimal("1.10"), date(2026, 3, 1), "2026-03-01 10:30:00"),
        *(True, None, ["Lima", "O'Hare"], True, date(2026, 2, 14), "-15"),
    )

    # A number is no column's position.
    query = "SELECT -id FROM range(2) GROUP BY id, :n ORDER BY :one, id"
    assert [row[0] for row in spark.sql(definitions.expand(query, None)).collect()] == [0, -1]

    code = "def build(spark, vars):\n    return spark.createDataFrame([[repr(vars['day'])]], ['v'])"
    shop.gold("python", [], "v STRING", python=code)
    assert run_flow(shop.root, "gold_python", {}, spark=spark) == [{"v": repr(date(2026, 3, 1))}]


@pytest.mark.long
@pytest.mark.spark
def test_every_place_that_takes_sql_runs_functions_and_variables(shop):
    def define(minutes):
        rule = f"CREATE FUNCTION is_late(delay LONG) RETURNS BOOLEAN RETURN delay > {minutes}"
        shop.write("functions/is_late.sql", rule)

    define(15)
    shop.write("functions/tens.sql", "CREATE FUNCTION tens(n LONG) RETURNS LONG RETURN n DIV 10")
    shop.write("dkops.yaml", {"vars": {"hub": "O'Hare", "most": 100, "odd": "${x}"}})
    shop.bronze("f", "id LONG; delay LONG; hub STRING", filter="delay < :most")
    check = {"name": "punctual", "expr": "NOT is_late(delay - 50)", "on_failure": "quarantine"}
    shop.silver(
        "f",
        "bronze_f",
        "id LONG; delay LONG; hub STRING; late BOOLEAN",
        select={"late": "is_late(delay)"},
        filter="hub = :hub",
        table={"checks": [check]},
    )
    shop.gold(
        "late",
        [{"entity": "silver_f", "slice": {"band": "tens(id)"}}],
        "band LONG; n LONG",
        "SELECT tens(id) AS band, count_if(is_late(delay)) AS n FROM silver_f GROUP BY tens(id)",
        mode="slices",
        slice_by=["band"],
    )
    delays = {1: 20, 2: 40, 11: 5, 12: 90, 13: 200}
    flights = [{"id": id, "delay": delay, "hub": "O'Hare"} for id, delay in delays.items()]
    shop.land("f/1.json", jsonl(*flights, {"id": 3, "delay": 40, "hub": "Lima"}))
    shop.run()
    assert dict(shop.rows("silver_f", "id late")) == {1: True, 2: True, 11: False}
    assert shop.rows("gold_late", "band n") == [(0, 2), (1, 0)]
    assert "NOT is_late(delay - 50)" in str(shop.quarantine("silver_f"))

    define(30)
    shop.run()
    assert shop.rows("gold_late", "band n") == [(0, 1), (1, 0)]
    answer = shop.cli("sql", "SELECT count_if(is_late(delay)) FROM silver_f WHERE hub = :hub")
    assert "count_if(is_late(delay))" in answer.stdout
    assert "${x}" in shop.cli("sql", "SELECT :odd").stdout
    assert "1.json" in shop.cli("trace", "gold_late", "--where", "band = tens(:most) - 10").stdout
    rows = run_flow(shop.root, "gold_late", {"silver_f": flights}, spark=shop.spark())
    assert sorted((row["band"], row["n"]) for row in rows) == [(0, 1), (1, 2)]

    query = "SELECT is_late(delay) AS late FROM silver_f WHERE hub = :hub"
    shop.cli("new", "gold", "flags", "--sql", query)
    assert (shop.root / "flows/gold/flags/flags.sql").read_text() == f"{query}\n"
    assert shop.project().entity("gold_flags").table.columns[0].type == "BOOLEAN"
