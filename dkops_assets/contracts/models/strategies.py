"""Silver's strategies, and what each asks of its contract and gives its table. `silver/` has how they derive rows."""

from dataclasses import dataclass
from typing import Literal

StrategyName = Literal["full_merge", "cdc_merge", "append_dedup", "incremental_replace", "scd2"]


@dataclass(frozen=True)
class Traits:
    takes_operations: bool = False  # an event may be a delete, as `cdc` describes
    expects_operations: bool = False  # a Bronze source must have the column that tells
    marks_deletes: bool = False  # it fills `is_deleted`, if the table declares it
    takes_delete_missing: bool = False
    takes_latest: bool = False  # a key follows its events in the order of their watermarks
    takes_snapshots: bool = False
    keeps_versions: bool = False  # a row for each version of a key, dated by the watermark
    replaces_partitions: bool = False  # it derives whole partitions, and so needs no keys


TRAITS: dict[StrategyName, Traits] = {
    "full_merge": Traits(takes_delete_missing=True, takes_latest=True, takes_snapshots=True),
    "cdc_merge": Traits(
        takes_operations=True, expects_operations=True, marks_deletes=True, takes_latest=True
    ),
    "append_dedup": Traits(),
    "incremental_replace": Traits(replaces_partitions=True),
    "scd2": Traits(
        takes_operations=True, keeps_versions=True, takes_latest=True, takes_snapshots=True
    ),
}


def strategies_with(trait: str) -> str:
    """As in "cdc_merge and scd2 take"."""
    *others, last = (name for name, traits in TRAITS.items() if getattr(traits, trait))
    return f"{', '.join(others)} and {last} take" if others else f"{last} takes"
