"""An erased person leaves every file of the lake and stays out, also after a crash."""

import json
import shutil
from pathlib import Path

import pytest

from dkops_assets import TableReader, TableWriter
from dkops_assets.bronze.verdicts import in_spark
from dkops_assets.errors import DkopsError
from dkops_assets.operations.erasure import procedure, purge
from dkops_assets.silver import summaries
from dkops_assets.tables.stores import log_rewrites
from tests.operations.erasure.searching import ANA, SECRET, erase, is_at_rest, marked, traces
from tests.support import columns, jsonl
from tests.tables.stores.choosing import use_stores
from tests.whole.faults.harness import STEPS, Crash, crash_after

long = pytest.mark.long
pytestmark = pytest.mark.usefixtures("spark")  # which the commands then find


def orders(shop, *rows, name):
    records = (
        {"id": id, "customer": who, "note": SECRET if who == ANA else "other", "n": n}
        for id, who, n in rows
    )
    shop.land(f"orders/{name}.json", jsonl(*records))


def feed(shop, **table):
    shop.bronze(
        "orders",
        [marked("customer"), *columns("id LONG; note STRING; n LONG")],
        on_invalid="quarantine",
        table=table,
    )


def whole_shop(shop):
    feed(shop)
    positive = {"checks": [{"name": "positive", "expr": "n > 0", "on_failure": "quarantine"}]}
    shop.silver(
        "orders", "bronze_orders", "id LONG; customer STRING; note STRING; n LONG", table=positive
    )
    by_size = "SELECT n % 2 AS odd, sum(n) AS n FROM silver_orders GROUP BY 1"
    shop.gold(
        "sizes", ["silver_orders"], "odd LONG; n LONG", by_size, mode="upsert", merge_keys=["odd"]
    )
    shop.gold(
        "orders",
        ["silver_orders"],
        "customer STRING; note STRING",
        "SELECT customer, note FROM silver_orders",
    )
    export = {"from": "gold_orders", "format": "csv", "path": "../site/{column.customer}/all.csv"}
    shop.consumer("site", "gold_orders", exports=[export])
    orders(shop, (1, ANA, 1), (2, "bo", 2), (3, ANA, -1), (4, ANA, "bad"), (5, "bo", "bad"), name=1)
    shop.run()
    orders(shop, (1, ANA, 3), (6, "bo", 4), name=2)
    shop.run()
    assert traces(shop)


def assert_erased(shop):
    assert traces(shop) == []
    assert shop.rows("silver_orders", "id customer n") == [(2, "bo", 2), (6, "bo", 4)]
    assert shop.rows("gold_sizes", "odd n") == [(0, 6)]
    assert [len(shop.quarantine(name)) for name in ("bronze_orders", "silver_orders")] == [1, 0]
    assert is_at_rest(shop.run())


@pytest.mark.parametrize(
    "stores", ["auto", pytest.param("spark", marks=long), pytest.param("alternating", marks=long)]
)
def test_a_person_leaves_every_file_and_stays_out(shop, stores, monkeypatch):
    use_stores(monkeypatch, stores)
    monkeypatch.setattr(summaries, "MIN_TAIL_ROWS", 0)
    whole_shop(shop)
    before = traces(shop)
    assert erase(shop, "customer", ANA, "--dry-run")[0]["bronze_orders"] == (3, 1)
    assert traces(shop) == before and not list(shop.root.rglob("list.json"))

    tables, beyond = erase(
        shop, "customer", "--file", shop.write("requests.txt", f"\ufeff{ANA} \r\n\r\nnobody\r\n")
    )
    assert tables == {
        "bronze_orders": (3, 1),
        "silver_orders": (1, 1),
        "gold_sizes": (1, 0),
        "gold_orders": (1, 0),
    }
    assert "orders/1.json held" in beyond and "orders/2.json held" in beyond and ANA not in beyond
    assert_erased(shop)
    with pytest.raises(DkopsError, match="was purged"):
        TableReader(shop.spark(), shop.project(), "bronze_orders").read(version=1).collect()

    orders(shop, (7, ANA, 1), (8, ANA, "bad"), (2, "bo", 8), name=3)
    loaded = shop.run()["bronze_orders"]
    assert (
        loaded.rows_erased,
        loaded.rows_written,
        loaded.rows_quarantined,
        loaded.rows_filtered,
    ) == (2, 1, 0, 0)
    assert traces(shop) == [] and shop.rows("gold_sizes", "odd n") == [(0, 12)]


def failing_at(patch, module, name):
    def crash(*_, **__):
        raise Crash

    patch.setattr(module, name, crash)


PHASES = [
    (procedure, "erase_from_exports"),
    (log_rewrites, "_remove_old_entries"),
    (log_rewrites, "_remove_unused_files"),
    (purge, "purge_notes"),
]


@pytest.mark.parametrize(
    "where",
    [pytest.param(at, marks=() if at == "_write_table" else long) for at in (*STEPS, *PHASES)],
    ids=lambda at: at if at in STEPS else at[1],
)
def test_an_erasure_resumes_after_a_crash_without_its_values(shop, where, monkeypatch):
    whole_shop(shop)
    if where in STEPS:
        with crash_after(where):
            erase(shop, "customer", ANA)
    else:
        with monkeypatch.context() as patch, pytest.raises(Crash):
            failing_at(patch, *where)
            erase(shop, "customer", ANA)
    assert "dkops erase --resume" in str(shop.run("bronze_orders")["bronze_orders"].warnings)
    tables, _ = erase(shop, "--resume")
    assert tables["bronze_orders"] == (3, 1)
    assert_erased(shop)


def test_a_crash_on_either_side_of_saving_the_list_is_never_taken_for_an_erasure(shop, monkeypatch):
    feed(shop)
    orders(shop, (1, ANA, 1), (2, "bo", 2), name=1)
    shop.run()
    save = procedure.save_erasure_list

    def save_and_crash(*arguments):
        save(*arguments)
        raise Crash

    with monkeypatch.context() as patch, pytest.raises(Crash):
        failing_at(patch, procedure, "save_erasure_list")
        erase(shop, "customer", ANA)
    assert "Repeat it, with the values" in shop.cli("erase", "--resume", status=1).output

    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr(procedure, "save_erasure_list", save_and_crash)
        erase(shop, "customer", ANA)
    assert erase(shop, "--resume", "--dry-run")[0] == {"bronze_orders": (1, 0)}
    assert "dkops erase --resume" in str(shop.run()["bronze_orders"].warnings)
    erase(shop, "--resume")
    assert traces(shop) == [] and shop.rows("bronze_orders", "id") == [(2,)]


def test_an_identifier_is_found_as_loading_reads_it_and_nowhere_else(shop):
    person = "STRUCT<id: LONG, age: LONG>"
    spec = [
        marked("id", "LONG", aliases=["Client No"]),
        marked("guests", f"ARRAY<{person}>", {"customer": "id"}),
    ]
    spec += [{"name": "row", "type": "LONG", "nullable": False}, *columns("n LONG")]
    shop.bronze("feed", spec, on_invalid="rescue")
    theirs = [
        {"id": 7},
        {"Client No": " 007"},
        {"id": 1, "guests": [{"ID": "7", "age": 1}]},
        {"guests": [{"id": 7, "age": "old"}]},
    ]
    others = [
        {"id": 77, "n": 7},
        {"id": None, "_id": 7},
        {"id": 1, "guests": [{"id": 1, "age": 7}]},
    ]

    def deliver(name):  # each once valid, and once without its required column
        records = [record | {"row": row} for row, record in enumerate([*others, *theirs])]
        shop.land(f"feed/{name}.json", jsonl(*records, *others, *theirs) + '{"id": 7, broken\n')
        return shop.run()["bronze_feed"]

    deliver(1)
    tables, beyond = erase(shop, "customer", "7.0")
    assert tables == {"bronze_feed": (4, 4)} and "1 unparsed record," in beyond
    assert deliver(2).rows_erased == 8
    assert shop.rows("bronze_feed", "row") == [(0,), (0,), (1,), (1,), (2,), (2,)]
    assert len(shop.quarantine("bronze_feed")) == 8


@pytest.mark.parametrize(
    "keys", [{}, pytest.param({"filter": "n > 0"}, marks=long)], ids=["arrow", "spark"]
)
def test_a_record_that_only_its_text_gives_away_stays_out_of_quarantine(shop, keys):
    shop.bronze("feed", [marked("id", "LONG"), *columns("n LONG")], on_invalid="quarantine", **keys)
    erase(shop, "customer", "7")
    shop.land("feed/1.json", '{"id":1,"n":1}\n{"id":7,"n":1,"n":2}\n{"id":8,"n":1,"n":2}\n')
    outcome = shop.run()["bronze_feed"]
    assert (outcome.rows_erased, outcome.rows_quarantined) == (1, 1)
    assert '"id":7' not in f"{shop.quarantine('bronze_feed')} {outcome.checks}"


def test_a_value_is_only_ever_text_also_in_a_folder_and_a_partition(shop):
    odd = "a' OR ${x} %"
    shop.bronze(
        "feed",
        [marked("who"), *columns("n LONG")],
        "csv",
        table={"partitions": ["who"]},
        on_invalid="quarantine",
    )
    for who in (ANA, "a' OR ${x} %25", "a", ANA.upper()):
        shop.land(f"feed/who={who}/1.csv", "n\n1\nbad\n")
    shop.run()
    assert erase(shop, "customer", odd, ANA)[0] == {"bronze_feed": (2, 2)}
    assert shop.rows("bronze_feed", "who") == [(ANA.upper(),), ("a",)]
    assert [path.rpartition("/")[2] for path in traces(shop)] == [
        "state.json"
    ]  # the ledger has its file's name


def test_another_persons_earlier_event_decides_the_row_again(shop):
    feed(shop)
    shop.silver("orders", "bronze_orders", "id LONG; n LONG")
    orders(shop, (1, "bo", 1), (1, ANA, 2), (2, "bo", 3), (3, ANA, 4), name=1)
    shop.run()
    erase(shop, "customer", ANA)
    assert shop.rows("silver_orders", "id n") == [(1, 1), (2, 3)]


def test_a_mark_in_silver_alone_holds_through_a_rebuild_and_takes_only_its_line(shop):
    shop.bronze("trips", "id LONG; driver STRING; guests ARRAY<STRING>")
    spec = [*columns("id LONG"), marked("driver"), marked("guest")]
    shop.silver("trips", "bronze_trips", spec, explode={"line": "guests"}, select={"guest": "line"})
    shop.land(
        "trips/1.json",
        jsonl(
            {"id": 1, "driver": "bo", "guests": [ANA, "cy"]},
            {"id": 2, "driver": ANA, "guests": ["cy"]},
        ),
    )
    shop.run()
    tables, beyond = erase(shop, "customer", ANA)
    assert (
        tables == {"bronze_trips": (1, 0), "silver_trips": (2, 0)}
        and "whose guests is the subject" in beyond
    )
    shop.run(full_refresh=True)
    assert shop.rows("silver_trips", "id guest") == [(1, "cy")] and shop.rows(
        "bronze_trips", "id"
    ) == [(1,)]
    assert all("bronze" in path for path in traces(shop))


@pytest.mark.parametrize("log", [pytest.param("whole", marks=long), "expired"])
def test_a_stream_of_an_erased_table_goes_on(shop, log):
    feed(shop)
    source = {"path": shop.location("bronze_orders")}
    shop.bronze("copy", "id LONG; note STRING", "delta", source, ingest_type="streaming")
    orders(shop, (1, ANA, 1), (2, "bo", 1), name=1)
    shop.run("bronze_orders"), shop.run("bronze_copy")
    if log == "expired":
        shop.delta("bronze_orders").create_checkpoint()
        Path(source["path"], f"_delta_log/{0:020}.json").unlink()
    orders(shop, (3, ANA, 1), (4, "bo", 1), name=2)
    shop.run("bronze_orders")
    assert erase(shop, "customer", ANA)[0] == {"bronze_orders": (2, 0), "bronze_copy": (1, 0)}
    assert traces(shop) == []
    orders(shop, (5, "bo", 1), name=3)
    shop.run("bronze_orders"), shop.run("bronze_copy")
    assert shop.rows("bronze_copy", "id") == [(2,), (4,), (5,)]


@long
def test_slices_and_change_feeds_go_on_after_their_purge(shop, monkeypatch):
    use_stores(monkeypatch, "spark")
    feed(shop, clustering={"columns": ["customer"]})
    shop.silver(
        "orders",
        "bronze_orders",
        [*columns("id LONG; customer STRING; n LONG"), {"name": "a note", "type": "STRING"}],
        select={"a note": "note"},
    )
    shop.silver("again", "silver_orders", "id LONG; n LONG")
    sliced = {"entity": "silver_orders", "slice": {"customer": "customer"}}
    query = "SELECT customer, sum(n) n FROM silver_orders GROUP BY customer"
    shop.gold(
        "each", [sliced], "customer STRING; n LONG", query, mode="slices", slice_by=["customer"]
    )
    for n in (1, 2):
        orders(shop, (1, ANA, n), (2, "bo", n), (n + 2, "bo", n), name=n)
        shop.run()
    erase(shop, "customer", ANA)
    assert traces(shop) == [] and is_at_rest(shop.run())
    orders(shop, (2, "cy", 8), name=3)
    assert not any(outcome.warnings for outcome in shop.run().values())
    assert shop.rows("silver_again", "id n") == [(2, 8), (3, 1), (4, 2)]
    assert shop.rows("gold_each", "customer n") == [("bo", 3), ("cy", 8)]
    erase(shop, "customer", "cy")
    assert shop.rows("gold_each", "customer n") == [("bo", 5)]


def test_loading_stops_without_the_list_and_a_restored_lake_is_erased_again(shop, monkeypatch):
    feed(shop)
    orders(shop, (1, ANA, 1), (2, "bo", 1), name=1)
    shop.run()
    lake = shop.root / ".lake"
    backup = shutil.copytree(lake, shop.root.with_name("backup"))
    erase(shop, "customer", ANA)
    for name, damage in (
        ("list.json", None),
        ("list.json", b"{}"),
        ("key", None),
        ("key", b"other"),
    ):
        kept = (path := lake / "_ops/erasure" / name).read_bytes()
        path.unlink() if damage is None else path.write_bytes(damage)
        assert (
            "list of erased subjects" in shop.run(failing=["bronze_orders"])["bronze_orders"].error
        )
        path.write_bytes(kept)
    for folder in (path for path in backup.iterdir() if path.name != "_ops"):
        shutil.rmtree(lake / folder.name)
        shutil.copytree(folder, lake / folder.name)
    assert "1 row of erased subjects" in shop.run()["bronze_orders"].warnings[0]

    monkeypatch.setattr(in_spark, "SMALL_ROWS", 0)  # a large load is counted by its commit
    shop.bronze(
        "plain", [marked("customer"), {"name": "more", "type": "VARIANT"}]
    )  # which only Spark can write
    shop.land("plain/1.json", jsonl({"customer": ANA}, {"customer": "bo"}, {"customer": ANA}))
    loaded = shop.run()["bronze_plain"]
    assert (loaded.rows_read, loaded.rows_written, loaded.rows_erased) == (3, 1, 2)
    assert shop.rows("bronze_orders", "id") == [(2,)]


def test_the_receipt_names_a_flow_that_could_not_follow(shop):
    feed(shop)
    shop.gold("notes", ["bronze_orders"], "note STRING", "SELECT note FROM bronze_orders")
    orders(shop, (1, ANA, 1), (2, "bo", 1), name=1)
    shop.run()
    shop.gold(
        "notes",
        ["bronze_orders"],
        "note STRING",
        "SELECT raise_error('no') || note AS note FROM bronze_orders",
    )
    tables, beyond = erase(shop, "customer", ANA, status=1)
    assert (
        tables == {"bronze_orders": (1, 0)}
        and "gold_notes: it was not brought up to date" in beyond
    )
    shop.gold("notes", ["bronze_orders"], "note STRING", "SELECT note FROM bronze_orders")
    erase(shop, "--resume")
    assert traces(shop) == []


def test_a_hand_written_table_is_erased_and_guarded(shop):
    shop.table("gold", "leads", [marked("id", "DECIMAL(9,2)"), marked("score", "DOUBLE", "lead")])
    writer = TableWriter(shop.spark(), shop.project(), "gold_leads")
    rows = shop.spark().sql(
        "SELECT * FROM VALUES (7.50, 1D), (70, 1D), (8, 12345678901D) t(id, score)"
    )
    writer.append(rows)
    assert (
        erase(shop, "customer", "7.5")[0]
        == erase(shop, "lead", "12345678901")[0]
        == {"gold_leads": (1, 0)}
    )
    assert writer.append(rows).rows_erased == 2
    assert shop.rows("gold_leads", "id") == [(70,), (70,)]
    shutil.rmtree(shop.root / ".lake/_ops/erasure")
    with pytest.raises(DkopsError, match="is missing"):
        writer.append(rows)


def test_a_column_is_dropped_only_by_name_and_then_purged(shop):
    shop.bronze("people", "id LONG; note STRING; age LONG")
    shop.land("people/1.json", jsonl({"id": 1, "note": SECRET, "age": 3}))
    shop.run()
    assert "Remove it from" in shop.cli("apply", "bronze_people", "--drop", "note", status=1).output
    shop.bronze("people", "id LONG")
    assert "--drop age" in shop.cli("apply", "bronze_people", "--drop", "note", status=1).output
    done = json.loads(
        shop.cli("apply", "bronze_people", "--drop", "NOTE", "--drop", "age", "--json").stdout
    )
    assert "would be rescued" in done["warnings"][1] and traces(shop)
    shop.cli("maintain", "--purge")
    assert (
        traces(shop) == [] and shop.rows("bronze_people", "id") == [(1,)] and is_at_rest(shop.run())
    )


def test_neither_a_waiting_rename_nor_a_rescued_value_hides_the_subject(shop):
    shop.bronze(
        "feed", "who STRING; n LONG; after STRUCT<id: STRING, age: LONG>", on_invalid="rescue"
    )
    shop.silver(
        "feed", "bronze_feed", "id STRING!", select={"id": "after.id"}, on_invalid="quarantine"
    )
    shop.land(
        "feed/1.json",
        jsonl({"who": ANA}, {"after": {"id": ANA, "age": "old"}}, {"who": "bo", "n": 1}),
    )
    shop.run()
    after = marked("after", "STRUCT<id: STRING, age: LONG>", {"customer": "id"})
    shop.bronze(
        "feed",
        [marked("customer", renamed_from="who"), *columns("n LONG"), after],
        on_invalid="rescue",
    )
    assert erase(shop, "customer", ANA)[0] == {"bronze_feed": (2, 0), "silver_feed": (0, 2)}
    assert traces(shop) == []


@long
def test_a_late_resume_takes_no_key_that_left_for_another_reason(shop):
    feed(shop)
    shop.silver("orders", "bronze_orders", "id LONG; n LONG")
    shop.gold(
        "open",
        ["silver_orders"],
        "id LONG",
        "SELECT id FROM silver_orders WHERE n = 1",
        mode="upsert",
        merge_keys=["id"],
        delete_missing=False,
    )
    orders(shop, (1, ANA, 1), (2, "bo", 1), name=1)
    shop.run()
    with crash_after("_write_table"):
        erase(shop, "customer", ANA)
    orders(shop, (2, "bo", 2), name=2)
    shop.run()
    assert "gold_open: it keeps" in erase(shop, "--resume", status=1)[1]
    assert (2,) in shop.rows("gold_open", "id")
