"""Landing to Bronze with dlt, by its quickest documented way.

DuckDB reads the CSV, and Arrow batches become Parquet. The script runs in dlt's own environment.
Like this product, it loads only the files that are new.
"""

import json
import sys
from pathlib import Path

import dlt
from dlt.sources.filesystem import filesystem, read_csv_duckdb

order = json.loads(sys.argv[1])
resources = []
for name, columns in order["feeds"].items():
    folder = Path("landing", name).absolute()
    new_only = dlt.sources.incremental("modification_date")
    files = filesystem(folder.as_uri(), file_glob="*.csv", incremental=new_only)
    files = files.with_name(f"{name}_files")
    rows = files | read_csv_duckdb(
        chunk_size=500_000, use_pyarrow=True, header=True, columns=columns
    )
    resources.append(rows.with_name(name))

pipeline = dlt.pipeline(
    "orders", destination=dlt.destinations.duckdb(order["database"]), dataset_name="bronze"
)
print(pipeline.run(resources, loader_file_format="parquet"))
