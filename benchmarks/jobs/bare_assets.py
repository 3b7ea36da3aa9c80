"""Loads empty Dagster assets with the keys, dependencies and checks that definitions.py wrote to a file."""

import json
import sys
from pathlib import Path
from typing import Any

import dagster as dg


def bare(node: dict[str, Any]) -> dg.AssetsDefinition | dg.AssetSpec:
    key, deps = dg.AssetKey(node["key"]), list(map(dg.AssetKey, node["deps"]))
    if not node["runs"]:
        return dg.AssetSpec(key, deps=deps)
    checks = [dg.AssetCheckSpec(name, asset=key) for name in node["checks"]]
    return dg.asset(key=key, deps=deps, check_specs=checks)(lambda: None)


repository = dg.Definitions(assets=list(map(bare, json.loads(Path(sys.argv[1]).read_text())))).get_repository_def()
repository.load_all_definitions()
graph = repository.asset_graph
print(f"{len(graph.get_all_asset_keys())} assets and {len(graph.asset_check_keys)} checks")
