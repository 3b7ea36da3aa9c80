"""Which tier's planner answers for an entity."""

from dkops_assets.bronze.planner import BRONZE
from dkops_assets.gold.planner import GOLD
from dkops_assets.graph.model import Entity, Ingest, Promote, PythonFlow, SqlFlow
from dkops_assets.silver.planner import SILVER
from dkops_assets.state.view import FlowKind

_KINDS: dict[type, FlowKind] = {Ingest: BRONZE, Promote: SILVER, SqlFlow: GOLD, PythonFlow: GOLD}


def flow_kind(entity: Entity) -> FlowKind:
    assert entity.producer, "an entity that is produced elsewhere has no planner"
    return _KINDS[type(entity.producer)]
