"""The limit: the shortest DuckDB and deltalake script that gives the same tables.

It checks and records nothing.
"""

import json
import sys
from pathlib import Path

import duckdb
from deltalake import DeltaTable, write_deltalake

order = json.loads(sys.argv[1])
duckdb.sql("SET TimeZone = 'UTC'")
for feed in order["feeds"]:
    name = feed["name"]
    columns = feed["columns"]
    bronze, silver, gold = (
        str(Path(".lake", tier, name).absolute()) for tier in ("bronze", "silver", "gold")
    )
    new = duckdb.read_csv(
        f"landing/{name}/{order['files']}", header=True, columns=columns, filename="_source_file"
    )
    stamps = f"DATE '{order['date']}' AS _ingested_date, now() AS _ingested_at"
    new = new.select(f"*, {stamps}").to_arrow_table()
    write_deltalake(bronze, new, mode="append", partition_by=["_ingested_date"])
    if feed["last_tier"] == "bronze":
        continue
    kept = "* EXCLUDE (op_type), op_type = 'D' AS is_deleted" if feed["cdc"] else "*"
    newest = "row_number() OVER (PARTITION BY id ORDER BY updated_at DESC) = 1"
    latest = duckdb.sql(f"SELECT {kept} FROM new QUALIFY {newest}").to_arrow_table()
    if Path(silver).exists():
        merge = DeltaTable(silver).merge(latest, "old.id = new.id", "new", "old")
        merge = merge.when_matched_update_all("new.updated_at >= old.updated_at")
        merge.when_not_matched_insert_all().execute()
    else:
        write_deltalake(silver, latest)
    duckdb.read_parquet(DeltaTable(silver).file_uris()).create_view(f"silver_{name}")
    totals = duckdb.sql(Path(f"flows/gold/{name}/query.sql").read_text())
    write_deltalake(
        gold,
        totals.select("* REPLACE (amount_cents::LONG AS amount_cents)").to_arrow_table(),
        mode="overwrite",
    )
