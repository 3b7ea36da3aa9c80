"""Reads an ODCS file for import, and validates it against the standard's own JSON Schema."""

import json
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from typing import Any

from jsonschema.exceptions import best_match
from jsonschema.validators import validator_for

from dkops_assets.contracts.documents import UnreadableDocument, find_field_line, read_document
from dkops_assets.contracts.loader import require_bounded
from dkops_assets.errors import ContractError

Document = dict[str, Any]
_Location = tuple[str | int, ...]  # the keys and indexes that lead to a value in a document

_MAX_ERRORS_SHOWN = 50
_METRICS = ("rowCount", "nullValues", "invalidValues", "duplicateValues", "missingValues")


def read_odcs_document(path: Path) -> Document:
    """Return the content of an ODCS file. Version 3.0 is converted to the later spelling.

    Raises:
        ContractError: The file cannot be read, is not of version 3, or breaks the standard.
    """
    try:
        document = read_document(path, with_numbers=True)
        require_bounded(document)  # refuses a document that is too large or too deeply nested
    except UnreadableDocument as error:
        location = f"{path}:{error.line}" if error.line else path
        raise ContractError(f"{location}: {error}") from error

    version = str(document.get("apiVersion", "v3"))
    if not version.startswith("v3"):
        raise ContractError(
            f"{path}: apiVersion: {version} cannot be read. Convert the file to version 3."
        )
    if version.startswith("v3.0"):
        _upgrade_from_version_3_0(document)

    errors = list(_describe_errors(path, document, version))
    if errors:
        lines = [f"{path} is not a valid data contract, so nothing was written."]
        lines += errors[:_MAX_ERRORS_SHOWN]
        if len(errors) > _MAX_ERRORS_SHOWN:
            lines.append(f"and {len(errors) - _MAX_ERRORS_SHOWN:,} more")
        raise ContractError("\n  ".join(lines))
    return document


def _describe_errors(path: Path, document: Document, version: str) -> Iterator[str]:
    """Yield one line for each way in which a document breaks the standard, with its place."""
    schema = _load_schema(version)
    validator = validator_for(schema)(schema)
    errors = list(validator.iter_errors(document))
    locations = [tuple(error.absolute_path) for error in errors]
    for index, error in enumerate(errors):
        # An invalid value makes its key, and every key around it, count as unknown too.
        if error.validator == "unevaluatedProperties" and _follows_other_error(index, locations):
            continue
        cause = best_match([error])
        if not cause:
            continue
        place = cause.json_path.removeprefix("$").lstrip(".") or "the document"
        if index < _MAX_ERRORS_SHOWN:  # finding a line reads the file again
            line = find_field_line(path, list(cause.absolute_path))
            if line:
                place += f" (line {line})"
        # The message starts by quoting the value, which may be huge, and ends with the reason.
        yield f"{place}: {cause.message[-300:]}"


def _load_schema(version: str) -> Document:
    """Return the standard's JSON Schema, adjusted for a document of this `apiVersion`."""
    schema_file = files("open_data_contract_standard").joinpath("schema.json")
    schema: Document = json.loads(schema_file.read_bytes())
    # The package has only the newest schema, in which `status` became optional.
    if version < "v3.2":
        schema["required"].append("status")
    # A rule that requires a key for one logical type would also hold for a property with none.
    for rule in schema["$defs"]["SchemaBaseProperty"]["allOf"]:
        if rule.get("then", {}).get("required"):
            rule["if"]["required"] = ["logicalType"]
    return schema


def _follows_other_error(index: int, locations: list[_Location]) -> bool:
    """Tell whether the error at `index` may only be the consequence of another error.

    That is so if an earlier error has the same location, or any error lies inside that location.
    """
    location = locations[index]
    if location in locations[:index]:
        return True
    depth = len(location)
    return any(len(other) > depth and other[:depth] == location for other in locations)


def _upgrade_from_version_3_0(node: Any) -> None:
    """Rewrite, in place and at every depth, what ODCS 3.0 spells differently from 3.1."""
    if isinstance(node, list):
        for item in node:
            _upgrade_from_version_3_0(item)
    elif isinstance(node, dict):
        for value in node.values():
            _upgrade_from_version_3_0(value)
        _upgrade_exclusive_bounds(node)
        if isinstance(node.get("quality"), list):
            for rule in node["quality"]:
                _upgrade_quality_rule(rule)


def _upgrade_exclusive_bounds(options: Document) -> None:
    """Turn `minimum: 0, exclusiveMinimum: true` into `exclusiveMinimum: 0`; likewise a maximum."""
    for bound in ("minimum", "maximum"):
        exclusive_key = f"exclusive{bound.title()}"
        if not isinstance(options.get(exclusive_key), bool):
            continue
        is_exclusive = options.pop(exclusive_key)
        if is_exclusive and bound in options:
            options[exclusive_key] = options.pop(bound)


def _upgrade_quality_rule(rule: Any) -> None:
    """Turn a quality rule's key `rule` into `metric`. An unknown rule becomes a text rule."""
    if not isinstance(rule, dict) or "rule" not in rule or "metric" in rule:
        return
    name = rule.pop("rule")
    if name in _METRICS:
        rule["metric"] = name
    elif name == "validValues" and name in rule:
        rule.update(metric="invalidValues", arguments={name: rule.pop(name)}, mustBe=0)
    else:
        rule.clear()
        rule.update(type="text", description=str(name))
