"""Rules on what a flow says about itself."""

import os
from collections.abc import Iterator
from pathlib import Path

from dkops_assets.contracts.names import TIERS, underscored
from dkops_assets.errors import did_you_mean
from dkops_assets.governance.review import Review, Subject, Violation, output_field, table_breach
from dkops_assets.graph.model import Entity


def contract_declared(review: Review) -> Iterator[Violation]:
    for flow in review.graph.flows:
        if not flow.declared:
            yield Violation(
                flow,
                f'The flow {flow.name} has no "data_contract". Declare its inputs and outputs here.',
            )
    for entity in review.entities:
        if entity.tier not in TIERS:
            said = f'the tier "{entity.tier}"' if entity.tier else 'no "tier"'
            message = f"{entity.name} has {said}.{did_you_mean(entity.tier, TIERS)}"
            yield Violation(entity, message, output_field(entity, "tier"))


def entity_prefix(review: Review) -> Iterator[Violation]:
    for entity in review.entities:
        if entity.tier in TIERS and not entity.name.startswith(f"{entity.tier}_"):
            prefix, _, rest = entity.name.partition("_")
            wanted = f"{entity.tier}_{rest if prefix.lower() in TIERS else entity.name}"
            message = f'{entity.name} does not start with its tier. Call it "{wanted}".'
            yield Violation(entity, message, output_field(entity, "entity"))


def path_pattern(review: Review) -> Iterator[Violation]:
    for entity in review.entities:
        if entity.tier not in TIERS:
            continue
        wanted = _standard_path(entity)
        if entity.output and entity.output.path and underscored(entity.path) != underscored(wanted):
            message = f'The path "{entity.path}" is not <domain>/<tier>/<flow>/<dataset>. Write "{wanted}".'
            yield Violation(entity, message, output_field(entity, "path"))
        location = entity.table.location.rstrip("/") if entity.table.type == "EXTERNAL" else ""
        if (
            location and not entity.output and not entity.producer
        ):  # no flow is known, so any name will do
            wanted = _standard_path(entity, flow=f"/{location}".split("/")[-2])
        if location and not underscored(f"/{location}").endswith(underscored(f"/{wanted}")):
            message = f'The location of {entity.name} does not end in <domain>/<tier>/<flow>/<dataset>: "{wanted}".'
            yield table_breach(
                entity, f"{message} Move the table, or waive the rule.", "location", mild=True
            )


def caller_exists(review: Review) -> Iterator[Violation]:
    for flow in review.graph.flows:
        folder = review.graph.domains[flow.domain].folder
        for index, caller in enumerate(flow.called_by):
            written = caller.rpartition(":")[0] or caller
            file = Path(os.path.normpath(folder / written.replace("\\", "/")))
            if not (file.is_relative_to(folder) and os.path.isfile(file)):
                subjects: list[Subject] = [review.graph.entities[key] for key in flow.outputs]
                message = f'The caller "{written}" is not a file in {flow.domain}. Write its path from that folder.'
                for subject in subjects or [flow]:
                    yield Violation(subject, message, ("flow_dependencies", "called_by", index))


def _standard_path(entity: Entity, flow: str | None = None) -> str:
    return f"{entity.key.domain}/{entity.tier}/{flow or entity.flow}/{entity.name.removeprefix(f'{entity.tier}_')}"
