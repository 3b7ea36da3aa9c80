"""Loads the project as a Dagster code location does. Given a file, also writes there the shape of its graph."""

import json
import sys
from pathlib import Path

from dkops_assets import build_definitions

repository = build_definitions(".").get_repository_def()
repository.load_all_definitions()
graph = repository.asset_graph
print(f"{len(graph.get_all_asset_keys())} assets and {len(graph.asset_check_keys)} checks")

if sys.argv[1:]:
    shape = [
        {
            "key": node.key.path,
            "deps": [key.path for key in node.parent_keys],
            "checks": [key.name for key in node.check_keys],
            "runs": node.is_materializable,
        }
        for node in graph.asset_nodes
    ]
    Path(sys.argv[1]).write_text(json.dumps(shape))
