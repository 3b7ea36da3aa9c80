"""Data contracts in, Dagster assets and correct Delta tables out."""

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
_HOMES = {
    "load_project": "graph.project",
    "DkopsProjectComponent": "orchestration.component",
    "build_definitions": "orchestration.definitions",
    "DeltaIOManager": "orchestration.resources",
    "SparkResource": "orchestration.resources",
    "TableReader": "tables.reader",
    "TableWriter": "runner.table_writer",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
