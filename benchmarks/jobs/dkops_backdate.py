"""Gives a Bronze table that DKOps loaded today the partitions of daily runs, without running it once for each.

On each day DKOps copies all that is in Landing into that day's partition.
"""

import sys

from DKOps.launcher import Launcher

location, *dates = sys.argv[1:]
spark = Launcher("config/config.json").spark
loaded = spark.read.option("versionAsOf", 0).load(location, "delta").drop("_ingested_date").cache()
for number, date in enumerate(dates):
    landed = loaded.where(f"date(updated_at) <= '{date}'").selectExpr("*", f"DATE '{date}' AS _ingested_date")
    landed.write.save(location, "delta", "append" if number else "overwrite", "_ingested_date")
spark.stop()
