"""Guesses the names and edges in a contract that cannot be loaded, for `outline.py`.

A guess is the smallest valid contract that has them. It is only drawn, and never run. The text is
searched and not parsed, so that a syntax error or a misspelt key hides as little as possible.
"""

import json
import os
import re
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from dkops_assets.contracts.documents import UnreadableDocument, read_document, read_text
from dkops_assets.contracts.names import TIERS, entity_name
from dkops_assets.graph.building.discovery import find_contract_files, find_domain_folders
from dkops_assets.graph.building.table_files import resolve_beside
from dkops_assets.graph.model import Domain
from dkops_assets.graph.project import Project

# A key in YAML or JSON, and its value if that is a plain text on the same line.
_KEY_AND_VALUE = re.compile(r"""\b(\w+)["']?[ \t]*:[ \t]*["']?([^"',{}\[\]#\n]*)""")
_ITEM_START = re.compile(r"\{|^[ \t]*- ", re.MULTILINE)
_SECTIONS = ("inputs", "outputs", "exports")
_LEAST_LIKENESS = 0.75  # of a misspelt key to the right one, as of "nmae" to "name"
_UNKNOWN = "unknown"

Document = dict[str, Any]


def guess_contract(domain: Domain, file: Path) -> str:
    """Return the text of a valid contract that names what a domain's broken file seems to name."""
    text = ""
    with suppress(UnreadableDocument):  # The file's place is then all that there is to go by.
        text = re.sub(r"(?m)^\s*#.*$", "", read_text(file))
    if file in domain.flow_files:
        document = _guess_flow(file, text)
    elif file.is_relative_to(domain.folder / "consumers"):
        document = _guess_consumer(text)
    elif file.is_relative_to(domain.folder / "ingestion"):
        document = _guess_ingestion(domain, file, text)
    else:
        document = _guess_table(file, text)
    return json.dumps(document, ensure_ascii=False)


def guess_project_file(project: Project) -> str:
    """Return the text of a project file that also lists each folder which looks like a domain."""
    root = project.settings.root
    domains = project.graph.domains.values() if project.settings.project.domains else ()
    entries: list[Document] = [
        {"name": domain.name, "path": str(domain.folder), "external": domain.external}
        for domain in domains
    ]
    entries += [{"path": folder} for folder in find_domain_folders(root)]
    return json.dumps(_read_or_nothing(project.settings.file) | {"domains": entries})


def _guess_table(file: Path, text: str) -> Document:
    name = _read_or_nothing(file).get("name")
    if not isinstance(name, str):
        text_before_columns = text.partition("columns")[0]  # Each column has a name too.
        name = _find_value(text_before_columns, "name")
    document: Document = {
        "name": name or file.stem,
        "columns": [{"name": _UNKNOWN, "type": "STRING"}],
    }
    tier = re.search(rf"""(?:layer["']?\s*:\s*["']?|\{{catalog\.)({"|".join(TIERS)})""", text)
    if tier:
        document["properties"] = {"layer": tier[1]}
    return document


def _guess_ingestion(domain: Domain, file: Path, text: str) -> Document:
    sources = _find_values(text, "source_contract") + _find_values(text, "contract")
    is_promotion = bool(sources or _find_values(text, "strategy")) or file.parent.name == "silver"
    written_path = _find_value(text, "destination_contract") or file.stem
    tier = "silver" if is_promotion else "bronze"
    document: Document = {
        "name": file.stem,
        "destination_contract": _find_table_file(domain, file, written_path, tier),
    }
    if not is_promotion:
        return document | {"source": {"format": "json", "path": _UNKNOWN}}
    source_files = [
        _find_table_file(domain, file, path, "bronze") for path in sources or [file.stem]
    ]
    return document | {
        "strategy": "full_merge",
        "sources": [{"contract": path} for path in source_files],
        "merge_keys": [_UNKNOWN],
        "watermark_col": _UNKNOWN,
    }


def _find_table_file(domain: Domain, flow_file: Path, written_path: str, tier: str) -> str:
    """Return a table contract's path as written, or if none is there, the nearest in a tier."""
    if resolve_beside(flow_file, written_path).is_file():
        return written_path
    files = {file.stem: file for file in find_contract_files(domain.folder / "tables" / tier)}
    nearest = get_close_matches(Path(written_path).stem, files, n=1)
    if not nearest:
        return written_path
    return os.path.relpath(files[nearest[0]], flow_file.parent)


def _guess_flow(file: Path, text: str) -> Document:
    sections = _split_sections(text)
    names = _find_values(sections.get("outputs", ""), "entity")
    has_code = not names or _find_values(text, "sql") or _find_values(text, "python")
    folder = file.parent
    outputs = []
    for name in names or [entity_name(folder.parent.name, folder.name)]:
        output = {"entity": name, "tier": name.partition("_")[0]}
        if has_code:
            output["sql"] = f"{_UNKNOWN}.sql"
        outputs.append(output)
    return {"data_contract": {"inputs": _guess_inputs(sections), "outputs": outputs}}


def _guess_consumer(text: str) -> Document:
    sections = _split_sections(text)
    contract: Document = {"inputs": _guess_inputs(sections)}
    if "exports" in sections:
        source = _find_value(sections["exports"], "from") or _UNKNOWN
        contract["exports"] = [{"from": source, "format": "json", "path": f"{_UNKNOWN}.json"}]
    return {"data_contract": contract}


def _guess_inputs(sections: dict[str, str]) -> list[Document]:
    inputs = []
    for item in _ITEM_START.split(sections.get("inputs", "")):
        entity = _find_value(item, "entity")
        if entity:
            inputs.append({"entity": entity, "domain": _find_value(item, "domain")})
    return inputs


def _split_sections(text: str) -> dict[str, str]:
    """Return the text from each of the keys `inputs`, `outputs` and `exports` to the next."""
    starts = []
    for match in _KEY_AND_VALUE.finditer(text):
        for section in get_close_matches(match[1], _SECTIONS, n=1, cutoff=_LEAST_LIKENESS):
            starts.append((section, match.start()))
    sections: dict[str, str] = {}
    ends = [start for _, start in starts[1:]] + [len(text)]
    for (section, start), end in zip(starts, ends, strict=False):
        sections[section] = sections.get(section, "") + text[start:end]
    return sections


def _find_values(text: str, key: str) -> list[str]:
    """Return the value of each entry in a text whose key is this one, or a misspelling of it."""
    values = []
    for written_key, value in _KEY_AND_VALUE.findall(text):
        if value.strip() and get_close_matches(written_key, [key], cutoff=_LEAST_LIKENESS):
            values.append(value.strip())
    return values


def _find_value(text: str, key: str) -> str | None:
    """Return the first of `_find_values`, or None."""
    return next(iter(_find_values(text, key)), None)


def _read_or_nothing(file: Path) -> Document:
    """Return a file's keys and values, or none if it cannot be parsed."""
    try:
        return read_document(file)
    except UnreadableDocument:
        return {}
