"""What a Silver or Gold flow has consumed, and under which recipe. Bronze's cursor is its ledger."""

from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Literal, Self

from dkops_assets.graph.flows.recipe import Recipe
from dkops_assets.graph.model import Key
from dkops_assets.state.ledger.model import Ledger
from dkops_assets.tables.inputs import Pinned


@dataclass(frozen=True)
class SourcePosition:
    """Bronze is followed by its batch numbers, and any other table by its version."""

    table: str
    generation: str = ""
    edited: int = -1
    batch: int = 0
    written: int = 0  # the last batch that made a commit
    version: int = -1  # of the last commit that wrote rows


@dataclass(frozen=True)
class SourceCursor:
    """How far a promotion has read one of its sources."""

    position: SourcePosition
    seen_version: int = -1
    seen_at: float | None = None  # the time of that version's commit
    key: str = ""  # of the source's entity; empty: not known


@dataclass(frozen=True)
class Summary:
    """Of the events that can still matter, up to a batch of each source."""

    folder: str | None = None
    batches: tuple[int, ...] = ()
    tail: int = 0  # rows that came after them


@dataclass(frozen=True)
class SilverCursor:
    kind: Literal["silver/2"] = "silver/2"
    sources: tuple[SourceCursor, ...] = ()
    is_rewound: bool = False  # everything has to be compared
    recipe: Recipe = field(default_factory=dict)  # under which the rows were derived
    columns_read: str = (
        ""  # the fingerprint of the source columns that they were derived from; empty: not known
    )
    keys: str = ""  # the fingerprint of what identifies a row
    edited: int = -1  # hand edits up to this version have been overruled
    whole: bool = False  # the last write compared everything
    summary: Summary | None = None
    applied: tuple[int, ...] = ()  # the last snapshots that deleted the keys that they lack
    held: str = ""  # why keys stay that the source no longer has
    parents: dict[str, str] = field(
        default_factory=dict
    )  # a token for each other table that a check refers to
    suspended: int = 0  # events in quarantine that may yet become valid

    def copy(self) -> Self:
        return deepcopy(self)

    def of_sources(self, count: int) -> list[SourceCursor | None]:
        """How far each has been read. That is not known if their number has changed."""
        return (
            [*self.sources]
            if len(self.sources) == count and not self.is_rewound
            else [None] * count
        )

    def rewound(self) -> Self:
        return replace(self, is_rewound=True, keys="")


@dataclass(frozen=True)
class ReadVersion:
    """The version of a sliced input that was last read."""

    shape: str  # a fingerprint of the table's id and columns
    version: int
    at: float | None  # the time of that version's commit


@dataclass(frozen=True)
class GoldCursor:
    kind: Literal["gold/2"] = "gold/2"
    inputs: dict[str, str] | None = None  # a token for each; None: the flow is due
    written_at: dict[str, float] = field(
        default_factory=dict
    )  # the time of each input's last write
    recipe: Recipe = field(default_factory=dict)
    edited: int = -1  # hand edits up to this version have been overruled
    kept: int | None = (
        0  # rows of an upsert whose keys the last result lacked; None: they were not counted
    )
    modules: dict[str, str] = field(
        default_factory=dict
    )  # a digest of each of the user's modules that Python loaded
    versions: dict[str, ReadVersion] = field(default_factory=dict)

    def copy(self) -> Self:
        return deepcopy(self)

    def rewound(self) -> Self:
        return replace(self, inputs=None)

    def has_read(self, key: Key, pinned: Pinned) -> bool:
        read = (self.inputs or {}).get(str(key)), self.written_at.get(str(key), pinned.written_at)
        return read == (pinned.token, pinned.written_at)


Cursor = Ledger | SilverCursor | GoldCursor
