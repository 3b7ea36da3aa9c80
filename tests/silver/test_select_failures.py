"""A failure in `select` makes its row invalid, or stops the run and names the column."""

from datetime import date

import pytest

from dkops_assets.errors import EngineError
from dkops_assets.silver.events.guarded_expressions import guard_expression
from dkops_assets.silver.events.source_events import EventReader
from dkops_assets.tables.snapshot import open_table
from tests.support import Shop, jsonl

pytestmark = pytest.mark.spark


# Row 1 suits every expression, row 2 is hostile, and row 3 is null.
ROWS = """
SELECT id, s, d, n, big, price, xs, named_struct('end', xs) AS box, n AS `end` FROM VALUES
  (1, '12', '2026-03-05', 2, 5L, 1.5BD, array('1', '2')),
  (2, 'x', '2026-3-5', 0, 9223372036854775807L,
   99999999999999999999999999999999999.5BD, array('x')),
  (3, NULL, NULL, NULL, NULL, NULL, NULL) AS t(id, s, d, n, big, price, xs) DISTRIBUTE BY id
"""
INVALID = [
    "cast(s AS INT)",
    "s::int + 1",
    "int(s)",
    "s + 1",
    "s = 12",
    "coalesce(s, 1)",
    "to_date(d, 'yyyy-MM-dd')",
    "to_date(d, 'yyyy-MM-dd')::string",
    "to_timestamp(d, 'yyyy-MM-dd')",
    "to_date(if(id = 2, s, d))",
    "to_timestamp(if(id = 2, s, d))",
    "unix_timestamp(d, 'yyyy-MM-dd')",
    "to_number(s, '99')",
    "make_date(2026, n, 1)",
    "parse_json(s)::string",
    "big + 1",
    "big * 2",
    "-big - 2",
    "abs(-big - 1)",
    "cast(big AS INT)",
    "price * 1000000",
    "price::decimal(4, 1)",
    "10 / n",
    "10 DIV n",
    "10 % n",
    "pmod(10, n)",
    "price / n",
    "INTERVAL 1 DAY / n",
    "coalesce(cast(s AS INT), -1)",
    "concat('a', 10 / n) -- why",
    "10 / n + 10 / n",
    "nullif(10 / n, 5)",
    "10 / n BETWEEN 1 AND 9",
    "(10 / n) IS NULL",
    "try_add(cast(s AS INT), 1)",
    "transform(xs, x -> cast(x AS INT))",
    "CASE WHEN cast(s AS INT) > 0 OR s IS NULL THEN 1 ELSE raise_error('no') END",
    "cast(xs[0] AS INT)",
    "box.end[cast(s AS INT) - 12]",
    "element_at(xs, 3 % n)",
    "split(s, ',')[0]::int",
    "CASE WHEN n > 0 THEN xs ELSE array(s) END[0]::int",
    "cast(regexp_extract(s, '(.*)', 1) AS INT)",
    "s NOT RLIKE cast(1 / n AS STRING) AND s LIKE ('1%')",
    "transform(xs, x -> map('k', x)['k']::int)",
    """from_json(concat('{"a": ', s, '}'), 'a INT', map('mode', 'FAILFAST'))""",
]
VALID = [
    "CASE WHEN n = 0 THEN 0 ELSE 10 / n END",
    "CASE n WHEN 0 THEN 0 ELSE 10 DIV n END",
    "if(n = 0, 0, 10 % n)",
    "10 / nullif(n, 0)",
    "coalesce(n, cast(s AS INT))",
    "nvl2(n, 1, 1 / n)",
    "n = 0 OR 10 / n > 1",
    "try_cast(s AS INT)",
    "try_divide(10, n)",
    "try_to_timestamp(d, 'yyyy-MM-dd')",
    "try_element_at(xs, 2)",
    "to_date(d)",
    "upper(s) || 'cast(' || \"xs[\"",
    "price + 1",
    "row_number() OVER (ORDER BY id)",
    "1 + 1",
    "CASE WHEN size(xs) > 1 THEN xs[1] END",
    "s LIKE ANY ('1%', 'y') OR s LIKE '!%' ESCAPE '!' OR rlike(s, 'x')",
    "CASE WHEN s RLIKE '^[0-9]+$' THEN s::int ELSE end END",
    "parse_json('{\"a\": [1]}'):a[0]::int + n",
    "(xs)[0] || array(xs)[0][0]",
    "map(1, n)[1]",
    "date_add(DAY, n, DATE '2026-01-01')",
    "trim(BOTH 'x' FROM xs[0])",
]
STOPPING = [
    "if(n = 0, raise_error('no'), 10 / n)",
    "element_at(xs, 2)::int",
    "xs[1]::int",
    "box.end[1]",
    "split(d, '0')[2]",
    "d RLIKE repeat('(', 2 - n)",
    "regexp_replace(d, if(n = 0, '(', 'a'), '')",
    "map(s, 1, 'x', 2)['x']",
]


@pytest.fixture(params=["CODEGEN_ONLY", "NO_CODEGEN"])
def rows(spark, request):
    """Spark compiles an expression or, in a wide or nested plan, interprets it."""
    settings = {
        "spark.sql.codegen.factoryMode": request.param,
        "spark.sql.codegen.wholeStage": str(request.param == "CODEGEN_ONLY"),
    }
    for key, value in settings.items():
        spark.conf.set(key, value)
    yield spark.sql(ROWS)
    for key in settings:
        spark.conf.unset(key)


def by_id(frame, expressions):
    result = frame.selectExpr("id", *(f"({sql}\n) AS c{n}" for n, sql in enumerate(expressions)))
    return {row[0]: row[1:] for row in result.collect()}, [kind for _, kind in result.dtypes]


def test_only_the_failing_row_is_invalid_and_the_others_keep_their_value_and_type(rows):
    for texts, invalid in ((INVALID, [2]), (VALID, [])):
        values, conditions, _ = zip(
            *(guard_expression(text, rows.columns) for text in texts), strict=True
        )
        failed, _ = by_id(rows, conditions)
        found = {text: [id for id in (1, 2, 3) if failed[id][n]] for n, text in enumerate(texts)}
        assert found == dict.fromkeys(texts, invalid)
        expected, types = by_id(rows.where("id != 2") if invalid else rows, texts)
        assert by_id(rows, values) == (
            expected | dict.fromkeys(invalid, (None,) * len(texts)),
            types,
        )


def test_other_failures_do_not_make_a_row_invalid(rows):
    failed, _ = by_id(
        rows.where("id < 3"), [guard_expression(text, rows.columns).failed for text in STOPPING]
    )
    assert [text for n, text in enumerate(STOPPING) if failed[1][n] or failed[2][n]] == []


@pytest.fixture(scope="module")
def orders(spark, tmp_path_factory):
    shop = Shop(tmp_path_factory.mktemp("orders"), lambda: spark)
    shop.bronze("o", "id LONG; d STRING; total DOUBLE; n LONG; tags ARRAY<STRING>")
    shop.land(
        "o/1.json",
        jsonl(
            {"id": 1, "d": "2026-03-05", "total": 4, "n": 2, "tags": ["a"]},
            {"id": 2, "d": "2026-3-5", "total": 4, "n": 1, "tags": []},
            {"id": 3, "d": "2026-03-05", "total": 4, "n": 0, "tags": ["a", "b"]},
            {"id": 4},
        ),
    )
    shop.run()
    return shop


@pytest.mark.quick
def test_a_promotion_quarantines_those_rows_with_the_values_read(orders):
    select = {"day": "to_date(d, 'yyyy-MM-dd')", "unit": "total / n", "tag": "tags[0]"}
    spec = "id LONG; day DATE; unit DOUBLE; tag STRING"
    orders.silver("o", "bronze_o", spec, select=select, on_invalid="quarantine")
    orders.run("silver_o")
    assert orders.rows("silver_o", "id day unit tag") == [
        (1, date(2026, 3, 5), 2.0, "a"),
        (4, None, None, None),
    ]
    assert sorted(row["_reason"] for row in orders.quarantine("silver_o")) == [
        'day: "2026-3-5" cannot be cast, parsed or computed as "select" says',
        'unit: "{"total":"4.0","n":"0"}" cannot be cast, parsed or computed as "select" says',
    ]


def events_of(shop, spec, **select):
    shop.silver("other", "bronze_o", spec, select=select, on_invalid="quarantine")
    engine = shop.engine()
    entity, source = map(engine.project.entity, ("silver_other", "bronze_o"))
    table = open_table(engine, source.place)
    return EventReader(entity, entity.ingestion, source, table, None), table.frame


@pytest.mark.parametrize(
    ("kind", "sql", "cause"),
    [
        ("STRING", "element_at(tags, 2)", "out of bounds"),
        ("STRING!", "if(n = 2, raise_error('two'), 'a')", "two"),
        ("STRING", "regexp_extract(d, '(', 1)", "Unclosed group"),
        ("DATE", "to_date(d, 'yyyy-MM-dd {')", "reserved character"),
        ("STRING", "default.no_such_function(d)", "no_such_function"),
    ],
)
def test_any_other_failure_names_its_column(orders, kind, sql, cause):
    with pytest.raises(
        EngineError, match=rf"silver_other: the table was not written.\n  select.v: .*{cause}"
    ):
        events, rows = events_of(orders, f"id LONG; unit DOUBLE; v {kind}", unit="total / n", v=sql)
        with events.naming_failures(rows):
            events.read_valid(rows()).collect()


def test_a_failure_that_is_not_of_a_select_is_left_as_it_is(orders):
    events, rows = events_of(
        orders, "id LONG; day DATE; tag STRING", day="to_date(d, 'yyyy-MM-dd')", tag="tags[0]"
    )
    with pytest.raises(EngineError, match=r"^The disk is full$"), events.naming_failures(rows):
        raise EngineError("The disk is full")


def test_an_expression_that_cannot_be_guarded_is_still_computed(orders):
    text = "to_json(struct(id), map('pretty', CAST('false' AS STRING)))"
    events, rows = events_of(orders, "id LONG; unit DOUBLE; v STRING", unit="total / n", v=text)
    assert sorted(row.v for row in events.read_valid(rows()).collect()) == [
        '{"id":1}',
        '{"id":2}',
        '{"id":4}',
    ]


def test_by_default_an_invalid_row_stops_the_promotion(orders):
    orders.silver("strict", "bronze_o", "id LONG; unit DOUBLE", select={"unit": "total / n"})
    error = orders.run("silver_strict", failing=["silver_strict"])["silver_strict"].error
    assert "1 of 4 rows are invalid, in o/1.json." in error
    assert 'unit: {"total":"4.0","n":"0"} cannot be cast, parsed or computed' in error


def test_a_run_names_the_column_that_stops_it(orders):
    select = {"unit": "total / n", "tag": "element_at(tags, 2)"}
    orders.silver(
        "stopped",
        "bronze_o",
        "id LONG; unit DOUBLE; tag STRING",
        select=select,
        on_invalid="quarantine",
    )
    error = orders.run("silver_stopped", failing=["silver_stopped"])["silver_stopped"].error
    assert "select.tag: [INVALID_ARRAY_INDEX_IN_ELEMENT_AT]" in error
    assert orders.records("silver_stopped") == []


def test_no_failure_quotes_a_masked_value(shop):
    shop.bronze(
        "c",
        [
            {"name": "id", "type": "LONG"},
            {"name": "pin", "type": "STRING", "mask": "security.hide"},
        ],
    )
    shop.silver("invalid", "bronze_c", "id LONG; v LONG", select={"v": "id + cast(pin AS INT)"})
    shop.silver(
        "stopped",
        "bronze_c",
        "id LONG; v STRING",
        select={"v": "if(id = 1, raise_error(pin), 'a')"},
    )
    shop.write("governance.yaml", {"rules": {"mask_inherited": "off"}})
    shop.land("c/1.json", jsonl({"id": 1, "pin": "s3cr3t"}))
    outcomes = shop.run(failing=["silver_invalid", "silver_stopped"])
    invalid, stopped = outcomes["silver_invalid"].error, outcomes["silver_stopped"].error
    assert "v: cannot be cast" in invalid and "select.v: " in stopped
    assert "s3cr3t" not in invalid + stopped
