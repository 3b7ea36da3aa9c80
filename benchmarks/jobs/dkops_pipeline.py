"""Landing to Gold with DKOps, by the calls that its README shows. Runs in DKOps' environment."""

import sys
from pathlib import Path

from DKOps.ingestion.engine import IngestionEngine
from DKOps.launcher import Launcher
from DKOps.table_governance import TableReader, TableWriter, load_contract

spark = Launcher("config/config.json").spark
engine = IngestionEngine.from_launcher(
    bronze_contracts_dir="ingestion/batch",
    silver_contracts_dir="ingestion/silver",
    tables_base_dir=".",
    ops_path=str(Path(".lake/_ops/control").absolute()),
)
failed = engine.ingest_bronze() + engine.promote_silver()
if failed:
    sys.exit(f"Failed: {', '.join(failed)}")

for flow in sorted(Path("flows/gold").iterdir()):
    silver = TableReader(load_contract(f"tables/silver/{flow.name}.json")).read()
    silver.createTempView(f"silver_{flow.name}")
    writer = TableWriter(load_contract(flow / "table.json"))
    writer.overwrite(spark.sql((flow / "query.sql").read_text()))
spark.stop()
