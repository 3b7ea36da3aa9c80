"""Generates JSON Schemas from the contracts' models, for editors to complete and validate with.

The commands that write contracts put the schemas into the project's `.schemas/` folder.
"""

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

# The model of each kind of contract file.
MODELS: dict[str, type[BaseModel]] = {
    "table": TableContract,
    "ingestion": IngestionContract,
    "flow": FlowContract,
    "project": ProjectFile,
    "policy": Policy,
}


def generate_json_schema(kind: str) -> dict[str, Any]:
    """Return the JSON Schema of one kind of contract file, which is a key of `MODELS`."""
    schema = MODELS[kind].model_json_schema(schema_generator=_ContractSchemaGenerator)
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def schema_file_path(kind: str) -> str:
    """Return where a project keeps the schema of one kind of contract, relative to its root."""
    return f".schemas/{kind}.json"


def render_schema_files() -> dict[str, str]:
    """Return the text of every schema, by its path relative to the project's root."""
    return {
        schema_file_path(kind): json.dumps(generate_json_schema(kind), indent=2) + "\n"
        for kind in MODELS
    }


class _ContractSchemaGenerator(GenerateJsonSchema):
    def model_schema(self, schema: ModelSchema) -> dict[str, Any]:
        """Return pydantic's JSON Schema of one model, with what an editor needs besides.

        Each field gets its docstring as a description, and the keys that contracts ignore are
        allowed.
        """
        json_schema = super().model_schema(schema)
        model = schema["cls"]
        properties = json_schema["properties"]
        for name, docstring in _read_field_docstrings(model):
            key = model.model_fields[name].alias or name
            properties[key]["description"] = docstring
        for key in IGNORED_KEYS:
            properties[key] = {}
        if model is DomainRef:  # a domain may also be written as its name alone
            json_schema["type"] = ["object", "string"]
        return json_schema


def _read_field_docstrings(model: type[BaseModel]) -> Iterator[tuple[str, str]]:
    """Yield the name and docstring of each documented field of a model, inherited ones first.

    The docstrings are parsed from the source code. pydantic can do that too, but does it on
    import, which would slow down every command.
    """
    contract_classes = model.__mro__[: model.__mro__.index(Model)]
    for contract_class in reversed(contract_classes):
        (definition,) = ast.parse(inspect.getsource(contract_class)).body
        for statement, next_statement in pairwise(ast.iter_child_nodes(definition)):
            match statement, next_statement:
                # A field, `name: type`, followed by a string on a line of its own.
                case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    yield name, inspect.cleandoc(text)
