"""Reads a file of the standard, and validates it against the schema that the standard's own package holds."""

import json
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from typing import Any

from jsonschema.exceptions import best_match
from jsonschema.validators import validator_for

from dkops_assets.contracts.documents import Unreadable, line_of, read_document
from dkops_assets.contracts.loader import require_bounded
from dkops_assets.errors import ContractError

Document = dict[str, Any]
_SHOWN = 50


def read_contract(path: Path) -> Document:
    try:
        document = read_document(path, with_numbers=True)
        require_bounded(document)
    except Unreadable as error:
        raise ContractError(f"{path}{f':{error.line}' if error.line else ''}: {error}") from error
    version = str(document.get("apiVersion", "v3"))
    if not version.startswith("v3"):
        raise ContractError(
            f"{path}: apiVersion: {version} cannot be read. Convert the file to version 3."
        )
    if version.startswith("v3.0"):
        _rename_rules(document)
    if errors := list(_errors(path, document, version)):
        more = [f"and {len(errors) - _SHOWN:,} more"] if len(errors) > _SHOWN else []
        head = f"{path} is not a valid data contract, so nothing was written."
        raise ContractError("\n  ".join([head, *errors[:_SHOWN], *more]))
    return document


def _errors(path: Path, document: Document, version: str) -> Iterator[str]:
    schema = json.loads(files("open_data_contract_standard").joinpath("schema.json").read_bytes())
    if version < "v3.2":  # the package has only the newest schema, in which this became optional
        schema["required"].append("status")
    for rule in schema["$defs"]["SchemaBaseProperty"]["allOf"]:
        if rule.get("then", {}).get(
            "required"
        ):  # it would also hold for a property that names no logical type
            rule["if"]["required"] = ["logicalType"]
    errors = list(validator_for(schema)(schema).iter_errors(document))
    places = [tuple(error.absolute_path) for error in errors]
    for number, (error, place) in enumerate(zip(errors, places, strict=True)):
        # An invalid value makes its key, and every key around it, count as unknown too.
        others = (
            other
            for at, other in enumerate(places)
            if at != number and other[: len(place)] == place
        )
        is_echo = error.validator == "unevaluatedProperties" and any(
            other != place or places.index(other) < number for other in others
        )
        if not is_echo and (cause := best_match([error])):
            line = line_of(path, list(cause.absolute_path)) if number < _SHOWN else None
            where = cause.json_path.removeprefix("$").lstrip(".") or "the document"
            yield f"{where}{f' (line {line})' if line else ''}: {cause.message[-300:]}"


def _rename_rules(node: Any) -> None:
    """Version 3.0 has `rule` where later ones have `metric`, and a bound is made exclusive by a flag."""
    for inner in (
        node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
    ):
        _rename_rules(inner)
    for bound in ("minimum", "maximum") if isinstance(node, dict) else ():
        flag = f"exclusive{bound.title()}"
        if isinstance(node.get(flag), bool) and node.pop(flag) and bound in node:
            node[flag] = node.pop(bound)
    quality = node.get("quality") if isinstance(node, dict) else None
    for rule in quality if isinstance(quality, list) else ():
        if isinstance(rule, dict) and "rule" in rule and "metric" not in rule:
            name = rule.pop("rule")
            if name in (
                "rowCount",
                "nullValues",
                "invalidValues",
                "duplicateValues",
                "missingValues",
            ):
                rule["metric"] = name
            elif name == "validValues" and name in rule:
                rule.update(metric="invalidValues", arguments={name: rule.pop(name)}, mustBe=0)
            else:
                rule.clear()
                rule.update(type="text", description=str(name))
