"""A trace says what became of each event of a Silver key, under every strategy and setting."""

import pytest

from tests.operations.trace.test_walk import count_rows, trace
from tests.support import jsonl

pytestmark = [pytest.mark.long, pytest.mark.spark]
SPEC = "id LONG!; city STRING; n LONG"


def load(shop, *files, spec="id LONG; city STRING; n LONG; at LONG; op_type STRING"):
    """Deliver each list of events as a file of its own day, and run."""
    shop.bronze("feed", spec)
    for day, events in enumerate(files, 1):
        shop.land(f"feed/{day}.json", jsonl(*events))
        shop.run("bronze_feed", day=day)
    shop.run(day=len(files))


def event(at, city=None, n=None, op="U", id=1):
    return {"id": id, "at": at, "city": city, "n": n, "op_type": op}


def list_fates(shop, where="id = 1", name="silver_t"):
    """Return the outcome and reason of each traced event, by its delivery and record."""
    found = trace(shop, name, where)
    assert not found["stopped_at"]
    return {
        (
            each["origin"]["delivery"],
            each["record"]["number"],
        ): f"{each['outcome']}: {each['reason']}"
        for each in found["events"]
    }


def test_rejected_and_filtered_events_are_marked_and_keys_may_be_computed(shop):
    checks = [{"name": "positive", "expr": "n > 0", "on_failure": "quarantine"}]
    keys = {"watermark_col": "at", "filter": "city <> 'test'", "table": {"checks": checks}}
    shop.silver("t", "bronze_feed", SPEC, "cdc_merge", **keys)
    shop.silver("computed", "bronze_feed", SPEC, select={"id": "id * 10"}, watermark_col="at")
    events = [event(1, op="D"), event(2, "a", 1), event(2, "b", 1), event(3, "c", -1)]
    load(shop, [*events, event(4, "test", 1), event(9, "other", 1, id=2)])
    assert list_fates(shop) == {
        (1, 1): "lost: older watermark",
        (1, 2): "lost: arrived earlier",
        (1, 3): "won: arrived last",
        (1, 4): "quarantined: invalid: positive",
        (1, 5): "filtered: the filter drops it",
    }
    assert list_fates(shop, "id = 20", "silver_computed") == {(1, 6): "won: the only valid event"}


def test_partial_updates_name_the_events_that_gave_values(shop):
    marked = f"{SPEC}; is_deleted BOOLEAN"
    cdc = {"truncate": ["T"]}
    shop.silver("marked", "bronze_feed", marked, "cdc_merge", watermark_col="at", cdc=cdc)
    shop.silver(
        "t", "bronze_feed", SPEC, "cdc_merge", watermark_col="at", keep_previous={}, cdc=cdc
    )
    others = [event(4, "x", id=2), event(5, op="D", id=2), event(0, op="T", id=None)]
    load(shop, [event(1, "a", 1), event(2, n=2), event(3, n=3), *others])
    truncate = {(1, 6): "truncate: ends the earlier events of its source"}
    assert list_fates(shop) == truncate | {
        (1, 1): "gave_values: the row has values of it",
        (1, 2): "lost: older watermark",
        (1, 3): "won: latest watermark",
    }
    assert list_fates(shop, "id = 2", "silver_marked") == truncate | {
        (1, 4): "gave_values: the row has values of it",
        (1, 5): "won: latest watermark",
    }


@pytest.mark.parametrize("track", [{"columns": ["city"]}, {"except": ["n"]}])
def test_a_version_names_the_event_that_opened_it(shop, track):
    shop.silver("t", "bronze_feed", SPEC, "scd2", watermark_col="at", track_history=track)
    events = [event(1, "a", 1), event(2, "a", 2), event(3, "a", 3), event(4, "b", 4)]
    load(shop, [*events, event(5, op="D")])
    assert list_fates(shop, "city = 'a'") == {
        (1, 1): "won: opened this version",
        (1, 2): "lost: opened no version",
        (1, 3): "gave_values: the row has values of it",
        (1, 4): "history: opened another version",
        (1, 5): "history: ends the version that is open",
    }


def test_first_loads_slices_and_snapshots(shop):
    shop.silver("t", "bronze_feed", SPEC, "append_dedup", watermark_col="at")
    by_city = {"table": {"partitions": ["city"]}}
    shop.silver("keyed", "bronze_feed", SPEC, "incremental_replace", **by_city)
    shop.silver("keyless", "bronze_feed", SPEC, "incremental_replace", merge_keys=(), **by_city)
    shop.silver("dated", "bronze_feed", SPEC, snapshot_col="at", max_delete_fraction=1)
    load(shop, [event(1, "a", 1), event(1, "a", id=2)], [event(2, "a", 2), event(2, "a", id=3)])
    assert list_fates(shop) == {
        (1, 1): "won: came in the first load",
        (2, 1): "lost: came in a later load",
    }
    assert list_fates(shop, name="silver_keyed") == {
        (1, 1): "lost: was delivered again",
        (2, 1): "won: the latest event of its slice's last delivery",
    }
    assert list(list_fates(shop, name="silver_keyless")) == [(2, 1)]
    assert list_fates(shop, name="silver_dated") == {
        (1, 1): "lost: older watermark",
        (2, 1): "won: latest watermark",
    }


def test_a_line_leads_to_its_document_through_two_silvers_and_two_sources(shop):
    spec = "id LONG!; sku STRING"
    shop.silver("lines", "bronze_feed", spec, explode={"line": "skus"}, select={"sku": "line"})
    shop.bronze("extra", "id LONG; sku STRING")
    shop.land("extra/x.json", jsonl({"id": 5, "sku": "b"}, {"id": 5, "sku": "z"}))
    sources = [
        {"contract": "../../tables/bronze/extra.json"},
        {"contract": "../../tables/silver/lines.json"},
    ]
    contract = {"name": "skus", "strategy": "full_merge", "merge_keys": ["sku"], "sources": sources}
    contract |= {"select": {"at": "1"}, "watermark_col": "at"}
    table = shop.table("silver", "skus", "sku STRING!; id LONG")
    shop.write("ingestion/silver/skus.json", contract | {"destination_contract": table})
    documents = [{"id": 1, "skus": ["a"]}, {"id": 1, "skus": ["a", "b"]}, {"id": 2, "skus": ["c"]}]
    load(shop, documents, spec="id LONG; skus ARRAY<STRING>")

    found = trace(shop, "silver_skus", "sku = 'b'")
    assert dict(count_rows(found)) == {
        "silver_skus": 1, "silver_lines": 1, "bronze_extra": 1, "bronze_feed": 2,
    }  # fmt: skip
    assert [(each["source"], each["outcome"], each["reason"]) for each in found["events"]] == [
        ("silver_lines", "won", "its source is listed later"),
        ("bronze_extra", "lost", "its source is listed earlier"),
        ("bronze_feed", "won", "arrived last"),
        ("bronze_feed", "lost", "arrived earlier"),
    ]


def test_an_orphan_is_marked_and_a_column_from_the_clock_stops_nothing(shop):
    shop.bronze("cities", "city STRING")
    shop.land("cities/all.json", jsonl({"city": "a"}))
    check = {"name": "known", "columns": ["city"], "references": "bronze_cities.city"}
    table = {"checks": [check | {"on_failure": "quarantine"}]}
    select = {"seen": "current_timestamp()"}
    spec = f"{SPEC}; seen TIMESTAMP"
    shop.silver("t", "bronze_feed", spec, watermark_col="at", table=table, select=select)
    load(shop, [event(1, "a"), event(2, "unknown")])
    assert list_fates(shop) == {
        (1, 1): "won: the only valid event",
        (1, 2): "quarantined: its parent row is missing",
    }
