"""Finds how Silver reads a Bronze table. An idle run asks too, so this stands apart from the code that loads."""

from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.state.ledger.model import Ledger
from dkops_assets.state.view import TableView


def promotions_of(view: TableView[Ledger]) -> list[IngestionContract]:
    """Return the Silver contracts that read the table, paused ones too, each as it applies to this source."""
    found = []
    for entity in view.engine.project.graph.known.values():
        if entity.kind.promotion:
            by_source = zip(entity.inputs, entity.kind.promotion.by_source, strict=False)
            found += [contract for source, contract in by_source if source.key == view.entity.key]
    return found
