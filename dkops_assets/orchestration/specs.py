"""Describes tables, feeds, consumers and checks to Dagster. Nothing here runs anything.

`definitions.py` and `assets.py` attach steps to these specs. Dagster shows a spec's texts to
everyone, so those that come from a contract pass through `redact`, which removes secrets.
"""

import warnings
from datetime import timedelta
from pathlib import Path
from typing import Any

import dagster as dg

from dkops_assets.contracts.models.base import parse_duration
from dkops_assets.governance.report import Report
from dkops_assets.graph.expectations import list_expectations
from dkops_assets.graph.exports import resolve_export_path
from dkops_assets.graph.model import Consumer, Entity, Graph, Key
from dkops_assets.graph.project import Project
from dkops_assets.graph.sql.lineage import find_column_sources
from dkops_assets.graph.technical_columns import technical_columns
from dkops_assets.orchestration.display.partitions import (
    build_landing_dep,
    build_landing_partitions,
)
from dkops_assets.orchestration.names import (
    LONGEST_TAG,
    DagsterNames,
    dagster_check_names,
    dagster_owners,
    dagster_tags,
    simplify_name,
)
from dkops_assets.orchestration.resources import IO_MANAGER
from dkops_assets.runner.checks import refusing_check_names, up_to_date_name
from dkops_assets.validation.outcome import FRESHNESS, GOVERNANCE, PRIMARY_KEY, SCHEMA

# For each column of a table, the upstream columns that it is made from: (entity, column).
ColumnOrigins = dict[str, tuple[tuple[Key, str], ...]]

# Limits of Dagster's.
_SHORTEST_FRESHNESS_WINDOW = timedelta(minutes=1)
_MOST_KINDS = 3


def build_table_spec(
    project: Project, names: DagsterNames, report: Report, entity: Entity
) -> dg.AssetSpec:
    """Return the spec of a table's asset.

    Args:
        project: The whole project.
        names: Gives the asset keys.
        report: The governance report, which has the table's classification.
        entity: The table.
    """
    table = entity.table
    redact = project.settings.redact
    upstream = {key: names.asset_key(key) for key in _find_upstream(project.graph, entity)}
    deps: list[dg.AssetKey | dg.AssetDep] = list(upstream.values())
    if entity.kind.ingest and not entity.external:
        deps.append(build_landing_dep(project, entity, names.landing_key(entity)))

    classification = report.classification.get(entity.key)
    tags = {key: redact(value) for key, value in table.tags.items()}
    tags["tier"] = entity.tier
    if classification:
        tags["classification"] = classification

    metadata = _table_metadata(project, entity, upstream, classification)
    if entity.kind.ingest and not entity.external:
        # After a failed run, the table's own page has only the list of its last materialization.
        metadata["current_deliveries"] = dg.MetadataValue.asset(names.landing_key(entity))

    spec = dg.AssetSpec(
        names.asset_key(entity.key),
        deps=deps,
        description=redact(_describe_table(entity)) or None,
        owners=dagster_owners(redact(table.owner)),
        group_name=names.group_name(entity.key.domain),
        kinds=_table_kinds(entity),
        tags=dagster_tags(tags),
        metadata=metadata,
        freshness_policy=_freshness_policy(table.freshness),
    )
    spec = spec.with_io_manager_key(IO_MANAGER)
    if not entity.is_view:
        return spec
    # The reader of a virtual asset waits for that asset's inputs, even in a run that leaves it out.
    with warnings.catch_warnings(action="ignore", category=dg.PreviewWarning):
        return spec.replace_attributes(is_virtual=True)


def build_consumer_spec(project: Project, names: DagsterNames, consumer: Consumer) -> dg.AssetSpec:
    """Return the spec of a consumer: a reader outside the lake, which may have files exported."""
    redact = project.settings.redact
    metadata: dict[str, Any] = {
        "dagster/code_references": _link_files(project, [consumer.file]),
        "contract": project.label(consumer.file),
    }
    if consumer.exports:
        paths = [redact(resolve_export_path(consumer, export)) for export in consumer.exports]
        metadata["exports"] = dg.MetadataValue.json(paths)
    upstream = [key for key in dict.fromkeys(consumer.upstream) if _is_drawn(project.graph, key)]
    formats = sorted({export.format for export in consumer.exports})
    spec = dg.AssetSpec(
        names.asset_key(consumer.node),
        deps=[names.asset_key(key) for key in upstream],
        description=redact(consumer.description) or None,
        owners=dagster_owners(redact(consumer.owner)),
        group_name=names.group_name(consumer.key.domain),
        kinds=set(formats[:_MOST_KINDS]),
        metadata=metadata,
    )
    return spec.with_io_manager_key(IO_MANAGER)


def build_landing_spec(project: Project, names: DagsterNames, entity: Entity) -> dg.AssetSpec:
    """Return the spec of the external asset for the files or topic that a Bronze entity loads."""
    ingest = entity.kind.ingest
    assert ingest
    source = ingest.contract.source
    if source.format == "kafka" and source.kafka:
        location = f"topic {source.kafka.topic}"
    else:
        location = str(ingest.path)
    return dg.AssetSpec(
        names.landing_key(entity),
        deps=[names.follow_new_key(dg.AssetKey(key.split("/"))) for key in source.upstream],
        description=f"What {entity.name} reads.",
        owners=dagster_owners(project.settings.redact(entity.table.owner)),
        group_name=names.group_name(entity.key.domain),
        kinds={_kind_of_format(source.format)},
        metadata={"location": dg.MetadataValue.path(project.settings.redact(location))},
        partitions_def=build_landing_partitions(project, entity, names.landing_key(entity)),
    )


def build_check_specs(
    project: Project, names: DagsterNames, entity: Entity
) -> list[dg.AssetCheckSpec]:
    """Return a spec for each of a table's checks. One that can refuse a write is blocking."""
    asset = names.asset_key(entity.key)
    descriptions = _describe_checks(project, entity)
    blocking = refusing_check_names(entity)
    return [
        dg.AssetCheckSpec(
            dagster_name, asset=asset, description=descriptions.get(name), blocking=name in blocking
        )
        for name, dagster_name in dagster_check_names(entity).items()
    ]


def format_data_version(delta_version: int | None, code_version: str) -> str:
    """Return the data version of a table's materialization.

    The code version is part of it, so that an edit reaches the readers even if it changed no row.
    """
    return f"{delta_version}-{code_version}"


def _describe_checks(project: Project, entity: Entity) -> dict[str, str]:
    """Return a sentence for each built-in check and each of the contract's, by the check's name."""
    table = entity.table
    and_upstream = "" if entity.external else ", and nothing upstream has an error"
    descriptions = {
        SCHEMA: "Columns, types and rows fit the contract.",
        GOVERNANCE: f"The contract keeps the policy's rules{and_upstream}.",
        PRIMARY_KEY: f"No two rows share {', '.join(table.primary_key)}.",
        up_to_date_name(entity): "The table is what a rebuild under today's contracts would give.",
        FRESHNESS: f"The data changed in the last {table.freshness}.",
    }
    for expectation in list_expectations(entity):
        descriptions[expectation.check] = expectation.description
    for check in table.checks:
        description = f"{check.description} On failure: {check.on_failure}."
        descriptions[check.name] = project.settings.redact(description)
    return descriptions


def _describe_table(entity: Entity) -> str:
    """Return the table's comment and its flow's description as paragraphs, once if they agree."""
    paragraphs = [text for text in (entity.table.comment, entity.description) if text]
    return "\n\n".join(dict.fromkeys(paragraphs))


def _table_metadata(
    project: Project, entity: Entity, upstream: dict[Key, dg.AssetKey], classification: str | None
) -> dict[str, Any]:
    """Return what Dagster shows on a table's page: its name, place, columns, files and lineage."""
    redact = project.settings.redact
    origins = find_column_sources(project.graph, entity)
    files = [entity.file, entity.table_file]
    if entity.kind.code_file:
        files.append(entity.kind.code_file)
    metadata: dict[str, Any] = {
        "dagster/table_name": redact(".".join(entity.place.name or entity.key)),
        "dagster/column_schema": _column_schema(project, entity, origins),
        "dagster/code_references": _link_files(project, files),
        "contract": project.label(entity.file),
        "location": dg.MetadataValue.path(redact(str(entity.place))),
    }
    # Under `defer_to`, each run decides where the table is.
    if entity.is_view or project.settings.environment.defer_to:
        del metadata["dagster/table_name"], metadata["location"]
    if classification:
        metadata["classification"] = classification
    lineage = {}
    for column, sources in origins.items():
        lineage[column] = [
            dg.TableColumnDep(upstream[key], name) for key, name in sources if key in upstream
        ]
    if any(lineage.values()):
        metadata["dagster/column_lineage"] = dg.TableColumnLineage(lineage)
    if entity.kind.promotion:
        metadata["strategy"] = entity.kind.promotion.strategy
    return metadata


def _freshness_policy(freshness: str | None) -> dg.FreshnessPolicy | None:
    """Return Dagster's policy for a contract's `freshness`, such as "24h", if it has one."""
    if not freshness:
        return None
    window = max(parse_duration(freshness), _SHORTEST_FRESHNESS_WINDOW)
    return dg.FreshnessPolicy.time_window(fail_window=window)


def _find_upstream(graph: Graph, entity: Entity) -> list[Key]:
    """Return the tables that an entity's asset depends on.

    The edges of a cycle are left out, because Dagster would refuse the whole code location.
    """
    upstream = []
    for key in dict.fromkeys(source.origin for source in entity.dependencies):
        closes_cycle = key in graph.cyclic and key in graph.downstream([entity.key])
        if _is_drawn(graph, key) and not closes_cycle:
            upstream.append(key)
    return upstream


def _is_drawn(graph: Graph, key: Key) -> bool:
    """Tell whether an input belongs in Dagster's graph: it is listed, or is another project's.

    Dagster draws every dependency as an asset, and so would draw a mistyped name too.

    A table is *listed* if it is in `graph.listed`, the entities that get an asset. A name in one of
    our domains that is not listed is left out.
    """
    return key in graph.listed or key.domain not in graph.domains


def _table_kinds(entity: Entity) -> set[str]:
    """Return the badges on a table's asset: its tier, its format, and what computes it."""
    kinds = [entity.tier, "view" if entity.is_view else _kind_of_format(entity.format)]
    if entity.kind.ingest or entity.kind.promotion:
        kinds.append("spark")
    elif entity.kind.python_flow:
        kinds.append("python")
    elif entity.kind.derives_rows:
        kinds.append("sql")
    return {simplify_name(kind)[:LONGEST_TAG] for kind in kinds if kind}


def _kind_of_format(file_format: str) -> str:
    """Return the name under which Dagster has an icon for a format."""
    return "deltalake" if file_format == "delta" else file_format


def _column_schema(project: Project, entity: Entity, origins: ColumnOrigins) -> dg.TableSchema:
    """Return a table's declared columns, and then the technical ones that dkops-assets adds."""
    columns = []
    for column in entity.table.columns:
        comment = project.settings.redact(column.comment)
        description = _describe_column(comment, origins.get(column.name, ()))
        constraints = dg.TableColumnConstraints(
            nullable=column.nullable, other=["masked"] if column.mask else None
        )
        columns.append(dg.TableColumn(column.name, column.type, description, constraints))
    for name, column_type in technical_columns(entity.table, entity.ingestion).items():
        if not entity.table.column(name):
            columns.append(dg.TableColumn(name, str(column_type)))
    return dg.TableSchema(columns)


def _describe_column(comment: str, sources: tuple[tuple[Key, str], ...]) -> str | None:
    """Return a column's comment, followed by the upstream columns that it is made from.

    The lineage is put in words because Dagster's open-source UI does not draw it.
    """
    sentences = []
    if comment:
        sentences.append(comment)
    if sources:
        source_names = ", ".join(f"{key.entity}.{name}" for key, name in sources)
        sentences.append(f"From {source_names}.")
    return " ".join(sentences) or None


def _link_files(project: Project, files: list[Path]) -> dg.CodeReferencesMetadataValue:
    """Return the metadata by which Dagster's UI opens these files in an editor, each once."""
    # Dagster has such links in beta.
    with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):
        links: list[dg.LocalFileCodeReference | dg.UrlCodeReference] = [
            dg.LocalFileCodeReference(file_path=str(file), line_number=1, label=project.label(file))
            for file in dict.fromkeys(files)
        ]
        return dg.CodeReferencesMetadataValue(code_references=links)
