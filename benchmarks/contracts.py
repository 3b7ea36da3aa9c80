"""One project in DKOps' layout, which every side is given."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

_STAMPS = {"_ingested_at": "TIMESTAMP", "_ingested_date": "DATE", "_source_file": "STRING"}
_TOTALS = {"region": "STRING", "status": "STRING", "orders": "LONG", "amount_cents": "LONG"}


@dataclass(frozen=True)
class Feed:
    name: str
    columns: dict[str, str]
    format: str = "csv"
    strategy: str | None = None  # without one, the feed ends in Bronze
    records: str | None = None

    @property
    def results(self) -> dict[str, dict[str, str]]:
        """The tables that must be equal on all sides, by tier, with their columns."""
        if not self.strategy:
            return {"bronze": self.columns}
        silver = {name: kind for name, kind in self.columns.items() if name != "op_type"}
        return {"silver": silver | ({"is_deleted": "BOOLEAN"} if self.is_cdc else {}), "gold": _TOTALS}

    @property
    def is_cdc(self) -> bool:
        return self.strategy == "cdc_merge"


def write_project(root: Path, feeds: Sequence[Feed]) -> None:
    environment = {
        "env": "local",
        "env_short": "l",
        "catalogs": {tier: tier for tier in ("bronze", "silver", "gold")},
        "paths": {"landing": str(root / "landing")},
    }
    files: dict[str, Any] = {
        "config/config.json": {
            "EXECUTION_ENVIRONMENT": "local",
            "DATABRICKS_TARGET": "local",
            "SPARK_WAREHOUSE_DIR": str(root / ".lake"),
            "LOG_DIR": str(root / "logs"),
            "environments": {"local": environment},
        }
    }
    for feed in feeds:
        files |= _bronze(feed) | (silver_contracts(feed) | _gold(feed) if feed.strategy else {})
    if read := [{"entity": f"gold_{feed.name}"} for feed in feeds if feed.strategy]:
        files["consumers/report.yaml"] = {"data_contract": {"inputs": read}}
    for name, content in files.items():
        (file := root / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text({".json": json.dumps, ".yaml": yaml.safe_dump, ".sql": str}[file.suffix](content))


def _commented(columns: dict[str, str]) -> list[dict[str, str]]:
    """Without an apostrophe, which makes DKOps skip the comment."""
    return [{"name": name, "type": kind, "comment": f"The {name} of the order."} for name, kind in columns.items()]


def typed(columns: dict[str, str]) -> list[dict[str, str]]:
    return [{"name": name, "type": kind} for name, kind in columns.items()]


def _table(tier: str, feed: Feed, columns: list[dict[str, str]]) -> dict[str, Any]:
    return {"catalog": f"{{catalog.{tier}}}", "schema": tier, "name": feed.name, "columns": columns}


def _bronze(feed: Feed) -> dict[str, Any]:
    table = _table("bronze", feed, _commented(feed.columns) + typed(_STAMPS))
    source = {
        "format": feed.format,
        "path": f"{{path.landing}}/{feed.name}",
        "options": {"header": "true"} if feed.format == "csv" else {},
        "schema": typed(feed.columns),  # spares DKOps a pass to infer it
    } | ({"records": feed.records} if feed.records else {})
    return {
        f"tables/bronze/{feed.name}.json": table | {"partitions": ["_ingested_date"]},
        f"ingestion/batch/{feed.name}.json": {
            "name": f"{feed.name}_raw",
            "load_type": "cdc" if feed.is_cdc else "incremental",
            "source": source,
            "destination_contract": f"../../tables/bronze/{feed.name}.json",
        },
    }


def silver_contracts(feed: Feed) -> dict[str, Any]:
    return {
        f"tables/silver/{feed.name}.json": _table("silver", feed, _commented(feed.results["silver"])),
        f"ingestion/silver/{feed.name}.json": {
            "name": feed.name,
            "strategy": feed.strategy,
            "source_contract": f"../../tables/bronze/{feed.name}.json",
            "destination_contract": f"../../tables/silver/{feed.name}.json",
            "merge_keys": ["id"],
            "watermark_col": "updated_at",
        },
    }


def _gold(feed: Feed) -> dict[str, Any]:
    """DKOps has no flows: its pipeline reads the query and the table contract from the flow's folder."""
    folder = f"flows/gold/{feed.name}"
    output = {"entity": f"gold_{feed.name}", "tier": "gold", "sql": "query.sql", "contract": "table.json"}
    return {
        f"{folder}/table.json": _table("gold", feed, _commented(_TOTALS)),
        f"{folder}/settings.yaml": {
            "data_contract": {"inputs": [{"entity": f"silver_{feed.name}"}], "outputs": [output]}
        },
        f"{folder}/query.sql": (
            "SELECT region, status, count(*) AS orders, sum(amount_cents) AS amount_cents\n"
            f"FROM silver_{feed.name}{' WHERE NOT is_deleted' if feed.is_cdc else ''} GROUP BY region, status\n"
        ),
    }
