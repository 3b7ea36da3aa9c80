"""Builds projects on disk, runs them on the shared session, and reads tables without Spark."""

import json
import os
import subprocess
import sys
import time
import uuid
from datetime import date
from pathlib import Path

import pyarrow as pa
import yaml
from click.testing import CliRunner
from deltalake import DeltaTable, QueryBuilder

from dkops_assets import load_project
from dkops_assets.cli.main import dkops

REPOSITORY = Path(__file__).resolve().parent.parent
DKOPS = str(Path(sys.executable).with_name("dkops"))


def columns(spec):
    """Return contract columns for a text such as "id LONG!; note STRING".

    A "!" marks a required column. A list of columns is returned as it is.
    """
    if not isinstance(spec, str):
        return spec
    declared = [part.split(maxsplit=1) for part in spec.split(";")]
    return [
        {"name": name, "type": kind.removesuffix("!"), "nullable": not kind.endswith("!")}
        for name, kind in declared
    ]


def jsonl(*records):
    """Return the text of a JSON lines file that holds the records."""
    return "".join(f"{json.dumps(record, ensure_ascii=False)}\n" for record in records)


def read_table(location, storage_options=None):
    """Return a Delta table's rows as dictionaries, or no rows if there is no table."""
    if not DeltaTable.is_deltatable(str(location), storage_options):
        return []
    table = DeltaTable(location, storage_options=storage_options)
    # Only the query engine of `deltalake` reads deletion vectors.
    result = QueryBuilder().register("t", table).execute("SELECT * FROM t")
    return pa.table(result.read_all()).to_pylist()


def in_order(rows):
    """Return tuples in sorted order, with None after every other value."""
    return sorted(rows, key=lambda row: [(value is None, value) for value in row])


def _expand_inputs(inputs):
    """Return the input entries of a contract, where a name stands for an entry with that entity."""
    return [{"entity": entry} if isinstance(entry, str) else entry for entry in inputs]


class Shop:
    """A project on disk, or one domain's folder, that a test writes, runs and reads.

    The methods that write contracts take columns as a `spec` for `columns`, and add any other
    keyword arguments to the contract.

        shop.bronze("orders", "id LONG!; note STRING")
        shop.land("orders/a.json", jsonl({"id": 1, "note": "gift"}))
        shop.run()
        assert shop.rows("bronze_orders", "id note") == [(1, "gift")]

    Args:
        root: The folder, which is created if it is missing.
        spark: A function that returns the session, so that only tests that need one start it.
    """

    def __init__(self, root, spark=None):
        self.root = Path(root)
        self.spark = spark
        self.root.mkdir(parents=True, exist_ok=True)
        self.clock = time.time() - 100_000  # When the last file landed.

    def write(self, name, content):
        """Write a file of the project and return its path.

        A dictionary or list becomes JSON if the name ends in .json, and YAML otherwise.
        """
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, dict | list):
            if path.suffix == ".json":
                content = json.dumps(content, indent=2)
            else:
                content = yaml.safe_dump(content)
        if not isinstance(content, bytes):
            content = content.encode()
        path.write_bytes(content)
        return path

    def table(self, tier, name, spec, **keys):
        """Write a table contract, and return the path by which an ingestion contract names it."""
        self.write(f"tables/{tier}/{name}.json", {"name": name, "columns": columns(spec), **keys})
        return f"../../tables/{tier}/{name}.json"

    def bronze(self, name, spec, format="json", source=(), table=(), **keys):
        """Write the contracts of a Bronze table that loads the folder landing/NAME.

        `source` has more keys for the source, and `table` more for the table contract.
        """
        source = {"format": format, "path": f"{{path.landing}}/{name}", **dict(source)}
        target = self.table("bronze", name, spec, **dict(table))
        contract = {"name": name, "source": source, "destination_contract": target}
        self.write(f"ingestion/batch/{name}.json", contract | keys)

    def silver(
        self, name, source, spec, strategy="full_merge", merge_keys=("id",), table=(), **keys
    ):
        """Write the contracts of a Silver table that reads an entity such as bronze_orders."""
        source_tier, source_name = source.split("_", 1)
        contract = {
            "name": name,
            "strategy": strategy,
            "merge_keys": list(merge_keys),
            "source_contract": f"../../tables/{source_tier}/{source_name}.json",
            "destination_contract": self.table("silver", name, spec, **dict(table)),
        }
        self.write(f"ingestion/silver/{name}.json", contract | keys)

    def gold(self, name, inputs, spec, sql=None, python=None, **keys):
        """Write a Gold flow from a query, or from the text of a module with a function `build`.

        Each of `inputs` is an entity's name or a whole input entry.
        """
        folder = f"flows/gold/{name}"
        if python:
            self.write(f"{folder}/build.py", python)
            code = {"python": "build.py:build"}
        else:
            self.write(f"{folder}/query.sql", sql)
            code = {"sql": "query.sql"}
        output = {"entity": f"gold_{name}", "tier": "gold", "columns": columns(spec)} | code | keys
        contract = {"inputs": _expand_inputs(inputs), "outputs": [output]}
        self.write(f"{folder}/settings.yaml", {"data_contract": contract})

    def consumer(self, name, *inputs, **keys):
        """Write a consumer's contract. Each input is an entity's name or a whole entry."""
        contract = {"inputs": _expand_inputs(inputs)} | keys
        self.write(f"consumers/{name}.yaml", {"data_contract": contract})

    def land(self, name, content):
        """Put a file in Landing, dated in the past but after the one before. Return its path."""
        path = self.write(f"landing/{name}", content)
        self.clock += 5
        os.utime(path, (self.clock, self.clock))
        return path

    def today(self, day):
        """Return the date of a day of the tests' calendar, in which day 1 is 2026-05-01."""
        return date(2026, 5, day)

    def project(self):
        return load_project(self.root)

    def engine(self):
        """Return a new engine on the project as it is now, with the test's session if any."""
        from dkops_assets.engine.session import Engine

        return Engine(self.project(), self.spark() if self.spark else None)

    def allow_gold_from_bronze(self):
        """Let the Gold of a project with no policy read Bronze, or only copy its input."""
        if (self.root / "flows/gold").exists() and not list(self.root.glob("governance.*")):
            self.write("governance.yaml", {"rules": {"layer_order": "off", "gold_is_thin": "off"}})

    def run(self, *names, day=1, failing=(), **options):
        """Run the named entities and consumers, or all, without Dagster.

        Exactly those in `failing` must fail. Returns the outcomes by name.
        """
        from dkops_assets.runner.export_run import publish
        from dkops_assets.runner.materialize import materialize
        from dkops_assets.state.run_options import RunOptions

        self.allow_gold_from_bronze()
        engine = self.engine()
        outcomes = {}
        options = RunOptions(uuid.uuid4().hex, self.today(day), **options)
        for entity in engine.project.graph.entities.values():
            if not entity.external and (entity.name in names or not names):
                outcomes[entity.name] = materialize(engine, entity, options)
        for consumer in engine.project.graph.consumers:
            if consumer.exports and (consumer.name in names or not names):
                outcomes[consumer.name] = publish(engine, consumer, options)
        errors = {
            name: outcome.error for name, outcome in outcomes.items() if outcome.status == "failed"
        }
        assert set(errors) == set(failing), errors
        return outcomes

    def cli(self, *arguments, status=0):
        """Call a command in this process, and assert its exit status.

        Returns click's result, which has `stdout`, `stderr` and `output`.
        """
        result = CliRunner().invoke(
            dkops, [*map(str, arguments), "--project", str(self.root)], catch_exceptions=False
        )
        assert result.exit_code == status, result.output
        return result

    def command(self, *arguments, status=0, env=None):
        """Call a command in a new process, and assert its exit status and no traceback."""
        line = [DKOPS, *map(str, arguments), "--project", str(self.root)]
        done = subprocess.run(
            line, capture_output=True, text=True, timeout=900, env=os.environ | (env or {})
        )
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stdout + done.stderr
        return done

    def location(self, name):
        return self.project().entity(name).place.location

    def delta(self, name):
        return DeltaTable(self.location(name))

    def records(self, name):
        """Return the rows of an entity's table as dictionaries."""
        return read_table(self.location(name))

    def quarantine(self, name):
        """Return the rows of an entity's quarantine as dictionaries."""
        return read_table(self.project().entity(name).quarantine.location)

    def rows(self, name, fields):
        """Return an entity's rows as sorted tuples of some fields, named as in "id note"."""
        field_names = fields.split()
        rows = []
        for record in self.records(name):
            rows.append(tuple(record[field] for field in field_names))
        return in_order(rows)


def said(outcome):
    """Return an outcome's warnings and error as one text."""
    return "\n".join([*outcome.warnings, outcome.error or ""])
