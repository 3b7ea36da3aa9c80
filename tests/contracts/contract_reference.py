"""Writes the manual's tables of keys from the models.

Run it as `python -m tests.contracts.contract_reference`.
"""

import json
import re

from dkops_assets.authoring.json_schema import MODELS, generate_json_schema
from tests.support import REPOSITORY

PAGES = [REPOSITORY / "docs/reference" / name for name in ("contracts.md", "project-file.md")]
TABLE = re.compile(r"<!-- keys: (\w+) -->\n(?:\|.*\n)*")
_WORDS = {
    "string": "text",
    "boolean": "true, false",
    "number": "number",
    "integer": "number",
    "object": "mapping",
    "array": "list",
}


def objects():
    """Every model's JSON Schema, by the model's name."""
    found = {}
    for kind in MODELS:
        schema = generate_json_schema(kind)
        found |= {schema["title"]: schema} | schema.get("$defs", {})
    return found


def values(schema):
    if "anyOf" in schema:
        return " or ".join(
            values(choice) for choice in schema["anyOf"] if choice.get("type") != "null"
        )
    if "enum" in schema or "const" in schema:
        choices = schema.get("enum") or [schema["const"]]
        return " ".join(f"`{choice}`" for choice in choices) if len(choices) < 9 else "text"
    if "$ref" in schema:
        return "see below"
    if "items" in schema:
        return "list, see below" if "$ref" in schema["items"] else "list"
    return _WORDS[schema["type"]] if isinstance(schema["type"], str) else "text"


def table(name, known):
    schema, shown_elsewhere = (
        known[name],
        known["TableContract"]["properties"] if name == "FlowOutput" else {},
    )
    rows = ["| Key | Value | Default | Meaning |", "|---|---|---|---|"]
    for key, field in schema["properties"].items():
        if not field or field.get("description") == shown_elsewhere.get(key, {}).get("description"):
            continue
        default = field.get("default")
        is_plain = default not in (None, "", []) and not isinstance(default, dict)
        text = (
            f"`{default if isinstance(default, str) else json.dumps(default)}`" if is_plain else ""
        )
        text = "required" if key in schema.get("required", ()) else text
        meaning = " ".join(field["description"].split()).replace("|", "\\|")
        rows.append(f"| `{key}` | {values(field)} | {text} | {meaning} |")
    return "".join(f"{row}\n" for row in rows)


def refreshed(page):
    known = objects()
    return TABLE.sub(lambda marker: f"<!-- keys: {marker[1]} -->\n{table(marker[1], known)}", page)


if __name__ == "__main__":
    for file in PAGES:
        file.write_text(refreshed(file.read_text("utf-8")), "utf-8")
