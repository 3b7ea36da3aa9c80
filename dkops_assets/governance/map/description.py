"""Describes the data map as plain data, which is also its JSON form.

The map has nodes and edges. A node's `kind` is `entity`, `consumer`, `flow` (a flow that is itself
a reader, or has no outputs), `caller` (a file that calls a flow) or `missing` (a table that is
read, and that the project lacks). An edge's `kind` is `reads`, `references` or `calls`.

An entity's column has the ids of its readers under `read_by`. A reader that does not tell which
columns it reads, such as a Python flow that lists none, is under `may_be_read_by`.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import Any

from dkops_assets.contracts.models.table import Column
from dkops_assets.governance.evaluation import evaluate, start_review
from dkops_assets.governance.report import Report
from dkops_assets.governance.review import Reading, Review, Subject, get_subject_key
from dkops_assets.graph.model import Consumer, Entity, Flow, Input, Key
from dkops_assets.graph.project import Project
from dkops_assets.graph.sql.lineage import find_column_sources

Json = dict[str, Any]
# A reader's node id, and the lower-case names of the columns that it reads, or None if not known.
_Reader = tuple[str, set[str] | None]


def describe_map(project: Project) -> Json:
    """Return a project's map: its domains, nodes, edges and findings, with secrets hidden."""
    report = evaluate(project)
    review = start_review(project)
    readers = _find_readers(review)
    nodes = [
        _describe_entity(project, report, entity, readers.get(entity.key, []))
        for entity in review.entities
    ]
    nodes += _describe_other_readers(review, report)
    nodes += _describe_missing_tables(review)
    edges = list(_describe_readings(review))
    for flow in project.graph.flows:
        called_ids = [str(key) for key in flow.outputs] or [_make_id(flow)]
        for caller in flow.called_by:
            node = _make_node("caller", Key(flow.domain, project.settings.redact(caller)))
            nodes.append(node)
            edges += [_make_edge(node["id"], called_id, "calls") for called_id in called_ids]
    node_by_id = {node["id"]: node for node in nodes}
    return {
        "project": project.settings.root.name,
        "classifications": list(project.policy.classifications),
        "domains": _describe_domains(project, nodes),
        "nodes": list(node_by_id.values()),
        "edges": _drop_repeated_edges(edges),
        "findings": [asdict(finding) for finding in report.findings],
    }


def _describe_domains(project: Project, nodes: list[Json]) -> list[Json]:
    """Return the project's domains, followed by those that only a missing table belongs to."""
    domains = [
        {"name": domain.name, "external": domain.external, "listed": True}
        for domain in project.graph.domains.values()
    ]
    unlisted_names = {node["domain"] for node in nodes} - set(project.graph.domains)
    domains += [
        {"name": name, "external": True, "listed": False} for name in sorted(unlisted_names)
    ]
    return domains


def _find_readers(review: Review) -> dict[Key, list[_Reader]]:
    """Return each table's readers. One that both reads a table and refers to it comes twice."""
    readers = defaultdict(list)
    for reading in (*review.readings, *review.path_readings):
        reader = (_make_id(reading.reader), _find_columns_read(review, reading))
        readers[reading.input.origin].append(reader)
    return readers


def _find_columns_read(review: Review, reading: Reading) -> set[str] | None:
    """Return the lower-case names of the columns that a reader reads, or None if not known."""
    names = reading.find_columns_read(review.trace_lineage(reading.reader))
    if names is None and isinstance(reading.reader, Consumer) and reading.source:
        return {column.name.lower() for column in reading.source.table.columns}
    return names


def _describe_column_readers(column: Column, readers: list[_Reader]) -> Json:
    """Return the ids of those of a table's readers that read a column, and of those that may."""
    certain = {node_id for node_id, names in readers if names and column.name.lower() in names}
    possible = {node_id for node_id, names in readers if names is None}
    return {"read_by": sorted(certain), "may_be_read_by": sorted(possible - certain)}


def _describe_entity(
    project: Project, report: Report, entity: Entity, readers: list[_Reader]
) -> Json:
    """Return an entity's node, with its columns, their sources and readers, and its findings."""
    lineage = find_column_sources(project.graph, entity)
    columns = [
        _describe_column(project, column, lineage.get(column.name, ()))
        | _describe_column_readers(column, readers)
        for column in entity.table.columns
    ]
    descriptions = [text for text in (entity.description, entity.table.comment) if text]
    return _make_node(
        "entity",
        entity.key,
        tier=entity.tier,
        classification=report.classification[entity.key],
        external=entity.external,
        view=entity.is_view,
        flow=entity.flow,
        file=project.label(entity.file),
        owner=project.settings.redact(entity.table.owner),
        description=project.settings.redact("\n".join(dict.fromkeys(descriptions))),
        columns=columns,
        findings=[asdict(finding) for finding in report.get_own_findings(entity.key)],
    )


def _describe_other_readers(review: Review, report: Report) -> Iterator[Json]:
    """Yield a node for each consumer, and for each flow that needs a node of its own.

    A flow is usually drawn as its output tables. It gets a node only if it has no outputs, or
    declares an input that none of them reads. A flow may be yielded more than once.
    """
    project = review.project
    readers: list[Consumer | Flow] = list(project.graph.consumers)
    readers += [flow for flow in project.graph.flows if not flow.outputs]
    readers += [reading.reader for reading in review.readings if isinstance(reading.reader, Flow)]
    findings = defaultdict(list)
    for finding in report.findings:
        findings[finding.file, finding.entity].append(asdict(finding))
    for reader in readers:
        key = get_subject_key(reader)
        file = project.label(reader.file)
        details = {"file": file, "findings": findings[file, key.entity]}
        if isinstance(reader, Flow):
            yield _make_node("flow", key, **details)
            continue
        columns: list[Json] = []
        for source in reader.inputs:
            columns += _describe_columns_read(project, source)
        yield _make_node(
            "consumer",
            key,
            **details,
            owner=project.settings.redact(reader.owner),
            description=project.settings.redact(reader.description),
            columns=columns,
        )


def _describe_missing_tables(review: Review) -> Iterator[Json]:
    """Yield a node for each table that is read, and that the project does not have."""
    for reading in review.readings:
        if not reading.source:
            key = reading.input.origin
            tier = review.find_tier_read(reading) or key.entity.partition("_")[0]
            yield _make_node("missing", key, tier=tier)


def _describe_readings(review: Review) -> Iterator[Json]:
    """Yield an edge from each table to each of its readers."""
    for reading in (*review.readings, *review.path_readings):
        kind = "references" if reading.input.check else "reads"
        source_id = str(reading.input.origin)
        yield _make_edge(source_id, _make_id(reading.reader), kind, reading.crosses_domains)


def _describe_columns_read(project: Project, source: Input) -> Iterator[Json]:
    """Yield the columns that a consumer reads of one input: those that it lists, or else all."""
    entity = project.graph.entities.get(source.origin)
    if source.declared and source.declared.columns:
        for listed in source.declared.columns:
            origins = [(source.origin, listed.name)]
            column = entity.table.column(listed.name) if entity else None
            if column:
                yield _describe_column(project, column, origins)
            else:  # no contract declares it, so only the consumer can tell its type
                stand_in = Column(name=listed.name, type="STRING")
                yield _describe_column(project, stand_in, origins) | {"type": listed.type or ""}
    elif entity:
        for column in entity.table.columns:
            yield _describe_column(project, column, [(source.origin, column.name)])


def _describe_column(project: Project, column: Column, origins: Iterable[tuple[Key, str]]) -> Json:
    """Return a column as the map shows it, with the tables and columns that it comes from."""
    return {
        "name": column.name,
        "type": str(column.data_type),
        "nullable": column.nullable,
        "masked": bool(column.mask),
        "comment": project.settings.redact(column.comment),
        "from": [f"{key}.{name}" for key, name in origins],
    }


def _make_id(subject: Subject) -> str:
    """Return a reader's node id. A flow or consumer gets a prefix, as a table may have its name."""
    if isinstance(subject, Entity):
        return str(subject.key)
    if isinstance(subject, Flow):
        return f"flow:{get_subject_key(subject)}"
    return f"consumer:{subject.key}"


def _make_node(kind: str, key: Key, **details: Any) -> Json:
    """Return a node with every key that the drawings need, and the given details on top."""
    is_table = kind in ("entity", "missing")
    return {
        "id": str(key) if is_table else f"{kind}:{key}",
        "kind": kind,
        "domain": key.domain,
        "name": key.entity,
        "tier": None,
        "classification": None,
        "external": False,
        "columns": [],
        "findings": [],
        **details,
    }


def _make_edge(source_id: str, target_id: str, kind: str, crosses_domains: bool = False) -> Json:
    return {"from": source_id, "to": target_id, "kind": kind, "crosses_domains": crosses_domains}


def _drop_repeated_edges(edges: list[Json]) -> list[Json]:
    """Return only the first edge between each two nodes.

    An input's edge comes before that of a reference to the same table, and says more.
    """
    edge_by_ends: dict[tuple[str, str], Json] = {}
    for edge in edges:
        edge_by_ends.setdefault((edge["from"], edge["to"]), edge)
    return list(edge_by_ends.values())
