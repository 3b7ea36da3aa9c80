"""Finds the planner that runs an entity's flow. The runner and the operations ask for it.

A *planner* holds the functions that decide what a kind of flow must write, and whether its table is
behind. There is one each for Bronze loads, Silver promotions, and SQL or Python flows.
"""

from dkops_assets.bronze.planner import BRONZE
from dkops_assets.gold.planner import GOLD
from dkops_assets.graph.flows.kinds import Ingest, Promote, SqlFlow
from dkops_assets.graph.model import Entity
from dkops_assets.silver.planner import SILVER
from dkops_assets.state.view import Planner

# By the name of the kind of flow. Python flows have the same name as SQL flows, and so the same
# planner, because their tables have the same kind of cursor.
_PLANNERS = {Ingest.name: BRONZE, Promote.name: SILVER, SqlFlow.name: GOLD}


def planner_of(entity: Entity) -> Planner:
    """Return the planner of the entity's kind of flow.

    Args:
        entity: An entity that has a flow, which is to say a `producer`.
    """
    assert entity.producer, "an entity that is produced elsewhere has no planner"
    return _PLANNERS[entity.producer.name]
