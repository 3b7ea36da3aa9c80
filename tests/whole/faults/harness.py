"""A delivery that takes every step of a write, and the tools to interrupt it and compare lakes."""

import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest

from dkops_assets.runner.flow_run import FlowRun
from tests.support import Shop, in_order, jsonl

# The methods of `FlowRun` that make up one write, in their order.
STEPS = ("_record_intent", "_write_quarantine", "_write_table", "_record_cursor")
ENTITIES = ("bronze_orders", "silver_orders", "gold_total")
_UNSTABLE = {"_ingested_at", "_quarantined_at", "_silver_created_at", "_silver_modified_at", "_row"}


def event(id, n, at, op="U"):
    """Return a CDC record that sets `n` for the key `id` at the time `at`."""
    return {"id": id, "n": n, "at": at, "op_type": op}


def first_delivery(shop):
    """Write a CDC project from Bronze to Gold, and land two files, one with invalid records."""
    keys = {"source": {"on_change": "replace"}, "load_type": "cdc", "on_invalid": "quarantine"}
    shop.bronze("orders", "id LONG!; n LONG; at LONG; op_type STRING", **keys)
    shop.silver(
        "orders",
        "bronze_orders",
        "id LONG!; n LONG",
        "cdc_merge",
        watermark_col="at",
        on_invalid="quarantine",
    )
    shop.gold("total", ["silver_orders"], "n LONG", "select sum(n) n from silver_orders")
    shop.land("orders/a.json", jsonl(event(1, 1, 1), event(2, 2, 1)))
    shop.land(
        "orders/b.json",
        jsonl(event(1, 4, 2), event(3, 8, 1), event(4, "bad", 1), event(5, 1, 1, "?")),
    )


def second_delivery(shop):
    """Replace one file and add another, with records for both quarantines."""
    shop.land("orders/b.json", jsonl(event(4, 16, 1), event(6, "worse", 1)))
    shop.land("orders/c.json", jsonl(event(2, None, 2, "D"), event(7, 32, 1), event(8, 1, 1, "!")))


def copy_of(shop, root):
    """Copy a project with its lake to `root`, and return the copy."""
    shutil.copytree(shop.root, root)
    copy = Shop(root, shop.spark)
    copy.clock = shop.clock
    return copy


def contents(shop):
    """Return, by entity, the rows of its table and its quarantine in a form that copies share."""
    rows_by_entity = {}
    for name in ENTITIES:
        table_rows = _describe_records(shop.records(name))
        quarantined_rows = _describe_records(shop.quarantine(name))
        rows_by_entity[name] = (table_rows, quarantined_rows)
    return rows_by_entity


def _describe_records(records):
    """Return records as sorted texts, without the times of writing and the project's folder."""
    rows = []
    for record in records:
        stable = {key: value for key, value in record.items() if key not in _UNSTABLE}
        stable["_source_file"] = Path(record.get("_source_file") or "").name
        if '"_ingested_at"' in stable.get("_record", ""):
            stable["_record"] = stable["_record"].partition(',"_ingested_at"')[0]
        rows.append((repr(stable),))
    return in_order(rows)


class Crash(BaseException):
    """Stands for a kill. It is no `Exception`, so a run does not handle it as a failure."""


@contextmanager
def crashing_after(step):
    """Make a run in the block raise `Crash`, if it gets through this step of a write."""
    original = getattr(FlowRun, step)

    def crashing(self, *arguments):
        original(self, *arguments)
        raise Crash

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(FlowRun, step, crashing)
        yield


@contextmanager
def crash_after(step):
    """Crash a run in the block after this step of a write, and fail if none gets that far."""
    with pytest.raises(Crash), crashing_after(step):
        yield
