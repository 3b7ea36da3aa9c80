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
    """'id LONG!; note STRING' as contract columns; ! marks a required one."""
    if not isinstance(spec, str):
        return spec
    declared = [part.split(maxsplit=1) for part in spec.split(";")]
    return [
        {"name": name, "type": kind.removesuffix("!"), "nullable": kind[-1] != "!"}
        for name, kind in declared
    ]


def jsonl(*records):
    return "".join(f"{json.dumps(record, ensure_ascii=False)}\n" for record in records)


def read_table(location, storage_options=None):
    if not DeltaTable.is_deltatable(str(location), storage_options):
        return []
    table = DeltaTable(location, storage_options=storage_options)
    return pa.table(
        QueryBuilder().register("t", table).execute("SELECT * FROM t").read_all()
    ).to_pylist()


def in_order(rows):
    return sorted(rows, key=lambda row: [(value is None, value) for value in row])


class Shop:
    """A project, or one domain's folder.

    `spark` is a function, so that only tests that need a session start one.
    """

    def __init__(self, root, spark=None):
        self.root, self.spark = Path(root), spark
        self.root.mkdir(parents=True, exist_ok=True)
        self.clock = time.time() - 100_000

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, dict | list):
            content = (
                json.dumps(content, indent=2) if path.suffix == ".json" else yaml.safe_dump(content)
            )
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def table(self, tier, name, spec, **keys):
        self.write(f"tables/{tier}/{name}.json", {"name": name, "columns": columns(spec), **keys})
        return f"../../tables/{tier}/{name}.json"

    def bronze(self, name, spec, format="json", source=(), table=(), **keys):
        source = {"format": format, "path": f"{{path.landing}}/{name}", **dict(source)}
        target = self.table("bronze", name, spec, **dict(table))
        self.write(
            f"ingestion/batch/{name}.json",
            {"name": name, "source": source, "destination_contract": target} | keys,
        )

    def silver(
        self, name, source, spec, strategy="full_merge", merge_keys=("id",), table=(), **keys
    ):
        """`source` is an entity, such as bronze_orders."""
        contract = {
            "name": name,
            "strategy": strategy,
            "merge_keys": list(merge_keys),
            "source_contract": "../../tables/{}/{}.json".format(*source.split("_", 1)),
            "destination_contract": self.table("silver", name, spec, **dict(table)),
        }
        self.write(f"ingestion/silver/{name}.json", contract | keys)

    def gold(self, name, inputs, spec, sql=None, python=None, **keys):
        """Write a Gold flow from a query, or from the text of a module with a function `build`.

        Each of `inputs` is an entity's name or a whole input entry.
        """
        self.write(f"flows/gold/{name}/{'build.py' if python else 'query.sql'}", python or sql)
        code = {"python": "build.py:build"} if python else {"sql": "query.sql"}
        output = {"entity": f"gold_{name}", "tier": "gold", "columns": columns(spec)} | code | keys
        inputs = [{"entity": entry} if isinstance(entry, str) else entry for entry in inputs]
        self.write(
            f"flows/gold/{name}/settings.yaml",
            {"data_contract": {"inputs": inputs, "outputs": [output]}},
        )

    def consumer(self, name, *inputs, **keys):
        inputs = [{"entity": entry} if isinstance(entry, str) else entry for entry in inputs]
        self.write(f"consumers/{name}.yaml", {"data_contract": {"inputs": inputs} | keys})

    def land(self, name, content):
        """Dates each file in the past, after the one before."""
        path = self.write(f"landing/{name}", content)
        self.clock += 5
        os.utime(path, (self.clock, self.clock))
        return path

    def today(self, day):
        return date(2026, 5, day)

    def project(self):
        return load_project(self.root)

    def engine(self):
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
        engine, outcomes = self.engine(), {}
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
        """Calls a command in this process. The result has `stdout`, `stderr` and `output`."""
        result = CliRunner().invoke(
            dkops, [*map(str, arguments), "--project", str(self.root)], catch_exceptions=False
        )
        assert result.exit_code == status, result.output
        return result

    def command(self, *arguments, status=0, env=None):
        """Calls a command in a process of its own."""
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
        return read_table(self.location(name))

    def quarantine(self, name):
        return read_table(self.project().entity(name).quarantine.location)

    def rows(self, name, fields):
        return in_order(
            tuple(record[field] for field in fields.split()) for record in self.records(name)
        )


def said(outcome):
    return "\n".join([*outcome.warnings, outcome.error or ""])
