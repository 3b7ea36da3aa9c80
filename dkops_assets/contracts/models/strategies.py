"""The names of Silver's strategies, and the traits that their contracts are checked against.

How each strategy derives its rows is in `silver/`.
"""

from dataclasses import dataclass
from typing import Literal

StrategyName = Literal["full_merge", "cdc_merge", "append_dedup", "incremental_replace", "scd2"]


@dataclass(frozen=True)
class Traits:
    """What a strategy asks of its contract, and what it gives its table.

    Attributes:
        takes_operations: An event may be a delete, as the contract's `cdc` describes.
        expects_operations: A Bronze source must have the column that holds the operation.
        marks_deletes: The strategy fills `is_deleted`, if the table declares that column.
        takes_delete_missing: The contract may set `delete_missing`.
        takes_latest: A key follows its events in the order of their watermarks.
        takes_snapshots: The contract may set `snapshot_col`.
        keeps_versions: The table has a row for each version of a key, dated by the watermark.
        replaces_partitions: The strategy derives whole partitions, and so needs no keys.
    """

    takes_operations: bool = False
    expects_operations: bool = False
    marks_deletes: bool = False
    takes_delete_missing: bool = False
    takes_latest: bool = False
    takes_snapshots: bool = False
    keeps_versions: bool = False
    replaces_partitions: bool = False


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


def format_strategies_with(trait: str) -> str:
    """Return the strategies that have a trait, with a verb, as in "cdc_merge and scd2 take".

    `trait` names a field of `Traits`. The caller puts the words into a message such as "cdc: only
    cdc_merge and scd2 take it."
    """
    names = [name for name, traits in TRAITS.items() if getattr(traits, trait)]
    if len(names) == 1:
        return f"{names[0]} takes"
    return f"{', '.join(names[:-1])} and {names[-1]} take"
