"""Helpers for a domain's own test suite: assert its governance, and run a flow on given rows.

A flow is the SQL or Python that fills a table. A promotion fills a Silver table by a strategy.
"""

from collections.abc import Iterable, Mapping
from datetime import date, datetime, tzinfo
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any
from zoneinfo import ZoneInfo

from dkops_assets.contracts.types.spark_types import INTEGER_BITS, VOID, Type
from dkops_assets.engine.frames import empty_frame
from dkops_assets.errors import ContractError, DataError, did_you_mean
from dkops_assets.governance.evaluation import evaluate, select_domain_findings
from dkops_assets.graph.model import Entity, Key, find_named_input
from dkops_assets.graph.project import inspect_project, load_project
from dkops_assets.graph.technical_columns import BATCH, FILE_ID, LOAD, ROW, technical_columns

if TYPE_CHECKING:
    import pyarrow as pa
    from pyspark.sql import DataFrame, SparkSession

    from dkops_assets.engine.session import Engine

__all__ = ["assert_governed", "run_flow"]

Row = Mapping[str, Any]
Rows = Iterable[Row]

_ISO_PARSERS = {
    "DATE": date.fromisoformat,
    "TIMESTAMP": datetime.fromisoformat,
    "TIMESTAMP_NTZ": datetime.fromisoformat,
}


def assert_governed(
    project_dir: str | Path, domain: str | None = None, *, env: str | None = None
) -> None:
    """Fail the test wherever `dkops check` would exit with 1. This needs no Spark.

    Example:
        assert_governed("contracts", "sales")

    Args:
        project_dir: The folder that holds dkops.yaml.
        domain: Judge only this domain.
        env: The environment in dkops.yaml.

    Raises:
        AssertionError: The contracts have errors, which the message lists.
    """
    __tracebackhide__ = True  # pytest then points at the caller.
    project = inspect_project(project_dir, env)
    findings = select_domain_findings(project, evaluate(project).findings, domain)
    errors = [f"{finding} [{finding.rule}]" for finding in findings if finding.severity == "error"]
    if errors:
        raise AssertionError("\n".join(errors))


def run_flow(
    project_dir: str | Path,
    entity: str,
    inputs: Mapping[str, Rows],
    *,
    env: str | None = None,
    spark: "SparkSession | None" = None,
) -> list[dict[str, Any]]:
    """Return the rows that a flow or a promotion makes of given rows. No table is touched.

    The result is validated by the entity's contract.

    Example:
        rows = run_flow("contracts", "gold_totals", {"silver_orders": [{"id": 1, "amount": 5}]})

    Args:
        project_dir: The folder that holds dkops.yaml.
        entity: The entity that the flow fills.
        inputs: The rows of each input, by its name in SQL. They are typed by the input's contract,
            and a column that a row leaves out is null. A promotion's rows arrive in the order
            given, as one delivery.
        env: The environment in dkops.yaml.
        spark: The session to use. By default one is started, and kept for the next call.

    Raises:
        ContractError: The entity has no such flow or has mistakes, or an input is wrong or missing.
        DataError: A given row does not fit its contract.
    """
    from dkops_assets.engine.session import Engine
    from dkops_assets.gold.frames import evaluate_flow
    from dkops_assets.validation.frame_fit import validate_frame

    project = load_project(project_dir, env)
    flow = project.entity(entity)
    if not flow.kind.derives_rows:
        raise ContractError(
            f"{flow.name} is not a SQL or Python flow, nor a promotion, "
            "so it cannot run on given rows."
        )
    mistakes = project.format_errors(flow)
    if mistakes:
        raise ContractError(mistakes)
    rows_by_input = _match_inputs(flow, inputs)
    zone = ZoneInfo(project.settings.project.timezone)

    engine = Engine(project, spark)  # It is left open, so that the next test reuses its session.
    with engine.errors():
        frames = {}
        for key, input_rows in rows_by_input.items():
            source = project.graph.entities.get(key)
            frames[key] = _build_frame(engine.spark, key, source, input_rows, zone)
        if flow.kind.promotion:
            table = _run_promotion(engine, flow, frames)
        else:
            with evaluate_flow(engine.spark, flow, frames) as result:
                table = validate_frame(result, flow.table, flow.name).toArrow()
    rows: list[dict[str, Any]] = table.to_pylist(maps_as_pydicts="strict")
    return rows


def _run_promotion(engine: "Engine", flow: Entity, frames: Mapping[Key, "DataFrame"]) -> "pa.Table":
    """Return the Silver rows that a promotion builds from these frames.

    A promotion can only read tables, so the frames are first written to scratch space.

    Columns that start with "__" are the strategy's working columns, and are left out.
    """
    from dkops_assets.operations.diffs.scratch_build import compute_rebuilt_rows, substitute_table
    from dkops_assets.tables.staging import scratch_staging

    with scratch_staging(engine) as staging:
        for key, frame in frames.items():
            staging = substitute_table(staging, engine.project.graph.entities[key], frame)
        result = compute_rebuilt_rows(flow, staging)
        working_columns = [name for name in result.columns if name.startswith("__")]
        return result.drop(*working_columns).toArrow()


def _match_inputs(flow: Entity, inputs: Mapping[str, Rows]) -> dict[Key, list[Row]]:
    """Return the given rows by the key of the flow's input that each name stands for.

    A name is spelled as in the flow's SQL, such as "silver_orders" or "sales.silver_orders".

    Raises:
        ContractError: A name is no input of the flow, or an input is left out.
    """
    # A promotion also reads the tables that its checks refer to.
    declared = flow.dependencies if flow.kind.promotion else flow.inputs
    sources = {source.key: source for source in declared}
    rows_by_input = {}
    for name, rows in inputs.items():
        source = find_named_input(sources.values(), flow.key.domain, tuple(name.split(".")))
        if not source:
            hint = did_you_mean(name, [str(key) for key in sources])
            raise ContractError(f'{flow.name} has no input "{name}".{hint}')
        rows_by_input[source.key] = list(rows)
    missing = [str(key) for key in sources if key not in rows_by_input]
    if missing:
        raise ContractError(
            f"{flow.name} also reads {', '.join(missing)}. "
            "Give rows for each input, or [] for none."
        )
    return rows_by_input


def _build_frame(
    spark: "SparkSession", key: Key, source: Entity | None, rows: list[Row], zone: tzinfo
) -> "DataFrame":
    """Return one input's given rows as a frame with the columns and types of its contract.

    `source` is None for an input that the project has no contract for. A column whose type no
    contract gives takes that of its values.
    """
    import pyarrow as pa

    types = _declared_types(source) if source else {}
    # BATCH, LOAD, FILE_ID and ROW name the columns that number a Bronze row's commit, load, file
    # and place in that file. A promotion orders its rows by them.
    if ROW in types:  # Bronze records the order of arrival. The rows count as one file's.
        rows = [
            {BATCH: 1, LOAD: 1, FILE_ID: 1, ROW: number, **row} for number, row in enumerate(rows)
        ]
    undeclared = _find_undeclared_columns(rows, types)
    if (
        undeclared
        and source
        and source.table.columns
        and not source.table.is_flag_set("merge_schema")
    ):
        hint = did_you_mean(undeclared[0], types)
        raise DataError(f'{key} has no column "{undeclared[0]}".{hint}')
    if not types and not undeclared:
        raise DataError(f"No contract gives the columns of {key}. Give it at least one row.")

    if not rows:  # Spark Connect cannot send an Arrow table without rows.
        # A bare type is an ARRAY, MAP or STRUCT whose contents the contract leaves open.
        known_types = {name: VOID if kind.is_bare else kind for name, kind in types.items()}
        return empty_frame(spark, known_types)
    arrays = {}
    for name in [*types, *undeclared]:
        column_type = types.get(name)
        try:
            arrays[name] = _build_array([row.get(name) for row in rows], column_type, zone)
        except (ValueError, TypeError, ArithmeticError) as error:
            expected = column_type or "like the others"
            raise DataError(f"{key}.{name}: a given value is not {expected}: {error}") from error
    return spark.createDataFrame(pa.table(arrays))


def _declared_types(entity: Entity) -> dict[str, Type]:
    """Return the types of a table's declared columns, and then of those that dkops-assets adds."""
    types = {column.name: column.data_type for column in entity.table.columns}
    for name, column_type in technical_columns(entity.table, entity.ingestion).items():
        types.setdefault(name, column_type)
    return types


def _find_undeclared_columns(rows: list[Row], types: Mapping[str, Type]) -> list[str]:
    """Return the names in the rows that have no declared type, in the order of their first use."""
    undeclared = []
    for row in rows:
        for name in row:
            if name not in types and name not in undeclared:
                undeclared.append(name)
    return undeclared


def _build_array(values: list[Any], column_type: Type | None, zone: tzinfo) -> "pa.Array":
    """Return a column's values as an Arrow array. Arrow infers a type that is not fully given."""
    import pyarrow as pa
    from pyspark.sql.pandas.types import to_arrow_type
    from pyspark.sql.types import DataType

    if not column_type:
        return pa.array(values)
    converted = [_convert_value(value, column_type, zone) for value in values]
    if column_type.is_bare or column_type.kind == "VOID":
        return pa.array(converted)
    spark_type = DataType.fromDDL(column_type.sql)
    return pa.array(converted, to_arrow_type(spark_type, timezone="UTC"))


def _convert_value(value: Any, value_type: Type, zone: tzinfo) -> Any:
    """Return a test's value in the form that Arrow takes for this type.

    Dates and times may be given as ISO text, and decimals as numbers or text. A timestamp with no
    time zone is in `zone`.
    """
    if value is None or value_type.is_bare:
        return value
    kind = value_type.kind
    if isinstance(value, str) and kind in _ISO_PARSERS:
        value = _ISO_PARSERS[kind](value)
    if kind == "TIMESTAMP" and isinstance(value, datetime) and not value.tzinfo:
        return value.replace(tzinfo=zone)
    if kind == "DECIMAL":
        return Decimal(str(value))
    if kind in INTEGER_BITS and isinstance(value, float | Decimal) and value != int(value):
        raise ValueError(f"{value} has a fraction")  # Arrow would drop it silently.
    if kind == "ARRAY" and isinstance(value, list | tuple):
        return [_convert_value(item, value_type.element, zone) for item in value]
    if kind == "MAP" and isinstance(value, Mapping):
        item_type = value_type.element
        return [(name, _convert_value(item, item_type, zone)) for name, item in value.items()]
    if kind == "STRUCT" and isinstance(value, Mapping):
        unknown = set(value) - {name for name, _ in value_type.fields}
        if unknown:
            raise ValueError(f'it has no field "{min(unknown)}"')
        return {
            name: _convert_value(value.get(name), field_type, zone)
            for name, field_type in value_type.fields
        }
    return value
