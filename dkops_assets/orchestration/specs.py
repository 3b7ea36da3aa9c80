"""Describes entities and their sources to Dagster. Nothing here runs anything."""

from datetime import timedelta
from typing import Any

import dagster as dg

from dkops_assets.contracts.fingerprints import fingerprint
from dkops_assets.contracts.models.base import duration
from dkops_assets.contracts.models.table import Column
from dkops_assets.governance.report import Report
from dkops_assets.graph.exports import path_of
from dkops_assets.graph.flows.kinds import Ingest, Promote, PythonFlow, SqlFlow
from dkops_assets.graph.flows.recipe import recipe_of
from dkops_assets.graph.model import Consumer, Entity, Key
from dkops_assets.graph.project import Project
from dkops_assets.graph.sql.lineage import column_lineage
from dkops_assets.graph.technical_columns import technical_columns
from dkops_assets.orchestration.names import Names, checks_of, owners, simple, tags
from dkops_assets.orchestration.resources import IO_MANAGER
from dkops_assets.runner.checks import refusing_checks, up_to_date_name
from dkops_assets.validation.outcome import FRESHNESS, GOVERNANCE, PRIMARY_KEY, SCHEMA

_SHORTEST_WINDOW = timedelta(minutes=1)  # that Dagster takes


def table_spec(project: Project, names: Names, report: Report, entity: Entity) -> dg.AssetSpec:
    table, redact = entity.table, project.settings.redact
    upstream = _upstream(project, entity)
    assets = {key: names.asset(key) for key in upstream}
    deps = list(assets.values())
    if entity.kind.ingest and not entity.external:
        deps.append(names.source(entity))
    classified = (
        {"classification": found} if (found := report.classification.get(entity.key)) else {}
    )
    origins = column_lineage(project.graph, entity)
    metadata: dict[str, Any] = {
        "dagster/table_name": redact(".".join(entity.place.name or entity.key)),
        "dagster/column_schema": _schema(project, entity, origins),
        "dagster/code_references": _files(project, entity),
        "contract": project.label(entity.file),
        "location": dg.MetadataValue.path(redact(str(entity.place))),
        **classified,
    }
    lineage = {
        column: [dg.TableColumnDep(assets[key], name) for key, name in sources if key in assets]
        for column, sources in origins.items()
    }
    if any(lineage.values()):
        metadata["dagster/column_lineage"] = dg.TableColumnLineage(lineage)
    if entity.kind.promotion:
        metadata["strategy"] = entity.kind.promotion.strategy
    return dg.AssetSpec(
        names.asset(entity.key),
        deps=deps,
        description=redact(
            "\n\n".join(dict.fromkeys(filter(None, (table.comment, entity.description))))
        )
        or None,
        owners=owners(redact(table.owner)),
        group_name=names.domain(entity.key.domain),
        kinds=_kinds(entity),
        tags=tags(
            {key: redact(value) for key, value in table.tags.items()}
            | {"tier": entity.tier}
            | classified
        ),
        metadata=metadata,
        code_version=None if entity.external else fingerprint(recipe_of(project, entity)),
        freshness_policy=_freshness_policy(table.freshness) if table.freshness else None,
    ).with_io_manager_key(IO_MANAGER)


def _freshness_policy(freshness: str) -> dg.FreshnessPolicy:
    return dg.FreshnessPolicy.time_window(fail_window=max(duration(freshness), _SHORTEST_WINDOW))


def consumer_spec(project: Project, names: Names, consumer: Consumer) -> dg.AssetSpec:
    graph, redact = project.graph, project.settings.redact
    link = dg.LocalFileCodeReference(
        file_path=str(consumer.file), line_number=1, label=project.label(consumer.file)
    )
    metadata: dict[str, Any] = {
        "dagster/code_references": dg.CodeReferencesMetadataValue(code_references=[link]),
        "contract": project.label(consumer.file),
    }
    if consumer.exports:
        metadata["exports"] = dg.MetadataValue.json(
            [redact(path_of(consumer, export)) for export in consumer.exports]
        )
    upstream = [
        key
        for key in dict.fromkeys(consumer.upstream)
        if key in graph.listed or key.domain not in graph.domains
    ]
    return dg.AssetSpec(
        names.asset(consumer.node),
        deps=list(map(names.asset, upstream)),
        description=redact(consumer.description) or None,
        owners=owners(redact(consumer.owner)),
        group_name=names.domain(consumer.key.domain),
        kinds=set(sorted({export.format for export in consumer.exports})[:3]),
        metadata=metadata,
    ).with_io_manager_key(IO_MANAGER)


def source_spec(project: Project, names: Names, entity: Entity) -> dg.AssetSpec:
    ingest = entity.kind.ingest
    assert ingest
    source = ingest.contract.source
    where = (
        f"topic {source.kafka.topic}"
        if source.format == "kafka" and source.kafka
        else str(ingest.path)
    )
    return dg.AssetSpec(
        names.source(entity),
        deps=[dg.AssetKey(key.split("/")) for key in source.upstream],
        description=f"What {entity.name} reads.",
        owners=owners(project.settings.redact(entity.table.owner)),
        group_name=names.domain(entity.key.domain),
        kinds={"deltalake" if source.format == "delta" else source.format},
        metadata={"location": dg.MetadataValue.path(project.settings.redact(where))},
    )


def check_specs(project: Project, names: Names, entity: Entity) -> list[dg.AssetCheckSpec]:
    asset, described = names.asset(entity.key), _descriptions(project, entity)
    blocking = refusing_checks(entity)
    return [
        dg.AssetCheckSpec(
            name, asset=asset, description=described.get(written), blocking=written in blocking
        )
        for written, name in checks_of(entity).items()
    ]


def _descriptions(project: Project, entity: Entity) -> dict[str, str]:
    table = entity.table
    upstream = "" if entity.external else ", and nothing upstream has an error"
    return {
        SCHEMA: "Columns, types and rows fit the contract.",
        GOVERNANCE: f"The contract keeps the policy's rules{upstream}.",
        PRIMARY_KEY: f"No two rows share {', '.join(table.primary_key)}.",
        up_to_date_name(entity): "The table is what a rebuild under today's contracts would give.",
        FRESHNESS: f"The data changed in the last {table.freshness}.",
    } | {
        check.name: project.settings.redact(f"{check.description} On failure: {check.on_failure}.")
        for check in table.checks
    }


def _upstream(project: Project, entity: Entity) -> list[Key]:
    """Without a cycle's edges, which Dagster refuses, and mistyped inputs, which it would draw as assets."""
    graph = project.graph
    return [
        key
        for key in dict.fromkeys(source.origin for source in entity.dependencies)
        if (key in graph.listed or key.domain not in graph.domains)
        and not (key in graph.cyclic and key in graph.downstream([entity.key]))
    ]


def _kinds(entity: Entity) -> set[str]:
    languages: dict[type, str] = {
        SqlFlow: "sql",
        PythonFlow: "python",
        Ingest: "spark",
        Promote: "spark",
    }
    storage = "deltalake" if entity.format == "delta" else entity.format
    return {
        simple(kind)[:63]
        for kind in (entity.tier, storage, languages.get(type(entity.producer)))
        if kind
    }


def _schema(
    project: Project, entity: Entity, origins: dict[str, tuple[tuple[Key, str], ...]]
) -> dg.TableSchema:
    def description(column: Column) -> str | None:
        """The open-source UI draws no column lineage, so it is put in words."""
        sources = ", ".join(f"{key.entity}.{name}" for key, name in origins.get(column.name, ()))
        return (
            " ".join(
                filter(
                    None, (project.settings.redact(column.comment), sources and f"From {sources}.")
                )
            )
            or None
        )

    declared = [
        dg.TableColumn(
            column.name,
            column.type,
            description(column),
            _constraints(column.nullable, bool(column.mask)),
        )
        for column in entity.table.columns
    ]
    added = technical_columns(entity.table, entity.ingestion)
    return dg.TableSchema(
        declared
        + [
            dg.TableColumn(name, str(kind))
            for name, kind in added.items()
            if not entity.table.column(name)
        ]
    )


def _constraints(nullable: bool, masked: bool) -> dg.TableColumnConstraints:
    return dg.TableColumnConstraints(nullable=nullable, other=["masked"] if masked else None)


def _files(project: Project, entity: Entity) -> dg.CodeReferencesMetadataValue:
    code = [entity.kind.code_file] if entity.kind.code_file else []
    return dg.CodeReferencesMetadataValue(
        code_references=[
            dg.LocalFileCodeReference(file_path=str(file), line_number=1, label=project.label(file))
            for file in dict.fromkeys((entity.file, entity.table_file, *code))
        ]
    )
