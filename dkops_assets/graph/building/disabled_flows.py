"""Works out what remains of a flow with `enabled: false`, for `builder.py`.

A disabled flow does not run, and its contract need not be valid. But its table may still hold
data, so the table stays in the graph for as long as something reads it.
"""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from dkops_assets.contracts.loader import Loader
from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.graph.model import Consumer, Entity, Flow, Key


def is_disabled(document: dict[str, Any]) -> bool:
    """Tell whether an ingestion contract, as read and not yet validated, says `enabled: false`."""
    return str(document.get("enabled")).lower() in ("false", "no", "off", "0")


def load_valid_keys(
    loader: Loader, document: dict[str, Any], file: Path
) -> IngestionContract | None:
    """Return an ingestion contract without its invalid keys, and report nothing.

    A typical invalid key is a path whose variable is not set.

    Returns:
        None if even `destination_contract` is invalid.
    """
    quiet_loader = Loader(loader.root, loader.placeholders)

    def validate(keys: dict[str, Any]) -> IngestionContract | None:
        return quiet_loader.validate(IngestionContract, keys, file)

    whole_contract = validate(document)
    if whole_contract:
        return whole_contract
    valid_keys: dict[str, Any] = {
        "name": "unnamed",
        "destination_contract": document.get("destination_contract"),
    }
    if not validate(valid_keys):
        return None
    for key, value in document.items():
        if key == "source" and isinstance(value, dict):
            valid_keys["source"] = {
                name: inner
                for name, inner in value.items()
                if validate(valid_keys | {"source": {name: inner}})
            }
        elif validate(valid_keys | {key: value}):
            valid_keys[key] = value
    return validate(valid_keys)


def find_unread(
    entities: dict[Key, Entity], disabled: Collection[Key], readers: Iterable[Flow | Consumer]
) -> frozenset[Key]:
    """Return the disabled entities that no enabled entity, flow or consumer names as an input.

    They become `Graph.unlisted`, which `dkops ls` and Dagster do not show. `disabled` holds the
    keys of the entities that exist only because of a disabled flow.
    """
    keys_read: set[Key] = set()
    for key, entity in entities.items():
        if key not in disabled:
            keys_read.update(source.origin for source in entity.dependencies)
    for reader in readers:
        keys_read.update(source.origin for source in reader.inputs)
    return frozenset(key for key in disabled if key in entities and key not in keys_read)


def find_unused(
    entities: dict[Key, Entity], disabled: Collection[Key], readers: Iterable[Flow | Consumer]
) -> set[Key]:
    """Return the disabled entities whose data reaches no enabled entity, flow or consumer.

    They become `Graph.dormant`. Unlike `find_unread`, this follows chains: a disabled table is in
    use if another disabled table that is in use reads it.
    """
    used: list[Key] = []
    for key, entity in entities.items():
        if key not in disabled:
            used += entity.upstream
    for reader in readers:
        used += [source.origin for source in reader.inputs]
    unused = set(disabled)
    while used:
        key = used.pop()
        if key in unused:
            unused.remove(key)
            used += entities[key].upstream
    return unused
