"""The ingestion contract: how a Bronze table is loaded, or a Silver table promoted."""

from collections.abc import Iterator
from itertools import combinations
from typing import Annotated, Literal

from pydantic import Field

from dkops_assets.contracts.models.base import Cron, Lower, Model, Name, Names, Segment, Text
from dkops_assets.contracts.models.feeds import Cdc, KeepPreviousOrFlag, SilverSource, TrackHistory
from dkops_assets.contracts.models.reader_options import (
    option_mistakes,
    time_option_mistakes,
    typed_file_option_mistakes,
)
from dkops_assets.contracts.models.source import Source
from dkops_assets.contracts.models.strategies import TRAITS, StrategyName, Traits, strategies_with

OnInvalid = Literal["fail", "quarantine", "rescue"]
FEED_KEYS = ("sources", "explode", "keep_previous", "track_history", "snapshot_col")
_SILVER_ONLY = ("source_contract", "select", "cdc", "delete_missing", *FEED_KEYS)
_TRAIT_NEEDED = {
    "cdc": "takes_operations",
    "delete_missing": "takes_delete_missing",
    "keep_previous": "takes_latest",
    "track_history": "keeps_versions",
    "snapshot_col": "takes_snapshots",
}
_AT_ODDS = {
    ("snapshot_col", "watermark_col"): "it is itself the watermark",
    ("snapshot_col", "delete_missing"): "it already deletes the keys that a snapshot lacks",
    ("snapshot_col", "cdc"): "a snapshot holds rows, and no operations",
    (
        "keep_previous",
        "delete_missing",
    ): 'a key that came back would revive its old values. "snapshot_col" does not',
}


class Metadata(Model):
    add_ingested_at: bool = True
    """Add `_ingested_at` to Bronze."""
    add_ingested_date: bool = True
    """Add `_ingested_date` to Bronze, and partition by it."""
    add_source_file: bool = True
    """Add `_source_file` to Bronze."""
    add_kafka_metadata: bool = False
    """Add `_kafka_topic`, `_kafka_partition`, `_kafka_offset`, `_kafka_ts`, `_kafka_key` and `_raw_value`."""
    add_silver_timestamps: bool = False
    """Fill `_silver_created_at` and `_silver_modified_at`."""


class IngestionContract(Model):
    name: Segment
    """The flow's name."""
    destination_contract: Name
    """The table contract to write, relative to this file."""
    description: str = ""
    """Shown in Dagster."""
    enabled: bool = True
    """With false, the flow is paused: it does not run, and its table stays governed."""
    ingest_type: Annotated[Literal["batch", "streaming"], Lower] = "batch"
    """`streaming` loads each file or message once."""
    load_type: Annotated[Literal["incremental", "full", "cdc", "streaming"], Lower] = "incremental"
    """`full` loads a snapshot; `incremental` and `cdc` load new and changed files."""
    filter: str | None = None
    """SQL that keeps a row."""
    trigger: Annotated[Literal["available_now", "continuous"], Lower] = "available_now"
    """`continuous` keeps loading while data arrives."""
    checkpoint_suffix: str | None = None
    """The folder under `{path.checkpoint}` in which a new stream keeps its checkpoint."""
    source: Source = Field(default_factory=Source)
    """What Bronze reads."""
    metadata: Metadata = Field(default_factory=Metadata)
    """Technical columns."""
    on_invalid: Annotated[OnInvalid | None, Lower] = None
    """What happens to an invalid record. Default: `rescue` for streams, else `fail`."""
    schedule: Cron | None = None
    """Also run at these times."""
    strategy: Annotated[StrategyName | None, Lower] = None
    """Makes this a Silver promotion."""
    source_contract: Name | None = None
    """The table contract that Silver reads, relative to this file."""
    sources: tuple[SilverSource, ...] = ()
    """Instead of `source_contract`: several tables whose events fill this one."""
    merge_keys: Names = ()
    """The columns that identify a row."""
    watermark_col: Names | None = None
    """The column, or columns, whose highest value is the latest."""
    snapshot_col: Name | None = None
    """Instead of `watermark_col`: the rows that share a value of it are one whole snapshot."""
    explode: dict[Name, Name] = Field(default_factory=dict)
    """A name, and an array: the table has a row for each element, which `select` sees by that name."""
    keep_previous: KeepPreviousOrFlag = None
    """Where an event leaves a column out, the column keeps its earlier value."""
    track_history: TrackHistory | None = None
    """Which columns open a version of `scd2`. Default: all."""
    select: dict[str, Text] = Field(default_factory=dict)
    """SQL for the columns that do not pass by name."""
    cdc: Cdc | None = None
    """How the feed names its operations."""
    delete_missing: bool = False
    """With `full_merge` over a `full` load, delete keys that the newest snapshot lacks."""
    max_delete_fraction: float = Field(default=0.5, ge=0, le=1)
    """The share of keys above which `delete_missing` and `snapshot_col` withhold their deletes."""

    @property
    def traits(self) -> Traits:
        """Those of its strategy. A Bronze contract has none of them."""
        return TRAITS[self.strategy] if self.strategy else Traits()

    @property
    def is_streaming(self) -> bool:
        return "streaming" in (self.ingest_type, self.load_type) or self.source.format == "kafka"

    @property
    def is_snapshot(self) -> bool:
        return not self.is_streaming and (self.load_type == "full" or self.source.format == "delta")

    @property
    def invalid_action(self) -> OnInvalid:
        return self.on_invalid or ("rescue" if self.is_streaming and not self.strategy else "fail")

    @property
    def watermarks(self) -> tuple[str, ...]:
        return (self.snapshot_col,) if self.snapshot_col else self.watermark_col or ()

    @property
    def source_contracts(self) -> dict[str, str]:
        """The table contracts that a promotion reads, by the field that names each."""
        listed = {
            f"sources.{index}.contract": source.contract
            for index, source in enumerate(self.sources)
        }
        return listed or ({"source_contract": self.source_contract} if self.source_contract else {})

    @property
    def by_source(self) -> list["IngestionContract"]:
        """For each source, the promotion with that source's `select` and `filter` worked in."""
        return [self._with(source) for source in self.sources] or [self]

    @property
    def line_name(self) -> str | None:
        """In lower case, what `select` calls an element of the exploded array."""
        return next(map(str.lower, self.explode), None)

    @property
    def truncates(self) -> tuple[str, ...]:
        return self.cdc.truncate if self.cdc else ()

    def _with(self, source: SilverSource) -> "IngestionContract":
        own = set(map(str.lower, source.select))
        select = {
            name: sql for name, sql in self.select.items() if name.lower() not in own
        } | source.select
        filters = [text for text in (self.filter, source.filter) if text]
        both = " AND ".join(f"({text.rstrip().rstrip(';')}\n)" for text in filters)
        return self.model_copy(update={"select": select, "filter": both or None})

    def mistakes(self) -> Iterator[str]:
        if ".." in (self.checkpoint_suffix or "").replace("\\", "/").split("/"):
            yield 'checkpoint_suffix: must stay inside the checkpoint folder. Remove "..".'
        yield from self._silver_mistakes() if self.strategy else self._bronze_mistakes()

    def _bronze_mistakes(self) -> Iterator[str]:
        if misplaced := [key for key in _SILVER_ONLY if getattr(self, key)]:
            yield f'{misplaced[0]}: only a Silver promotion takes this key. Add "strategy", or remove it.'
        elif self.source.format == "kafka" and not self.source.kafka:
            yield "source.kafka: a Kafka source needs it, with a topic."
        elif self.source.format != "kafka" and not self.source.path:
            yield 'source.path: is required, as in "{path.landing}/orders".'
        if self.source.snapshot == "latest_file" and not self.is_snapshot:
            yield 'source.snapshot: needs "load_type": "full" in a batch flow.'
        if self.source.on_change == "replace" and (
            self.is_snapshot or self.source.format in ("kafka", "delta")
        ):
            yield 'source.on_change: "replace" is for files that are loaded one by one, not for snapshots or topics.'
        if self.source.format in ("csv", "json") or self.source.is_workbook:
            yield from option_mistakes(self.source.options)
        if self.source.format in ("parquet", "avro"):
            yield from typed_file_option_mistakes(self.source.options)
        yield from time_option_mistakes(self.source.options)

    def _silver_mistakes(self) -> Iterator[str]:
        if not self.source_contracts:
            yield "source_contract: a Silver promotion needs the table contract that it reads."
        if not self.merge_keys and not self.traits.replaces_partitions:
            yield f"merge_keys: {self.strategy} needs the columns that identify a row."
        if self.traits.keeps_versions and not self.watermarks:
            yield f"watermark_col: {self.strategy} needs the column that dates a version."
        for key, trait in _TRAIT_NEEDED.items():
            if getattr(self, key) and not getattr(self.traits, trait):
                yield f"{key}: only {strategies_with(trait)} it."
        for (key, other), reason in _AT_ODDS.items():
            if getattr(self, key) and getattr(self, other):
                yield f'{key}: does not go with "{other}", as {reason}. Remove one.'
        for (one, codes), (other, more) in combinations((self.cdc or Cdc()).operations.items(), 2):
            if both := set(map(str.upper, codes)) & set(map(str.upper, more)):
                yield f'cdc: "{min(both)}" is both {one} and {other}.'
        if self.truncates and not self.watermarks:
            yield "watermark_col: a truncate needs it, to tell which events came before."
        if len(self.explode) > 1:
            yield "explode: takes one array. For an array inside its elements, explode again in a second Silver table."
        if self.track_history and bool(self.track_history.columns) == bool(
            self.track_history.untracked
        ):
            yield 'track_history: needs either "columns" or "except".'
        if self.sources and self.source_contract:
            yield 'sources: stands instead of "source_contract". Move that one into the list.'
        if len(self.sources) > 1:
            yield from self._mistakes_of_several_sources()

    def _mistakes_of_several_sources(self) -> Iterator[str]:
        if not self.traits.takes_latest:
            yield f"sources: only {strategies_with('takes_latest')} several, as the loads of two tables have no order."
        elif key := next(
            (key for key in ("delete_missing", "snapshot_col") if getattr(self, key)), None
        ):
            yield f'sources: several do not go with "{key}", as a snapshot of one lacks the keys of the others.'
        elif not self.watermarks:
            yield "watermark_col: several sources need it, to put their events in one order."
