"""Each strategy against a model in plain Python, over random events in random batches."""

import random
from itertools import groupby

import pytest

from dkops_assets.silver import summaries
from tests.support import in_order, jsonl
from tests.tables.stores.choosing import STORES, use_stores

BUSINESS = "a STRING; b INTEGER; v INTEGER"


def by_key(events, key=lambda e: (e["a"], e["b"])):
    """Each key's events from oldest to latest; the sort is stable, so arrival breaks ties."""
    ordered = sorted(events, key=lambda e: (repr(key(e)), e["at"] is not None, e["at"] or 0))
    return [list(group) for _, group in groupby(ordered, key)]


def row(event):
    return event["a"], event["b"], event["v"]


def soft(events):
    last_upsert = max((n for n, e in enumerate(events) if e["op_type"] != "d"), default=0)
    value = next((e["v"] for e in reversed(events[last_upsert:]) if e["v"] is not None), None)
    return *row(events[-1])[:2], value, events[-1]["op_type"] == "d"


def versions(events):
    found, current = [], None
    for event in {e["at"]: e for e in events}.values():
        state = None if event["op_type"] == "d" else row(event)
        if state != current:
            if current:
                found[-1][-1] = event["at"]
            found += [[*state, event["at"], None]] if state else []
            current = state
    return map(tuple, found)


def newest_day(events):
    return [row(e) for e in events if e["day"] == max(other["day"] for other in events)]


MODELS = {
    "full": ("a b v", lambda es: [row(g[-1]) for g in by_key(es)]),
    "hard": ("a b v", lambda es: [row(g[-1]) for g in by_key(es) if g[-1]["op_type"] != "d"]),
    "soft": ("a b v is_deleted", lambda es: map(soft, by_key(es))),
    "scd2": (
        "a b v _valid_from _valid_to",
        lambda es: [v for g in by_key(es) for v in versions(g)],
    ),
    "once": (
        "a b v",
        lambda es: [row(max(reversed(g), key=lambda e: -e["load"])) for g in by_key(es)],
    ),
    "days": ("a b v", lambda es: [r for g in by_key(es, lambda e: e["b"]) for r in newest_day(g)]),
}


@pytest.mark.spark
@pytest.mark.user_settings
@pytest.mark.parametrize(
    ("seed", "stores"),
    [
        (1, "alternating"),
        *(pytest.param(seed, on, marks=pytest.mark.long) for seed in (2, 3, 4) for on in STORES),
    ],
)
def test_run_by_run_equals_the_model_and_a_rebuild(shop, seed, stores, monkeypatch):
    use_stores(monkeypatch, stores, seed)
    # So that summaries are made, used and outdated.
    monkeypatch.setattr(summaries, "MIN_TAIL_ROWS", 0)
    rng = random.Random(seed)
    keyed = {"merge_keys": ["a", "b"], "watermark_col": "at"}
    shop.bronze(
        "events",
        f"{BUSINESS}; at LONG; op_type STRING",
        source={"on_change": "replace"},
        load_type="cdc",
    )
    shop.silver("full", "bronze_events", BUSINESS, table={"partitions": ["v"]}, **keyed)
    shop.silver("hard", "bronze_events", BUSINESS, "cdc_merge", **keyed)
    shop.silver("soft", "bronze_events", f"{BUSINESS}; is_deleted BOOLEAN", "cdc_merge", **keyed)
    shop.silver("scd2", "bronze_events", BUSINESS, "scd2", **keyed)
    shop.silver("once", "bronze_events", BUSINESS, "append_dedup", **keyed)
    shop.silver(
        "days", "bronze_events", BUSINESS, "incremental_replace", merge_keys=(), watermark_col="b"
    )

    files = {}
    deliveries = [(1, "a", 200), (2, "b", 25), (2, rng.choice("bc") if seed > 1 else "b", 25)]
    for load, (day, name, size) in enumerate(deliveries):
        events = [
            {
                "a": rng.choice(["x", "o'y", None]),
                "b": rng.choice([None, *range(8 + 4 * load)]),
                "v": rng.choice([None, 1, 2]),
                "at": rng.choice([None, *range(30)]),
                "op_type": rng.choice("iUUd"),
            }
            for _ in range(size)
        ]
        events += rng.sample(events, 5)
        shop.land(f"events/{name}.json", jsonl(*events))
        files.pop(name, None)
        files[name] = [event | {"load": load, "day": day} for event in events]
        shop.run(day=day)
        held = [event for events in files.values() for event in events]
        for table, (fields, model) in MODELS.items():
            assert shop.rows(f"silver_{table}", fields) == in_order(model(held)), (table, load)

    assert list((shop.root / ".lake/_checkpoints/shop/silver_hard/summary").iterdir())
    rebuilt = shop.run(day=2, full_refresh=True)
    assert {
        name: outcome.rows_written for name, outcome in rebuilt.items() if outcome.rows_written
    } == {}
