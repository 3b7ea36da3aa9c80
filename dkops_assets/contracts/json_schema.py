"""JSON Schemas of the contract files, generated from the models, for editors to complete and validate with."""

import json
from typing import Any

from pydantic import BaseModel

from dkops_assets.contracts.flow import FlowContract
from dkops_assets.contracts.ingestion import IngestionContract
from dkops_assets.contracts.policy import Policy
from dkops_assets.contracts.project import ProjectFile
from dkops_assets.contracts.table import TableContract

MODELS: dict[str, type[BaseModel]] = {
    "table": TableContract,
    "ingestion": IngestionContract,
    "flow": FlowContract,
    "project": ProjectFile,
    "policy": Policy,
}


def schema_of(kind: str) -> dict[str, Any]:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **MODELS[kind].model_json_schema()}


def schema_file(kind: str) -> str:
    """Where a project keeps the schema, relative to its root."""
    return f".schemas/{kind}.json"


def schema_files() -> dict[str, str]:
    return {schema_file(kind): json.dumps(schema_of(kind), indent=2) + "\n" for kind in MODELS}
