"""Flows with `enabled: false`: what their contracts still tell, and which of their tables are in use."""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from dkops_assets.contracts.loader import Loader
from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.graph.model import Consumer, Entity, Flow, Key


def is_disabled(document: dict[str, Any]) -> bool:
    """Read before validation, as a disabled contract need not be valid."""
    return str(document.get("enabled")).lower() in ("false", "no", "off", "0")


def valid_part(loader: Loader, document: dict[str, Any], file: Path) -> IngestionContract | None:
    """The contract without its invalid keys, such as a path whose variable is not set. Reports nothing."""
    quiet = Loader(loader.root, loader.placeholders)

    def validated(keys: dict[str, Any]) -> IngestionContract | None:
        return quiet.validate(IngestionContract, keys, file)

    if contract := validated(document):
        return contract
    kept: dict[str, Any] = {
        "name": "unnamed",
        "destination_contract": document.get("destination_contract"),
    }
    if not validated(kept):
        return None
    for key, value in document.items():
        if key == "source" and isinstance(value, dict):
            kept[key] = {
                name: inner
                for name, inner in value.items()
                if validated(kept | {key: {name: inner}})
            }
        elif validated(kept | {key: value}):
            kept[key] = value
    return validated(kept)


def unread(
    entities: dict[Key, Entity], disabled: Collection[Key], readers: Iterable[Flow | Consumer]
) -> frozenset[Key]:
    """Those of the disabled entities that are the input of no enabled entity, and of none of the readers."""
    inputs = [entity.dependencies for key, entity in entities.items() if key not in disabled]
    inputs += [reader.inputs for reader in readers]
    read = {source.origin for sources in inputs for source in sources}
    return frozenset(key for key in disabled if key in entities and key not in read)


def unused(
    entities: dict[Key, Entity], optional: Collection[Key], readers: Iterable[Flow | Consumer]
) -> set[Key]:
    """Those of the optional entities that are upstream of no other entity, and of none of the readers."""
    found = set(optional)
    waiting = [
        source for key, entity in entities.items() if key not in found for source in entity.upstream
    ]
    waiting += [source.origin for reader in readers for source in reader.inputs]
    while waiting:
        if (key := waiting.pop()) in found:
            found.remove(key)
            waiting += entities[key].upstream
    return found
