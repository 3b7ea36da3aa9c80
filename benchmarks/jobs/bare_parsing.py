"""Parses every JSON, YAML and SQL file of the project with the product's libraries, and validates nothing."""

import json
from functools import partial
from pathlib import Path

import sqlglot
import yaml

PARSERS = {
    ".json": json.loads,
    ".yaml": partial(yaml.load, Loader=yaml.CSafeLoader),
    ".sql": partial(sqlglot.parse_one, dialect="spark"),
}
for folder in ("tables", "ingestion", "flows", "consumers"):
    for file in Path(folder).rglob("*.*"):
        PARSERS[file.suffix](file.read_text())
