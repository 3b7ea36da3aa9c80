"""The governance rules on what a flow says about itself: its contract, names, paths and callers."""

import os
from collections.abc import Iterator
from pathlib import Path

from dkops_assets.contracts.names import TIERS, replace_hyphens
from dkops_assets.errors import did_you_mean
from dkops_assets.governance.review import Breach, Review, Subject, make_table_breach, output_field
from dkops_assets.graph.model import Entity


def check_contract_declared(review: Review) -> Iterator[Breach]:
    """Yield a breach for each flow without a `data_contract`, and each output without a tier."""
    for flow in review.graph.flows:
        if not flow.declared:
            message = (
                f'The flow {flow.name} has no "data_contract". Declare its inputs and outputs here.'
            )
            yield Breach(flow, message)
    for entity in review.entities:
        if entity.tier not in TIERS:
            tier = f'the tier "{entity.tier}"' if entity.tier else 'no "tier"'
            message = f"{entity.name} has {tier}.{did_you_mean(entity.tier, TIERS)}"
            yield Breach(entity, message, output_field(entity, "tier"))


def check_entity_prefix(review: Review) -> Iterator[Breach]:
    """Yield a breach for each entity whose name does not start with its tier."""
    for entity in review.entities:
        if entity.tier in TIERS and not entity.name.startswith(f"{entity.tier}_"):
            prefix, _, rest = entity.name.partition("_")
            dataset = rest if prefix.lower() in TIERS else entity.name
            message = (
                f'{entity.name} does not start with its tier. Call it "{entity.tier}_{dataset}".'
            )
            yield Breach(entity, message, output_field(entity, "entity"))


def check_path_pattern(review: Review) -> Iterator[Breach]:
    """Yield a breach for each table that is not stored at `<domain>/<tier>/<flow>/<dataset>`."""
    for entity in review.entities:
        if entity.tier not in TIERS:
            continue
        standard_path = _build_standard_path(entity, entity.flow)
        declares_path = entity.output and entity.output.path
        if declares_path and replace_hyphens(entity.path) != replace_hyphens(standard_path):
            message = (
                f'The path "{entity.path}" is not <domain>/<tier>/<flow>/<dataset>. '
                f'Write "{standard_path}".'
            )
            yield Breach(entity, message, output_field(entity, "path"))
        if entity.table.type == "EXTERNAL":
            yield from _check_external_location(entity)


def _check_external_location(entity: Entity) -> Iterator[Breach]:
    """Yield a warning if an EXTERNAL table's `location` does not end in its standard path."""
    location = entity.table.location.rstrip("/")
    if not location:
        return
    flow = entity.flow
    if not entity.output and not entity.producer:
        # No flow is known, so whatever stands in the flow's place will do.
        # That is the last segment but one of <domain>/<tier>/<flow>/<dataset>.
        flow = f"/{location}".split("/")[-2] or entity.flow
    standard_path = _build_standard_path(entity, flow)
    if not replace_hyphens(f"/{location}").endswith(replace_hyphens(f"/{standard_path}")):
        message = (
            f"The location of {entity.name} does not end in <domain>/<tier>/<flow>/<dataset>: "
            f'"{standard_path}". Move the table, or waive the rule.'
        )
        yield make_table_breach(entity, message, "location", warning_by_default=True)


def _build_standard_path(entity: Entity, flow: str) -> str:
    """Return the path in the lake that an entity should have, under a flow of this name."""
    dataset = entity.name.removeprefix(f"{entity.tier}_")
    return f"{entity.key.domain}/{entity.tier}/{flow}/{dataset}"


def check_caller_exists(review: Review) -> Iterator[Breach]:
    """Yield a breach for each entry in a flow's `called_by` that is no file in the flow's domain.

    The breach belongs to each output of the flow, or to the flow itself if it has none.
    """
    for flow in review.graph.flows:
        folder = review.graph.domains[flow.domain].folder
        outputs: list[Subject] = [review.graph.entities[key] for key in flow.outputs]
        for index, caller in enumerate(flow.called_by):
            written_path = caller.rpartition(":")[0] or caller  # without its `:function`
            file = Path(os.path.normpath(folder / written_path.replace("\\", "/")))
            if file.is_relative_to(folder) and os.path.isfile(file):
                continue
            message = (
                f'The caller "{written_path}" is not a file in {flow.domain}. '
                "Write its path from that folder."
            )
            for subject in outputs or [flow]:
                yield Breach(subject, message, ("flow_dependencies", "called_by", index))
