"""The floor: the shortest job that gives the same tables from clean input.

It checks and records nothing.
"""

import json
import sys
from pathlib import Path

from dkops_assets.engine.jvm.process import start_jvm_session

order = json.loads(sys.argv[1])
name = order["name"]
bronze, silver, gold = (
    str(Path(".lake", tier, name).absolute()) for tier in ("bronze", "silver", "gold")
)

with start_jvm_session(order["conf"], Path("logs")) as spark:
    options = {"rowTag": "order"} if order["format"] == "xml" else {"header": True}
    new = spark.read.load(
        f"landing/{name}/{order['files']}", order["format"], order["schema"], **options
    )
    stamps = (
        f"DATE '{order['date']}' AS _ingested_date",
        "now() AS _ingested_at",
        "_metadata.file_path AS _source_file",
    )
    new.selectExpr("*", *stamps).write.save(bronze, "delta", "append", "_ingested_date")
    if order["cdc"]:
        rank = "row_number() OVER (PARTITION BY id ORDER BY updated_at DESC) AS rank"
        latest = (
            new.selectExpr("*", "op_type = 'D' AS is_deleted", rank)
            .where("rank = 1")
            .drop("rank", "op_type")
        )
        if Path(silver).exists():
            latest.createTempView("latest")
            spark.sql(
                f"MERGE INTO delta.`{silver}` old USING latest new ON old.id = new.id "
                "WHEN MATCHED AND new.updated_at >= old.updated_at THEN UPDATE SET * "
                "WHEN NOT MATCHED THEN INSERT *"
            )
        else:
            # Our Silver has deletion vectors too.
            latest.write.option("delta.enableDeletionVectors", "true").save(silver, "delta")
        spark.read.load(silver, "delta").createTempView(f"silver_{name}")
        totals = spark.sql(Path(f"flows/gold/{name}/query.sql").read_text())
        totals.write.save(gold, "delta", "overwrite")
