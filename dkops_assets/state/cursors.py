"""The cursors of Silver and Gold: how far a table has read its inputs, and under which recipe.

A *recipe* is all that decides a table's rows besides its inputs, as a fingerprint for each part.
Bronze's cursor is its ledger, in `ledger/model.py`. Cursors are stored in the table's state under
the names of their fields.

A *promotion* is the flow that fills a Silver table, from source rows that it calls *events*.
"""

from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Literal, Self

from dkops_assets.graph.flows.recipe import Recipe
from dkops_assets.graph.model import Key
from dkops_assets.state.ledger.model import Ledger
from dkops_assets.tables.inputs import PinnedInput


@dataclass(frozen=True)
class SourcePosition:
    """A point in the history of a promotion's source.

    A Bronze source is followed by its batch numbers, and any other table by its version.

    Attributes:
        table: The source's Delta table id.
        generation: The id of the source's state, which is new when its table is made anew.
        edited: The last version at which something other than a run changed the source's rows.
        batch: The source's last batch.
        written: Its last batch that made a commit.
        version: The version of its last commit that wrote rows.
    """

    table: str
    generation: str = ""
    edited: int = -1
    batch: int = 0
    written: int = 0
    version: int = -1


@dataclass(frozen=True)
class SourceCursor:
    """How far a promotion has read one of its sources.

    Attributes:
        position: The point up to which the source's rows have been applied.
        seen_version: The source's version when it was last read.
        seen_at: The time of that version's commit. A restored backup can reuse the number.
        key: The source's entity, as `domain.entity`. Empty if it is not known.
    """

    position: SourcePosition
    seen_version: int = -1
    seen_at: float | None = None
    key: str = ""


@dataclass(frozen=True)
class Summary:
    """Silver's cache of the events that can still matter, which spares it reading all of Bronze.

    Attributes:
        folder: Where the cached events are.
        batches: For each source, the last batch that the cache covers.
        tail: The number of rows that came after those batches.
    """

    folder: str | None = None
    batches: tuple[int, ...] = ()
    tail: int = 0


@dataclass(frozen=True)
class SilverCursor:
    """What a Silver table has consumed.

    Attributes:
        kind: Tells the kinds of cursor apart in a stored state.
        sources: How far each source has been read, in the contract's order.
        is_rewound: The positions cannot be trusted, so the next run compares everything.
        recipe: The recipe under which the rows were derived.
        columns_read: A fingerprint of the source columns that they were derived from, or empty.
        keys: A fingerprint of what identifies a row.
        edited: The table's version up to which changes by hand have been written over.
        whole: The write derived every key, and not only those whose events had changed.
        summary: The cache of events, if there is one.
        applied: The Bronze loads of the last few snapshots whose missing keys were deleted.
        held: Why keys stay that the source no longer has. Empty if none do.
        parents: For each other table that a check refers to, a token of its data.
        parents_written_at: The time of the last write of each of those, and of all behind a view.
        suspended: The number of events in quarantine that may yet become valid.
    """

    kind: Literal["silver/2"] = "silver/2"
    sources: tuple[SourceCursor, ...] = ()
    is_rewound: bool = False
    recipe: Recipe = field(default_factory=dict)
    columns_read: str = ""
    keys: str = ""
    edited: int = -1
    whole: bool = False
    summary: Summary | None = None
    applied: tuple[int, ...] = ()
    held: str = ""
    parents: dict[str, str] = field(default_factory=dict)
    suspended: int = 0
    parents_written_at: dict[str, float] = field(default_factory=dict)

    def copy(self) -> Self:
        return deepcopy(self)

    def source_cursors(self, count: int) -> list[SourceCursor | None]:
        """Return how far each source has been read, or None for each if that is not known.

        Args:
            count: The number of sources today. If it has changed, no position can be matched.
        """
        if self.is_rewound or len(self.sources) != count:
            return [None] * count
        return list(self.sources)

    def rewound(self) -> Self:
        """Return a copy with which the next run compares the whole table with its sources."""
        return replace(self, is_rewound=True, keys="")


@dataclass(frozen=True)
class ReadVersion:
    """The version of an input that a flow with `mode: slices` last read.

    Attributes:
        shape: A fingerprint of the input's table id and columns.
        version: The Delta version.
        at: The time of that version's commit. A restored backup can reuse the number.
    """

    shape: str
    version: int
    at: float | None


@dataclass(frozen=True)
class GoldCursor:
    """What the table of a SQL or Python flow was built from. Inputs are keyed `domain.entity`.

    Attributes:
        kind: Tells the kinds of cursor apart in a stored state.
        inputs: For each input, a token that changes with its data. None makes the flow due.
        written_at: The time of the last write of each input, and of each table behind a view.
        recipe: The recipe under which the rows were derived.
        edited: The table's version up to which changes by hand have been written over.
        kept: The rows that an upsert kept though its last result lacked their keys. None if they
            were not counted.
        modules: A digest of each of the user's modules that a Python flow loaded.
        versions: The version of each input that is read in slices.
    """

    kind: Literal["gold/2"] = "gold/2"
    inputs: dict[str, str] | None = None
    written_at: dict[str, float] = field(default_factory=dict)
    recipe: Recipe = field(default_factory=dict)
    edited: int = -1
    kept: int | None = 0
    modules: dict[str, str] = field(default_factory=dict)
    versions: dict[str, ReadVersion] = field(default_factory=dict)

    def copy(self) -> Self:
        return deepcopy(self)

    def rewound(self) -> Self:
        """Return a copy with which the flow is due, whatever its inputs are."""
        return replace(self, inputs=None)

    def has_read(self, key: Key, pinned: PinnedInput) -> bool:
        """Tell whether the table was built from an input's present data.

        Args:
            key: The input.
            pinned: The input as it is now.
        """
        token = (self.inputs or {}).get(str(key))
        # A cursor of an earlier release has no times, and goes by the token alone.
        written_at = self.written_at.get(str(key), pinned.written_at)
        return token == pinned.token and written_at == pinned.written_at


Cursor = Ledger | SilverCursor | GoldCursor
