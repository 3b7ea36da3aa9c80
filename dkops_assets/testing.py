"""For a domain's own test suite: assert its governance, and run a flow on given rows."""

from collections.abc import Iterable, Mapping
from datetime import date, datetime, tzinfo
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any
from zoneinfo import ZoneInfo

from dkops_assets.contracts.types.spark_types import INTEGER_BITS, VOID, Type
from dkops_assets.engine.frames import empty_frame
from dkops_assets.errors import ContractError, DataError, did_you_mean
from dkops_assets.governance.evaluation import evaluate, of_domain
from dkops_assets.graph.model import Entity, Key, input_named
from dkops_assets.graph.project import inspect_project, load_project
from dkops_assets.graph.technical_columns import BATCH, FILE_ID, LOAD, ROW, technical_columns

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

    from dkops_assets.engine.session import Engine

__all__ = ["assert_governed", "run_flow"]

Rows = Iterable[Mapping[str, Any]]
_FROM_TEXT = {
    "DATE": date.fromisoformat,
    "TIMESTAMP": datetime.fromisoformat,
    "TIMESTAMP_NTZ": datetime.fromisoformat,
}


def assert_governed(
    project_dir: str | Path, domain: str | None = None, *, env: str | None = None
) -> None:
    """Fails, listing the errors, where `dkops check` would exit with 1. Needs no Spark."""
    __tracebackhide__ = True  # pytest then points at the caller
    project = inspect_project(project_dir, env)
    findings = of_domain(project, evaluate(project).findings, domain)
    if errors := [
        f"{finding} [{finding.rule}]" for finding in findings if finding.severity == "error"
    ]:
        raise AssertionError("\n".join(errors))


def run_flow(
    project_dir: str | Path,
    entity: str,
    inputs: Mapping[str, Rows],
    *,
    env: str | None = None,
    spark: "SparkSession | None" = None,
) -> list[dict[str, Any]]:
    """The rows that a flow or a promotion makes of these rows, validated by its contract. No table is touched.

    Inputs are named as in SQL, and typed by their contracts. A column that a row leaves out is null. A promotion's
    rows arrive in the order given, as one delivery.
    """
    from dkops_assets.engine.session import Engine
    from dkops_assets.gold.frames import flow_frame
    from dkops_assets.validation.frame_fit import conform

    project = load_project(project_dir, env)
    flow = project.entity(entity)
    if not flow.kind.derives_rows:
        raise ContractError(
            f"{flow.name} is not a SQL or Python flow, nor a promotion, so it cannot run on given rows."
        )
    if mistakes := [
        m for m in project.mistakes if m.severity == "error" and (m.domain, m.entity) == flow.key
    ]:
        raise ContractError("\n".join(map(str, mistakes)))
    given, zone = _by_input(flow, inputs), ZoneInfo(project.settings.project.timezone)
    engine = Engine(project, spark)  # left open: the next test reuses its session
    with engine.errors():
        sources = project.graph.entities
        frames = {
            key: _frame(engine.spark, key, sources.get(key), rows, zone)
            for key, rows in given.items()
        }
        if flow.kind.promotion:
            table = _promoted(engine, flow, frames)
        else:
            with flow_frame(engine.spark, flow, frames) as result:
                table = conform(result, flow.table, flow.name).toArrow()
    rows: list[dict[str, Any]] = table.to_pylist(maps_as_pydicts="strict")
    return rows


def _promoted(engine: "Engine", flow: Entity, frames: Mapping[Key, "DataFrame"]) -> Any:
    """Silver reads tables, so the given rows become tables in scratch space."""
    from dkops_assets.operations.scratch_build import rebuilt, with_rows
    from dkops_assets.tables.staging import scratch

    with scratch(engine) as staging:
        for key, frame in frames.items():
            staging = with_rows(staging, engine.project.graph.entities[key], frame)
        rows = rebuilt(flow, staging)
        return rows.drop(*(name for name in rows.columns if name.startswith("__"))).toArrow()


def _by_input(flow: Entity, inputs: Mapping[str, Rows]) -> dict[Key, list[Mapping[str, Any]]]:
    given, wanted = {}, flow.dependencies if flow.kind.promotion else flow.inputs
    wanted = tuple({source.key: source for source in wanted}.values())
    for name, rows in inputs.items():
        if not (source := input_named(wanted, flow.key.domain, tuple(name.split(".")))):
            known = [str(source.key) for source in wanted]
            raise ContractError(f'{flow.name} has no input "{name}".{did_you_mean(name, known)}')
        given[source.key] = list(rows)
    if missing := [str(source.key) for source in wanted if source.key not in given]:
        raise ContractError(
            f"{flow.name} also reads {', '.join(missing)}. Give rows for each input, or [] for none."
        )
    return given


def _frame(
    spark: "SparkSession",
    key: Key,
    source: Entity | None,
    rows: list[Mapping[str, Any]],
    zone: tzinfo,
) -> "DataFrame":
    """A column whose type no contract gives takes that of its values."""
    import pyarrow as pa
    from pyspark.sql.pandas.types import to_arrow_type
    from pyspark.sql.types import DataType

    types: dict[str, Type] = {}
    if source:
        types = {column.name: column.data_type for column in source.table.columns}
        types |= {
            n: kind
            for n, kind in technical_columns(source.table, source.ingestion).items()
            if n not in types
        }
        if ROW in types:
            rows = [
                {BATCH: 1, LOAD: 1, FILE_ID: 1, ROW: number, **row}
                for number, row in enumerate(rows)
            ]
    names = list(dict.fromkeys([*types, *(name for row in rows for name in row)]))
    if (
        source
        and source.table.columns
        and not source.table.flag("merge_schema")
        and names[len(types) :]
    ):
        raise DataError(
            f'{key} has no column "{names[len(types)]}".{did_you_mean(names[len(types)], types)}'
        )
    if not names:
        raise DataError(f"No contract gives the columns of {key}. Give it at least one row.")
    if not rows:  # Spark Connect cannot send a table without rows
        return empty_frame(
            spark, {name: VOID if kind.is_bare else kind for name, kind in types.items()}
        )
    arrays = {}
    for name in names:
        kind = types.get(name)
        try:
            values = [_typed(row.get(name), kind, zone) if kind else row.get(name) for row in rows]
            declared = (
                DataType.fromDDL(kind.sql)
                if kind and not kind.is_bare and kind.kind != "VOID"
                else None
            )
            arrays[name] = pa.array(
                values, None if declared is None else to_arrow_type(declared, timezone="UTC")
            )
        except (ValueError, TypeError, ArithmeticError) as error:
            raise DataError(
                f"{key}.{name}: a given value is not {kind or 'like the others'}: {error}"
            ) from error
    return spark.createDataFrame(pa.table(arrays))


def _typed(value: Any, kind: Type, zone: tzinfo) -> Any:
    """Dates and times may be given as ISO text, and decimals as numbers or text."""
    if value is None or kind.is_bare:
        return value
    if isinstance(value, str) and kind.kind in _FROM_TEXT:
        value = _FROM_TEXT[kind.kind](value)
    if kind.kind == "TIMESTAMP" and isinstance(value, datetime) and not value.tzinfo:
        return value.replace(tzinfo=zone)
    if kind.kind == "DECIMAL":
        return Decimal(str(value))
    if kind.kind in INTEGER_BITS and isinstance(value, float | Decimal) and value != int(value):
        raise ValueError(f"{value} has a fraction")  # Arrow would drop it
    if kind.kind == "ARRAY" and isinstance(value, list | tuple):
        return [_typed(item, kind.element, zone) for item in value]
    if kind.kind == "MAP" and isinstance(value, Mapping):
        return [(name, _typed(item, kind.element, zone)) for name, item in value.items()]
    if kind.kind == "STRUCT" and isinstance(value, Mapping):
        if unknown := set(value) - {name for name, _ in kind.fields}:
            raise ValueError(f'it has no field "{min(unknown)}"')
        return {name: _typed(value.get(name), inner, zone) for name, inner in kind.fields}
    return value
