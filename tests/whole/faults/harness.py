"""A delivery that takes every step of a write, and the tools to interrupt it and compare lakes."""

import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest

from dkops_assets.runner.flow_run import FlowRun
from tests.support import Shop, in_order, jsonl

STEPS = ("_record_intent", "_write_quarantine", "_write_table", "_record_cursor")
ENTITIES = ("bronze_orders", "silver_orders", "gold_total")
_UNSTABLE = {"_ingested_at", "_quarantined_at", "_silver_created_at", "_silver_modified_at", "_row"}


def event(id, n, at, op="U"):
    return {"id": id, "n": n, "at": at, "op_type": op}


def first_delivery(shop):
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
    """Replaces a file, adds one, and sends rows to both quarantines."""
    shop.land("orders/b.json", jsonl(event(4, 16, 1), event(6, "worse", 1)))
    shop.land("orders/c.json", jsonl(event(2, None, 2, "D"), event(7, 32, 1), event(8, 1, 1, "!")))


def copy_of(shop, root):
    shutil.copytree(shop.root, root)
    copy = Shop(root, shop.spark)
    copy.clock = shop.clock
    return copy


def contents(shop):
    """Return the rows of every table and quarantine, without times of writing and folders."""

    def stable(records):
        named = ({**r, "_source_file": Path(r.get("_source_file") or "").name} for r in records)
        kept = (
            {key: value for key, value in record.items() if key not in _UNSTABLE}
            for record in named
        )
        for record in (found := list(kept)):
            if '"_ingested_at"' in record.get("_record", ""):
                record["_record"] = record["_record"].partition(',"_ingested_at"')[0]
        return in_order((repr(record),) for record in found)

    return {name: (stable(shop.records(name)), stable(shop.quarantine(name))) for name in ENTITIES}


class Crash(BaseException):
    pass


@contextmanager
def crashing_after(step):
    """Ends a run as a kill would, if it reaches this step of a write."""
    original = getattr(FlowRun, step)

    def crashing(self, *arguments):
        original(self, *arguments)
        raise Crash

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(FlowRun, step, crashing)
        yield


@contextmanager
def crash_after(step):
    with pytest.raises(Crash), crashing_after(step):
        yield
