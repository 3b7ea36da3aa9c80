"""The map as plain data, which is also its JSON form."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import Any

from dkops_assets.contracts.models.table import Column
from dkops_assets.governance.evaluation import evaluate, start_review
from dkops_assets.governance.report import Report
from dkops_assets.governance.review import Subject, key_of
from dkops_assets.graph.model import Consumer, Entity, Flow, Input, Key
from dkops_assets.graph.project import Project
from dkops_assets.graph.sql.lineage import column_lineage

Json = dict[str, Any]


def describe(project: Project) -> Json:
    graph, report, review = project.graph, evaluate(project), start_review(project)
    others: list[Consumer | Flow] = [
        *graph.consumers,
        *(flow for flow in graph.flows if not flow.outputs),
    ]
    others += [reading.reader for reading in review.readings if isinstance(reading.reader, Flow)]
    nodes = [
        *(_entity(project, report, entity) for entity in review.entities),
        *_others(project, report, others),
    ]
    edges = []
    for reading in (*review.readings, *review.path_readings):
        key = reading.input.origin
        if not reading.source:
            nodes.append(
                _node(
                    "missing", key, tier=review.tier_read(reading) or key.entity.partition("_")[0]
                )
            )
        kind = "references" if reading.input.check else "reads"
        edges.append(_edge(str(key), _id(reading.reader), kind, reading.crosses_domains))
    for flow in graph.flows:
        for caller in flow.called_by:
            nodes.append(node := _node("caller", Key(flow.domain, project.settings.redact(caller))))
            edges += [
                _edge(node["id"], called, "calls")
                for called in [*map(str, flow.outputs)] or [_id(flow)]
            ]
    domains = [
        {"name": d.name, "external": d.external, "listed": True} for d in graph.domains.values()
    ]
    unlisted = sorted({node["domain"] for node in nodes} - set(graph.domains))
    return {
        "project": project.settings.root.name,
        "classifications": list(project.policy.classifications),
        "domains": domains
        + [{"name": name, "external": True, "listed": False} for name in unlisted],
        "nodes": list({node["id"]: node for node in nodes}.values()),
        "edges": list(_distinct(edges)),
        "findings": [asdict(finding) for finding in report.findings],
    }


def _id(subject: Subject) -> str:
    prefix = (
        "" if isinstance(subject, Entity) else "flow:" if isinstance(subject, Flow) else "consumer:"
    )
    return f"{prefix}{key_of(subject)}"


def _node(kind: str, key: Key, **details: Any) -> Json:
    identity = {"id": str(key) if kind in ("entity", "missing") else f"{kind}:{key}", "kind": kind}
    blank: Json = {
        "tier": None,
        "classification": None,
        "external": False,
        "columns": [],
        "findings": [],
    }
    return identity | {"domain": key.domain, "name": key.entity} | blank | details


def _edge(source: str, target: str, kind: str, crosses: bool = False) -> Json:
    return {"from": source, "to": target, "kind": kind, "crosses_domains": crosses}


def _distinct(edges: list[Json]) -> Iterator[Json]:
    """One a pair. An input comes before a reference to the same table, and says more."""
    seen = set()
    for edge in edges:
        if (pair := (edge["from"], edge["to"])) not in seen:
            seen.add(pair)
            yield edge


def _column(project: Project, column: Column, origins: Iterable[tuple[Key, str]]) -> Json:
    return {
        "name": column.name,
        "type": str(column.data_type),
        "nullable": column.nullable,
        "masked": bool(column.mask),
        "comment": project.settings.redact(column.comment),
        "from": [f"{key}.{name}" for key, name in origins],
    }


def _columns_read(project: Project, source: Input) -> Iterator[Json]:
    """A consumer that lists no columns reads them all."""
    entity, listed = (
        project.graph.entities.get(source.origin),
        source.declared and source.declared.columns,
    )
    for wanted in listed or (entity.table.columns if entity else ()):
        column = entity.table.column(wanted.name) if entity else None
        described = _column(
            project,
            column or Column(name=wanted.name, type="STRING"),
            [(source.origin, wanted.name)],
        )
        yield described if column else described | {"type": wanted.type or ""}


def _entity(project: Project, report: Report, entity: Entity) -> Json:
    redact, lineage = project.settings.redact, column_lineage(project.graph, entity)
    columns = [
        _column(project, column, lineage.get(column.name, ())) for column in entity.table.columns
    ]
    return _node(
        "entity",
        entity.key,
        tier=entity.tier,
        classification=report.classification[entity.key],
        external=entity.external,
        flow=entity.flow,
        file=project.label(entity.file),
        owner=redact(entity.table.owner),
        description=redact(
            "\n".join(dict.fromkeys(filter(None, (entity.description, entity.table.comment))))
        ),
        columns=columns,
        findings=[asdict(finding) for finding in report.of(entity.key)],
    )


def _others(project: Project, report: Report, subjects: list[Consumer | Flow]) -> Iterator[Json]:
    findings = defaultdict(list)
    for finding in report.findings:
        findings[finding.file, finding.entity].append(asdict(finding))
    for subject in subjects:
        key, file = key_of(subject), project.label(subject.file)
        node = _node("flow" if isinstance(subject, Flow) else "consumer", key, file=file)
        if isinstance(subject, Consumer):
            redact = project.settings.redact
            node |= {"owner": redact(subject.owner), "description": redact(subject.description)}
            node["columns"] = [
                column for source in subject.inputs for column in _columns_read(project, source)
            ]
        yield node | {"findings": findings[file, key.entity]}
