"""Finds how Silver reads a Bronze table, which decides what an overwritten or empty file means.

An idle run asks too, so this stands apart from the code that loads, which imports Arrow.
"""

from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.state.ledger.model import Ledger
from dkops_assets.state.view import TableView


def find_promotions_reading(view: TableView[Ledger]) -> list[IngestionContract]:
    """Return the contracts of the Silver tables that read this Bronze table, paused ones too.

    A promotion is the flow that builds a Silver table. One with several sources has a variant of
    its contract for each source, and the variant for this table is returned.
    """
    contracts = []
    for entity in view.engine.project.graph.known.values():
        promotion = entity.kind.promotion
        if not promotion:
            continue
        for source, contract in zip(entity.inputs, promotion.by_source, strict=False):
            if source.key == view.entity.key:
                contracts.append(contract)
    return contracts
