import json
import threading

from dkops_assets.runner import parallel_flows
from tests.support import jsonl


def test_independent_flows_overlap_and_a_failure_holds_back_only_its_readers(shop, spark, monkeypatch):
    for name in "abc":
        shop.bronze(name, "id LONG")
        shop.land(f"{name}/1.json", jsonl({"id": "bad" if name == "c" else 1}))
    for name in "bc":
        shop.silver(name, f"bronze_{name}", "id LONG")
    materialize, together = parallel_flows.materialize, threading.Barrier(2, timeout=120)

    def meeting(engine, entity, *rest):
        if entity.name in ("bronze_b", "bronze_c"):
            together.wait()
        return materialize(engine, entity, *rest)

    monkeypatch.setattr(parallel_flows, "materialize", meeting)
    assets = json.loads(shop.cli("run", "--json", status=1).stdout)["assets"]
    others = {asset["entity"]: asset["status"] for asset in assets if asset["status"] != "written"}
    assert others == {"bronze_c": "failed", "silver_c": "skipped"}
    assert shop.rows("silver_b", "id") == [(1,)]
    assert not list(shop.root.glob(".lake/*/silver/c"))
