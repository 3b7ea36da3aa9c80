"""Data contracts in, Dagster assets and correct Delta tables out.

This module is the public API, with `dkops_assets.testing`. For a Dagster code location:

    from dkops_assets import build_definitions

    defs = build_definitions("contracts")

To read and write a project's tables from your own Spark code, see `TableReader` and `TableWriter`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dkops_assets.errors import (
    ContractError,
    DataError,
    DkopsError,
    EngineError,
    SchemaError,
    StateError,
)

if TYPE_CHECKING:
    from dkops_assets.graph.project import load_project
    from dkops_assets.orchestration.component import DkopsProjectComponent
    from dkops_assets.orchestration.definitions import build_definitions
    from dkops_assets.orchestration.resources import DeltaIOManager, SparkResource
    from dkops_assets.runner.table_writer import TableWriter
    from dkops_assets.tables.reader import TableReader

__all__ = [
    "ContractError",
    "DataError",
    "DeltaIOManager",
    "DkopsError",
    "DkopsProjectComponent",
    "EngineError",
    "SchemaError",
    "SparkResource",
    "StateError",
    "TableReader",
    "TableWriter",
    "build_definitions",
    "load_project",
]

# Imported on first use: Dagster and PySpark take seconds, and most commands need neither.
_MODULE_OF_NAME = {
    "load_project": "graph.project",
    "DkopsProjectComponent": "orchestration.component",
    "build_definitions": "orchestration.definitions",
    "DeltaIOManager": "orchestration.resources",
    "SparkResource": "orchestration.resources",
    "TableReader": "tables.reader",
    "TableWriter": "runner.table_writer",
}


def __getattr__(name: str) -> Any:
    """Import a public name when it is first asked for."""
    if name not in _MODULE_OF_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = import_module(f"{__name__}.{_MODULE_OF_NAME[name]}")
    return getattr(module, name)


def __dir__() -> list[str]:
    return __all__
