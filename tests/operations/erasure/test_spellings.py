"""An erasure follows a column through trimming, changes of case and lossless casts only."""

import json

import pytest

from dkops_assets import TableWriter
from dkops_assets.errors import ContractError
from dkops_assets.graph.subjects import find_undecided_sources
from dkops_assets.validation.erasure_list import ErasureList, save_erasure_list
from tests.operations.erasure.searching import ANA, erase, is_at_rest, marked, traces
from tests.support import columns, jsonl

long = pytest.mark.long


def marks(shop):
    """The tidyings of each subject column, by `entity.column`."""
    found = shop.project().subjects.items()
    return {
        f"{key.entity}.{own.column}": " ".join(own.tidyings)
        for key, theirs in found
        for own in theirs
    }


@pytest.mark.parametrize("marked_in", ["bronze", "gold"])
@pytest.mark.parametrize(
    ("source", "sql", "target", "tidyings"),
    [
        ("STRING", "id", "STRING", ""),
        ("STRING", "lower(trim(id))", "STRING", "lower trim"),
        ("STRING", "ucase(btrim(id))", "STRING", "trim upper"),
        ("STRING", "nullif(initcap(rtrim(id)), '')", "STRING", "lower trim"),
        ("STRING", "coalesce(lower(id), 'unknown')", "STRING", "lower"),
        ("STRING", "CAST(id AS BIGINT)", "LONG", "integer"),
        ("LONG", "CAST(id AS STRING)", "STRING", "integer"),
        ("LONG", "try_cast(id AS INT)", "INTEGER", ""),
        ("INTEGER", "CAST(id AS DOUBLE)", "DOUBLE", ""),
        ("DECIMAL(9,2)", "CAST(id AS STRING)", "STRING", "decimal"),
        ("DATE", "CAST(id AS STRING)", "STRING", ""),
        ("STRING", "left(id, 2)", "STRING", None),
        ("STRING", "lower(substring(id, 2))", "STRING", None),
        ("STRING", "btrim(id, '0')", "STRING", None),
        ("STRING", "md5(id)", "STRING", None),
        ("STRING", "CAST(id AS DATE)", "DATE", None),
        ("STRING", "CAST(id AS DECIMAL(9,0))", "LONG", None),
        ("DOUBLE", "CAST(id AS BIGINT)", "LONG", None),
        ("DECIMAL(9,2)", "CAST(id AS INT)", "INTEGER", None),
        ("DECIMAL(9,2)", "CAST(id AS DECIMAL)", "LONG", None),
        ("DECIMAL(9,2)", "id", "DECIMAL(9,1)", None),
        ("LONG", "id", "FLOAT", None),
        ("LONG", "CAST(CAST(id AS FLOAT) AS BIGINT)", "LONG", None),
    ],
)
def test_what_a_mark_follows_in_either_direction(shop, marked_in, source, sql, target, tidyings):
    def spec(tier, kind):
        return [marked("id", kind)] if tier == marked_in else f"id {kind}"

    shop.bronze("a", spec("bronze", source))
    shop.gold("a", ["bronze_a"], spec("gold", target), f"SELECT {sql} AS id FROM bronze_a")
    followed = dict.fromkeys(["bronze_a.id", "gold_a.id"], tidyings)
    assert marks(shop) == ({f"{marked_in}_a.id": ""} if tidyings is None else followed)


def test_a_mark_goes_up_and_then_down_to_other_readers_but_tidyings_reach_no_unlinked_table(shop):
    shop.bronze("a", "id LONG; mail STRING")
    shop.bronze("apart", [marked("mail")])
    shop.silver("a", "bronze_a", "id LONG; mail STRING", select={"mail": "trim(mail)"})
    shop.silver("raw", "bronze_a", "id LONG; mail STRING")
    shop.gold(
        "a",
        ["silver_a"],
        [marked("who")],
        "SELECT lower(mail) AS who FROM silver_a WHERE mail IS NOT NULL",
    )
    linked = dict.fromkeys(
        ["bronze_a.mail", "silver_a.mail", "silver_raw.mail", "gold_a.who"], "lower trim"
    )
    assert marks(shop) == linked | {"bronze_apart.mail": ""}


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT coalesce(id, other) AS id FROM bronze_a",
        "SELECT CASE WHEN other = 'c' THEN id END AS id FROM bronze_a",
        "SELECT explode(ids) AS id FROM bronze_a",
        "SELECT ids[0] AS id FROM bronze_a",
        "SELECT id FROM bronze_a WHERE other = 'c'",
    ],
)
def test_a_mark_does_not_go_up_to_a_column_that_may_hold_other_people(shop, sql):
    shop.bronze("a", "id STRING; other STRING; ids ARRAY<STRING>")
    shop.gold("a", ["bronze_a"], [marked("id")], sql)
    assert marks(shop) == {"gold_a.id": ""}


@pytest.mark.parametrize(
    ("join", "is_filtered"),
    [
        (
            "ON k.kind = a.kind AND (lower(k.name) = a.kind AND a.kind BETWEEN k.kind AND k.name)",
            False,
        ),
        ("ON k.kind = a.kind AND a.id IS NOT NULL", False),
        ("ON (k.kind = a.kind AND a.kind = 'c')", True),
        ("ON k.kind = a.kind AND (k.name = 'c' OR k.name = 'd')", True),
        ("USING (kind) WHERE k.name IN ('c')", True),
    ],
)
def test_a_join_that_chooses_rows_is_a_filter(shop, join, is_filtered):
    shop.bronze("a", "id STRING; kind STRING")
    shop.bronze("kinds", "kind STRING; name STRING")
    sql = f"SELECT a.id FROM bronze_a a JOIN bronze_kinds k {join}"
    shop.gold("a", ["bronze_a", "bronze_kinds"], [marked("id")], sql)
    project = shop.project()
    assert ("bronze_a.id" in marks(shop)) != is_filtered
    assert bool(find_undecided_sources(project.graph, project.subjects)) == is_filtered


def test_a_column_that_fills_those_of_two_subjects_is_neithers(shop):
    shop.bronze("a", "id LONG; kind STRING")
    for subject in ("customer", "supplier"):
        shop.silver(
            subject, "bronze_a", [marked("id", "LONG", subject)], filter=f"kind = '{subject}'"
        )
    project = shop.project()
    assert (
        "bronze_a.id" not in marks(shop)
        and find_undecided_sources(project.graph, project.subjects) == []
    )


def signups(shop, mail="lower(trim(mail))"):
    shop.bronze("a", [marked("mail"), *columns("id LONG; n LONG")], on_invalid="quarantine")
    shop.silver("a", "bronze_a", "id LONG; mail STRING", select={"mail": mail})


def land(shop, name, *mails, feed="a"):
    """Each address once in a valid record, and once in one for the quarantine."""
    records = (
        {"id": id, "mail": mail, "n": n} for id, mail in enumerate(mails) for n in (1, "bad")
    )
    shop.land(f"{feed}/{name}.json", jsonl(*records))


@pytest.mark.spark
@pytest.mark.usefixtures("spark")
@pytest.mark.parametrize("typed", [" Äna@X.org", pytest.param("äna@x.org", marks=long)])
def test_every_joined_spelling_goes_and_stays_out(shop, typed):
    signups(shop)
    shop.bronze("apart", [marked("mail"), *columns("id LONG")])
    land(shop, 1, "bo@x.org", "äna@x.org", "ÄNA@x.org  ")
    shop.land("apart/1.json", jsonl({"id": 1, "mail": "ÄNA@X.ORG"}))
    shop.run()
    tables, _ = erase(shop, "customer", typed)
    assert tables == {"bronze_a": (2, 2), "silver_a": (2, 0), "bronze_apart": (0, 0)}
    land(shop, 2, "bo@x.org", "äNa@x.Org")
    assert shop.run()["bronze_a"].rows_erased == 2
    assert shop.rows("silver_a", "mail") == [("bo@x.org",)]
    assert traces(shop, "na@x.org", "NA@x.org", "Na@x.Org") == []


@long
@pytest.mark.usefixtures("spark")
def test_a_mark_on_a_cast_number_reaches_its_texts_and_not_those_who_share_a_prefix(shop):
    shop.bronze("a", "id LONG; who STRING")
    spec = [*columns("id LONG; area STRING"), marked("who", "LONG")]
    shop.silver(
        "a", "bronze_a", spec, select={"who": "CAST(who AS BIGINT)", "area": "left(who, 1)"}
    )
    shop.land(
        "a/1.json", jsonl(*({"id": id, "who": who} for id, who in enumerate(["7", "007", "71"])))
    )
    shop.run()
    erase(shop, "customer", "7")
    assert shop.rows("bronze_a", "who") == [("71",)] and shop.rows("silver_a", "who area") == [
        (71, "7")
    ]


@long
@pytest.mark.usefixtures("spark")
def test_a_list_of_format_1_keeps_its_subjects_out_and_gains_their_spellings(shop):
    signups(shop)
    land(shop, 1, "bo", "Ana")
    shop.run()
    listed = ErasureList().make_list_of("customer", [("text", "ana"), ("text", "Cy")])
    as_typed = ErasureList(listed.key, {"customer": {"text": listed.hashes["customer"]["text"]}})
    save_erasure_list(shop.engine(), as_typed)
    path = shop.root / ".lake/_ops/erasure/list.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 1}))
    land(shop, 2, "bo", "Cy", "ANA")
    shop.run()
    assert shop.rows("bronze_a", "mail") == [("bo",), ("bo",)] and shop.rows(
        "silver_a", "mail"
    ) == [("bo",)]


def test_a_table_is_not_written_once_the_mark_that_kept_subjects_out_is_gone(shop, spark):
    shop.bronze("a", "mail STRING")
    shop.table("gold", "leads", "mail STRING")
    project = shop.project()
    tables = {"customer": [str(project.entity(name).key) for name in ("bronze_a", "gold_leads")]}
    listed = ErasureList(tables=tables)
    save_erasure_list(
        shop.engine(), listed.combine_with(listed.make_list_of("customer", [("text", ANA)]))
    )
    shop.land("a/1.json", jsonl({"mail": ANA}))
    assert "could come back" in shop.run("bronze_a", failing=["bronze_a"])["bronze_a"].error
    with pytest.raises(ContractError, match="could come back"):
        TableWriter(spark, project, "gold_leads").append(spark.sql(f"SELECT '{ANA}' AS mail"))
    assert traces(shop) == []
    erase(shop, "--resume")
    assert shop.run("bronze_a")["bronze_a"].rows_written == 1


@long
@pytest.mark.usefixtures("spark")
@pytest.mark.parametrize(
    ("choice", "left"), [("customer", []), ("party", [("customer",), ("supplier",)])]
)
def test_erase_fails_until_a_filtered_source_says_whose_its_rows_are(shop, choice, left):
    shop.bronze("a", "id LONG; kind STRING")
    shop.silver("a", "bronze_a", [marked("id", "LONG")], filter="kind = 'customer'")
    shop.land("a/1.json", jsonl({"id": 7, "kind": "customer"}, {"id": 7, "kind": "supplier"}))
    shop.run()
    assert "bronze_a keeps the subject in id" in erase(shop, "customer", "7", status=1)[1]
    shop.bronze("a", [marked("id", "LONG", choice), *columns("kind STRING")])
    erase(shop, "--resume")
    assert shop.rows("bronze_a", "kind") == left and shop.rows("silver_a", "id") == []
    assert is_at_rest(shop.run())
