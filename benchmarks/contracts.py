"""Writes a side's project. It is in DKOps' layout, so DKOps and this product read the same."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

CATALOGS = {tier: tier for tier in ("bronze", "silver", "gold")}
_STAMPS = {"_ingested_at": "TIMESTAMP", "_ingested_date": "DATE", "_source_file": "STRING"}
_LIMITS = {"max_invalid_fraction": 0.01, "min_rows": 1, "max_rows": 10**9, "usual_rows": [0.7, 1.5]}
_TOTALS = {"region": "STRING", "status": "STRING", "orders": "LONG", "amount_cents": "LONG"}


@dataclass(frozen=True)
class Feed:
    """A folder of Landing, and the tables that are built from it."""

    name: str
    columns: dict[str, str]
    format: str = "csv"
    last_tier: str = "bronze"
    is_cdc: bool = False
    is_partitioned: bool = True  # Bronze, by the day of the load, as DKOps' contracts are
    quarantines: bool = False  # an invalid record does not fail the load
    has_limits: bool = False  # `expect` sets every limit on a delivery, and none is broken
    warns: bool = False  # Silver has a check that only warns, and that 1% of the rows break

    @property
    def results(self) -> dict[str, dict[str, str]]:
        """The columns of each table that must be equal on all sides, by tier."""
        if self.last_tier == "bronze":
            return {"bronze": self.columns}
        silver = {name: kind for name, kind in self.columns.items() if name != "op_type"}
        if self.is_cdc:
            silver["is_deleted"] = "BOOLEAN"
        if self.last_tier == "silver":
            return {"silver": silver}
        return {"silver": silver, "gold": _TOTALS}


def write_project(root: Path, feeds: Sequence[Feed]) -> None:
    files = _describe_settings(root)
    read_by_report = []
    for feed in feeds:
        files |= _describe_bronze(feed)
        if "silver" in feed.results:
            files |= _describe_silver(feed)
        if "gold" in feed.results:
            files |= _describe_gold(feed)
            read_by_report.append({"entity": f"gold_{feed.name}"})
    if read_by_report:
        files["consumers/report.yaml"] = {"data_contract": {"inputs": read_by_report}}
    write_files(root, files)


def write_files(root: Path, files: dict[str, Any]) -> None:
    """Write each content under its name below `root`, in the format of the name's suffix."""
    serializers = {
        ".json": json.dumps,
        ".yaml": yaml.safe_dump,
        ".yml": yaml.safe_dump,
        ".sql": str,
    }
    for name, content in files.items():
        file = root / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(serializers[file.suffix](content))


def write_gold_query(root: Path, feed: Feed, condition: str) -> None:
    """Edit a feed's Gold query, so that it counts only the rows that meet an SQL condition."""
    write_files(
        root, {f"flows/gold/{feed.name}/query.sql": _format_gold_query(feed, f" WHERE {condition}")}
    )


def _describe_settings(root: Path) -> dict[str, Any]:
    environment = {
        "env": "local",
        "env_short": "l",
        "catalogs": CATALOGS,
        "paths": {"landing": str(root / "landing")},
    }
    return {
        "config/config.json": {
            "EXECUTION_ENVIRONMENT": "local",
            "DATABRICKS_TARGET": "local",
            "SPARK_WAREHOUSE_DIR": str(root / ".lake"),
            "LOG_DIR": str(root / "logs"),
            "environments": {"local": environment},
        }
    }


def _list_columns(columns: dict[str, str]) -> list[dict[str, str]]:
    return [{"name": name, "type": kind} for name, kind in columns.items()]


def _describe_table(tier: str, feed: Feed, columns: dict[str, str]) -> dict[str, Any]:
    # A comment with an apostrophe would be skipped by DKOps.
    commented = [
        column | {"comment": f"The {column['name']} of the order."}
        for column in _list_columns(columns)
    ]
    return {
        "catalog": f"{{catalog.{tier}}}",
        "schema": tier,
        "name": feed.name,
        "columns": commented,
    }


def _describe_bronze(feed: Feed) -> dict[str, Any]:
    table = _describe_table("bronze", feed, feed.columns)
    table["columns"] += _list_columns(_STAMPS)
    if feed.is_partitioned:
        table["partitions"] = ["_ingested_date"]
    source = {
        "format": feed.format,
        "path": f"{{path.landing}}/{feed.name}",
        "schema": _list_columns(feed.columns),  # spares DKOps a pass to infer it
    }
    if feed.format == "csv":
        source["options"] = {"header": "true"}
    if feed.format == "xml":
        source["records"] = "order"
    ingestion = {
        "name": f"{feed.name}_raw",
        "load_type": "cdc" if feed.is_cdc else "incremental",
        "source": source,
        "destination_contract": f"../../tables/bronze/{feed.name}.json",
    }
    if feed.quarantines:
        ingestion["on_invalid"] = "quarantine"
    if feed.has_limits:
        ingestion["expect"] = _LIMITS
    return {
        f"tables/bronze/{feed.name}.json": table,
        f"ingestion/batch/{feed.name}.json": ingestion,
    }


def _describe_silver(feed: Feed) -> dict[str, Any]:
    table = _describe_table("silver", feed, feed.results["silver"])
    if feed.warns:
        table["checks"] = [{"name": "has_quantity", "expr": "quantity > 0"}]
    return {
        f"tables/silver/{feed.name}.json": table,
        f"ingestion/silver/{feed.name}.json": {
            "name": feed.name,
            "strategy": "cdc_merge" if feed.is_cdc else "full_merge",
            "source_contract": f"../../tables/bronze/{feed.name}.json",
            "destination_contract": f"../../tables/silver/{feed.name}.json",
            "merge_keys": ["id"],
            "watermark_col": "updated_at",
        },
    }


def _describe_gold(feed: Feed) -> dict[str, Any]:
    """Describe a Gold flow.

    DKOps has no flows, so its pipeline reads the query and the table from this folder.
    """
    folder = f"flows/gold/{feed.name}"
    output = {
        "entity": f"gold_{feed.name}",
        "tier": "gold",
        "sql": "query.sql",
        "contract": "table.json",
    }
    contract = {"inputs": [{"entity": f"silver_{feed.name}"}], "outputs": [output]}
    where = " WHERE NOT is_deleted" if feed.is_cdc else ""
    return {
        f"{folder}/table.json": _describe_table("gold", feed, _TOTALS),
        f"{folder}/settings.yaml": {"data_contract": contract},
        f"{folder}/query.sql": _format_gold_query(feed, where),
    }


def _format_gold_query(feed: Feed, where: str) -> str:
    return (
        "SELECT region, status, count(*) AS orders, sum(amount_cents) AS amount_cents\n"
        f"FROM silver_{feed.name}{where} GROUP BY region, status\n"
    )
