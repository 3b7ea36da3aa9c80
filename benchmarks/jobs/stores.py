"""Times a merge of 100 rows through each store, into tables of the given sizes in bytes, in one warm JVM."""

import json
import sys
import time
from dataclasses import replace
from pathlib import Path

from dkops_assets import TableWriter, load_project
from dkops_assets.engine.session import Engine
from dkops_assets.tables import data_files

repeats, sizes = int(sys.argv[1]), json.loads(sys.argv[2])
data_files.SMALL_BYTES = sys.maxsize  # so that the library also takes a table that it would leave
VALUES = {"id": "id", "n": "xxhash64(id, {0})", "code": "hex(hash(id, {0}))", "city": "string(id % 50)"}
BYTES_A_ROW = 21  # as Parquet holds these values
columns = [{"name": name, "type": "LONG" if name in ("id", "n") else "STRING"} for name in VALUES]
cases = {
    (store, label): f"t{at}_{store[-4:]}" for at, label in enumerate(sizes) for store in ("deltalake", "delta-spark")
}
Path("tables/silver").mkdir(parents=True, exist_ok=True)
for name in cases.values():
    table = {"name": name, "columns": columns, "properties": {"delta.enableDeletionVectors": "true"}}  # as Silver has
    Path(f"tables/silver/{name}.json").write_text(json.dumps(table))

auto = load_project(".")
environment = auto.settings.environment
spark_only = environment.model_copy(update={"spark": environment.spark.model_copy(update={"commits": "spark"})})
projects = {"deltalake": auto, "delta-spark": replace(auto, settings=replace(auto.settings, environment=spark_only))}
spark, figures = Engine(auto).spark, {}
for number in range(-1, repeats + 1):  # the table is loaded, and one merge warms the JVM
    for (store, label), name in cases.items():
        rows, writer = max(100, sizes[label] // BYTES_A_ROW), TableWriter(spark, projects[store], f"silver_{name}")
        frame = spark.range(0, rows, 1 if number < 0 else rows // 100)
        frame = frame.selectExpr(*(f"{value.format(number)} AS {column}" for column, value in VALUES.items()))
        began = time.perf_counter()
        outcome = writer.overwrite(frame) if number < 0 else writer.upsert(frame, ["id"])
        assert number < 0 or (outcome.details["store"], outcome.row_count) == (store, rows)
        if number > 0:
            figures.setdefault(f"{store}, {label}", []).append(time.perf_counter() - began)
print(json.dumps(figures))
