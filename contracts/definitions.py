"""The example as a Dagster code location. `workspace.yaml` loads this file."""

from pathlib import Path

from dkops_assets import build_definitions

defs = build_definitions(Path(__file__).parent)
