"""Spark's own write of a Delta table as one CSV file for each value of `shop`."""

import sys

from dkops_assets import load_project
from dkops_assets.engine.session import Engine

project = load_project(".")
rows = Engine(project).spark.read.format("delta").load(project.entity("gold_orders").place.location)
rows.repartition("shop").write.partitionBy("shop").csv(sys.argv[1], mode="overwrite", header=True)
