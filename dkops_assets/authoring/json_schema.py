"""JSON Schemas of the contract files, generated from the models, for editors to complete and validate with."""

import ast
import inspect
import json
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core.core_schema import ModelSchema

from dkops_assets.contracts.models.base import IGNORED_KEYS, Model
from dkops_assets.contracts.models.flow import FlowContract
from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.contracts.models.policy import Policy
from dkops_assets.contracts.models.project import DomainRef, ProjectFile
from dkops_assets.contracts.models.table import TableContract

MODELS: dict[str, type[BaseModel]] = {
    "table": TableContract,
    "ingestion": IngestionContract,
    "flow": FlowContract,
    "project": ProjectFile,
    "policy": Policy,
}


class _Generator(GenerateJsonSchema):
    def model_schema(self, schema: ModelSchema) -> dict[str, Any]:
        result, model = super().model_schema(schema), schema["cls"]
        for name, text in _docstrings(model):
            result["properties"][model.model_fields[name].alias or name]["description"] = text
        result["properties"] |= {key: {} for key in IGNORED_KEYS}
        return result | ({"type": ["object", "string"]} if model is DomainRef else {})


def _docstrings(model: type[BaseModel]) -> Iterator[tuple[str, str]]:
    """Those of the fields. pydantic would read them on import, which every command would pay for."""
    for base in reversed(model.__mro__[: model.__mro__.index(Model)]):
        (definition,) = ast.parse(inspect.getsource(base)).body
        for pair in pairwise(ast.iter_child_nodes(definition)):
            match pair:
                case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    yield name, inspect.cleandoc(text)


def schema_of(kind: str) -> dict[str, Any]:
    schema = MODELS[kind].model_json_schema(schema_generator=_Generator)
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def schema_file(kind: str) -> str:
    """Where a project keeps the schema, relative to its root."""
    return f".schemas/{kind}.json"


def schema_files() -> dict[str, str]:
    return {schema_file(kind): json.dumps(schema_of(kind), indent=2) + "\n" for kind in MODELS}
