"""The projects of the workloads for slices, exports and erasure."""

import json
from pathlib import Path
from typing import Any

from benchmarks.contracts import Feed, silver_contracts, typed
from benchmarks.data import NARROW
from benchmarks.scenes import Scenes
from benchmarks.sides import Ours

EXPORTED_FILES = 500


def sliced_project(scenes: Scenes) -> Ours:
    side = scenes.side(Ours, "slices", [])
    orders = {"id": "LONG", "day": "DATE", "customer": "STRING", "region": "LONG", "amount_cents": "LONG"}
    _write(side.root / "tables/silver/orders.json", {"name": "orders", "columns": typed(orders)})
    query = (
        "SELECT day, region, count(DISTINCT customer) AS customers, sum(amount_cents) AS amount_cents "
        "FROM silver_orders GROUP BY day, region"
    )
    totals = {"day": "DATE", "region": "LONG", "customers": "LONG", "amount_cents": "LONG"}
    source = {"entity": "silver_orders"}
    _flow(side, "overwrite", [source], query, totals)
    _flow(side, "sliced", [source | {"slice": {"day": "day"}}], query, totals, mode="slices", slice_by=["day"])
    return side


def exporting_project(scenes: Scenes, rows: int) -> Ours:
    side = scenes.side(Ours, f"export-{rows}", [Feed("orders", NARROW)])
    side.land_only([[scenes.data.orders("orders", NARROW, rows)]])
    for name, contract in silver_contracts(Feed("orders", NARROW, strategy="full_merge")).items():
        _write(side.root / name, contract)
    query = f"SELECT {', '.join(NARROW)}, id % {EXPORTED_FILES} AS shop FROM silver_orders"
    _flow(side, "orders", [{"entity": "silver_orders"}], query, NARROW | {"shop": "LONG"})
    export = {"from": "gold_orders", "format": "csv", "path": "../site/{column.shop}.csv", "order_by": ["id"]}
    contract = {"inputs": [{"entity": "gold_orders"}], "exports": [export]}
    _write(side.root / "consumers/site.json", {"data_contract": contract})
    return side


def erasing_project(scenes: Scenes, rows: int, subjects: int) -> Ours:
    """Its saved state has no table, and a list of that many of the feed's million customers."""
    side = scenes.side(Ours, f"erasure-{rows}-{subjects}", [Feed("orders", NARROW)])
    side.land_only([[scenes.data.orders("orders", NARROW, rows)]])
    table = json.loads((file := side.root / "tables/bronze/orders.json").read_text())
    next(column for column in table["columns"] if column["name"] == "customer")["subject"] = "customer"
    _write(file, table)
    (values := side.root / "requests.txt").write_text("".join(f"customer-{n}\n" for n in range(subjects)))
    side.prepare(lambda: subjects and side.command("erase", "customer", "--file", str(values)))
    return side


def _flow(side: Ours, name: str, inputs: list[Any], query: str, columns: dict[str, str], **keys: Any) -> None:
    output = {"entity": f"gold_{name}", "tier": "gold", "sql": "query.sql", "columns": typed(columns)} | keys
    folder = side.root / "flows/gold" / name
    _write(folder / "settings.yaml", {"data_contract": {"inputs": inputs, "outputs": [output]}})
    (folder / "query.sql").write_text(query)


def _write(file: Path, content: dict[str, Any]) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(content))
