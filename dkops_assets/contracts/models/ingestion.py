"""The ingestion contract, which says how a Bronze table is loaded or a Silver table promoted.

A contract with a `strategy` is a promotion, and any other is a Bronze load. The mistakes that are
found here need no other contract. Those that do are in `graph/checks/`.
"""

from collections.abc import Iterator
from itertools import combinations
from typing import Annotated, Literal

from pydantic import Field

from dkops_assets.contracts.models.base import Cron, Lower, Model, Name, Names, Segment, Text
from dkops_assets.contracts.models.expectations import Expect
from dkops_assets.contracts.models.feeds import Cdc, KeepPreviousOrFlag, SilverSource, TrackHistory
from dkops_assets.contracts.models.reader_options import (
    find_time_option_mistakes,
)
from dkops_assets.contracts.models.source import Source
from dkops_assets.contracts.models.strategies import (
    TRAITS,
    StrategyName,
    Traits,
    format_strategies_with,
)

OnInvalid = Literal["fail", "quarantine", "rescue"]
# The keys that say how a promotion's events are put together. A migration of state reads this.
FEED_KEYS = ("sources", "explode", "keep_previous", "track_history", "snapshot_col")
_SILVER_ONLY = ("source_contract", "select", "cdc", "delete_missing", *FEED_KEYS)
# For each key that only some strategies take, the field of `Traits` that tells which.
_TRAIT_NEEDED = {
    "cdc": "takes_operations",
    "delete_missing": "takes_delete_missing",
    "keep_previous": "takes_latest",
    "track_history": "keeps_versions",
    "snapshot_col": "takes_snapshots",
}
# The pairs of keys that exclude each other, each with the reason that the message gives.
_CONFLICTING_KEYS = {
    ("snapshot_col", "watermark_col"): "it is itself the watermark",
    ("snapshot_col", "delete_missing"): "it already deletes the keys that a snapshot lacks",
    ("snapshot_col", "cdc"): "a snapshot holds rows, and no operations",
    ("keep_previous", "delete_missing"): (
        'a key that came back would revive its old values. "snapshot_col" does not'
    ),
}


class Metadata(Model):
    """The technical columns that are added to a table."""

    add_ingested_at: bool = True
    """Adds `_ingested_at`, the time of the load, to a Bronze table."""
    add_ingested_date: bool = True
    """Adds `_ingested_date` to a Bronze table. The table is partitioned by it, unless its contract
    sets `partitions` or `clustering`.
    """
    add_source_file: bool = True
    """Adds `_source_file`, the file that each row came from, to a Bronze table."""
    add_kafka_metadata: bool = False
    """Adds `_kafka_topic`, `_kafka_partition`, `_kafka_offset`, `_kafka_ts`, `_kafka_key` and
    `_raw_value` to a table that is loaded from Kafka.
    """
    add_silver_timestamps: bool = False
    """Fills `_silver_created_at` and `_silver_modified_at` in a Silver table."""


class IngestionContract(Model):
    """How a Bronze table is loaded from a source, or a Silver table promoted by a strategy."""

    name: Segment
    """The name of the flow."""
    destination_contract: Name
    """The path of the contract of the table to fill, relative to this file."""
    description: str = ""
    """A description of the flow, which Dagster shows."""
    enabled: bool = True
    """Set it to false to pause the flow. A paused flow does not run, but governance still applies
    to its table.
    """
    ingest_type: Annotated[Literal["batch", "streaming"], Lower] = "batch"
    """With `streaming`, each file or message is loaded only once."""
    load_type: Annotated[Literal["incremental", "full", "cdc", "streaming"], Lower] = "incremental"
    """With `full`, each load is a complete snapshot. With `incremental` or `cdc`, a load takes the
    new and changed files.
    """
    filter: str | None = None
    """A SQL condition that a row must meet to be kept."""
    trigger: Annotated[Literal["available_now", "continuous"], Lower] = "available_now"
    """With `continuous`, the flow keeps loading while data arrives."""
    checkpoint_suffix: str | None = None
    """The folder under `{path.checkpoint}` in which a new stream keeps its checkpoint."""
    source: Source = Field(default_factory=Source)
    """The files, topic or table that a Bronze load reads."""
    metadata: Metadata = Field(default_factory=Metadata)
    """The technical columns to add to the table."""
    on_invalid: Annotated[OnInvalid | None, Lower] = None
    """What happens to an invalid record. The default is `rescue` for a Bronze stream, and `fail`
    for any other flow.
    """
    expect: Expect = Field(default_factory=Expect)
    """How large and how clean each delivery of a Bronze load must be, and when one is due."""
    schedule: Cron | None = None
    """A cron schedule at which Dagster also runs the flow."""
    strategy: Annotated[StrategyName | None, Lower] = None
    """The rule that turns events into rows. Setting it makes the contract a Silver promotion."""
    source_contract: Name | None = None
    """The path of the contract of the table that a promotion reads, relative to this file."""
    sources: tuple[SilverSource, ...] = ()
    """Several tables whose events together fill this one. Use it instead of `source_contract`."""
    merge_keys: Names = ()
    """The columns that identify a row."""
    watermark_col: Names | None = None
    """The column, or columns, whose highest value marks the latest event of a key."""
    snapshot_col: Name | None = None
    """The column that dates snapshots: the rows that share a value form one complete snapshot. Use
    it instead of `watermark_col`.
    """
    explode: dict[Name, Name] = Field(default_factory=dict)
    """Maps a name of your choice to an array. The table gets a row for each element of the array,
    and `select` reads the element by that name.
    """
    keep_previous: KeepPreviousOrFlag = None
    """Lets a column keep its earlier value when an event leaves it out."""
    track_history: TrackHistory | None = None
    """The columns whose change starts a new version under `scd2`. By default, all do."""
    select: dict[str, Text] = Field(default_factory=dict)
    """A SQL expression for each column that is not simply copied from the source by name."""
    cdc: Cdc | None = None
    """How the feed says whether an event inserts, updates or deletes."""
    delete_missing: bool = False
    """Deletes the keys that the newest snapshot lacks. It needs `full_merge`, and a source with
    `load_type: full`.
    """
    max_delete_fraction: float = Field(default=0.5, ge=0, le=1)
    """If a snapshot would delete more than this share of the keys, `delete_missing` and
    `snapshot_col` withhold its deletes.
    """

    @property
    def traits(self) -> Traits:
        """The traits of the contract's strategy. They are all false for a Bronze load."""
        if self.strategy:
            return TRAITS[self.strategy]
        return Traits()

    @property
    def is_streaming(self) -> bool:
        """Whether each file or message is loaded once only, as a stream does."""
        return "streaming" in (self.ingest_type, self.load_type) or self.source.format == "kafka"

    @property
    def is_snapshot(self) -> bool:
        """Whether each load is a complete copy of the source."""
        return not self.is_streaming and (self.load_type == "full" or self.source.format == "delta")

    @property
    def invalid_action(self) -> OnInvalid:
        """What happens to an invalid record: `on_invalid`, or its default for this kind of flow."""
        if self.on_invalid:
            return self.on_invalid
        if self.is_streaming and not self.strategy:
            return "rescue"
        return "fail"

    @property
    def watermarks(self) -> tuple[str, ...]:
        """The columns that order a key's events. Empty if the contract names none."""
        if self.snapshot_col:
            return (self.snapshot_col,)
        return self.watermark_col or ()

    @property
    def source_contracts(self) -> dict[str, str]:
        """The paths of the table contracts that a promotion reads, by the field that names each.

        For example, `{"sources.0.contract": "../tables/orders.json"}`. A Bronze load has none.
        """
        if self.sources:
            return {
                f"sources.{index}.contract": source.contract
                for index, source in enumerate(self.sources)
            }
        if self.source_contract:
            return {"source_contract": self.source_contract}
        return {}

    @property
    def by_source(self) -> list["IngestionContract"]:
        """One copy of this contract for each entry in `sources`, in the same order.

        Each copy has that entry's `select` and `filter` merged in, so a caller can treat it as a
        promotion with one source. A contract without `sources` gives only itself.
        """
        if not self.sources:
            return [self]
        return [self._apply_source(source) for source in self.sources]

    @property
    def line_name(self) -> str | None:
        """The lower-case name by which `select` reads an element of the exploded array, if any.

        With `explode: {item: items}` it is "item". Each element is called a line, as in an order.
        """
        return next(map(str.lower, self.explode), None)

    @property
    def truncates(self) -> tuple[str, ...]:
        """The feed's codes for the operation that deletes all earlier rows."""
        return self.cdc.truncate if self.cdc else ()

    def without_limits(self) -> "IngestionContract":
        """Return a copy whose `expect` refuses no delivery, for a load that is only tried out."""
        return self.model_copy(update={"expect": Expect(max_invalid_fraction=1)})

    def _apply_source(self, source: SilverSource) -> "IngestionContract":
        """Return a copy of this contract for one entry in `sources`.

        The entry's `select` overrides the contract's, column by column. The two filters are joined
        with AND.
        """
        overridden = set(map(str.lower, source.select))
        select = {name: sql for name, sql in self.select.items() if name.lower() not in overridden}
        select |= source.select
        filters = [text for text in (self.filter, source.filter) if text]
        # The line break ends a `--` comment, which would otherwise swallow the parenthesis.
        joined_filter = " AND ".join(f"({text.rstrip().rstrip(';')}\n)" for text in filters)
        return self.model_copy(update={"select": select, "filter": joined_filter or None})

    def mistakes(self) -> Iterator[str]:
        """Yield a message for each key that is missing, misplaced or at odds with another."""
        checkpoint_folders = (self.checkpoint_suffix or "").replace("\\", "/").split("/")
        if ".." in checkpoint_folders:
            yield 'checkpoint_suffix: must stay inside the checkpoint folder. Remove "..".'
        if self.strategy:
            yield from self._find_missing_promotion_keys()
            yield from self._find_conflicting_promotion_keys()
            yield from self._find_feed_mistakes()
            if self.expect != Expect():
                yield (
                    "expect: only a Bronze load has deliveries. "
                    "Move it to the ingestion contract of the table that this one reads."
                )
        else:
            yield from self._find_bronze_mistakes()
            yield from self.expect.mistakes(self.source)

    def _find_bronze_mistakes(self) -> Iterator[str]:
        """Yield the mistakes in a Bronze load's keys, its source and the source's options."""
        source = self.source
        misplaced_keys = [key for key in _SILVER_ONLY if getattr(self, key)]
        if misplaced_keys:
            yield (
                f"{misplaced_keys[0]}: only a Silver promotion takes this key. "
                'Add "strategy", or remove it.'
            )
        elif source.format == "kafka" and not source.kafka:
            yield "source.kafka: a Kafka source needs it, with a topic."
        elif source.format != "kafka" and not source.path:
            yield 'source.path: is required, as in "{path.landing}/orders".'
        if source.snapshot == "latest_file" and not self.is_snapshot:
            yield 'source.snapshot: needs "load_type": "full" in a batch flow.'
        loads_single_files = not self.is_snapshot and source.format not in ("kafka", "delta")
        if source.on_change == "replace" and not loads_single_files:
            yield (
                'source.on_change: "replace" is for files that are loaded one by one, '
                "not for snapshots or topics."
            )
        if source.file_format:
            yield from source.file_format.find_mistakes(source)
        yield from find_time_option_mistakes(source.options)

    def _find_missing_promotion_keys(self) -> Iterator[str]:
        """Yield a mistake for each key that the strategy needs and the contract lacks."""
        if not self.source_contracts:
            yield "source_contract: a Silver promotion needs the table contract that it reads."
        if not self.merge_keys and not self.traits.replaces_partitions:
            yield f"merge_keys: {self.strategy} needs the columns that identify a row."
        if self.traits.keeps_versions and not self.watermarks:
            yield f"watermark_col: {self.strategy} needs the column that dates a version."

    def _find_conflicting_promotion_keys(self) -> Iterator[str]:
        """Yield a mistake for each key that the strategy, or another key, rules out."""
        for key, trait in _TRAIT_NEEDED.items():
            if getattr(self, key) and not getattr(self.traits, trait):
                yield f"{key}: only {format_strategies_with(trait)} it."
        for (key, other_key), reason in _CONFLICTING_KEYS.items():
            if getattr(self, key) and getattr(self, other_key):
                yield f'{key}: does not go with "{other_key}", as {reason}. Remove one.'

    def _find_feed_mistakes(self) -> Iterator[str]:
        """Yield the mistakes in a promotion's `cdc`, `explode`, `track_history` and `sources`."""
        codes = (self.cdc or Cdc()).operations
        for first, second in combinations(codes, 2):
            shared_codes = set(map(str.upper, codes[first])) & set(map(str.upper, codes[second]))
            if shared_codes:
                yield f'cdc: "{min(shared_codes)}" is both {first} and {second}.'
        if self.truncates and not self.watermarks:
            yield "watermark_col: a truncate needs it, to tell which events came before."
        if len(self.explode) > 1:
            yield (
                "explode: takes one array. "
                "For an array inside its elements, explode again in a second Silver table."
            )
        history = self.track_history
        if history and bool(history.columns) == bool(history.untracked):
            yield 'track_history: needs either "columns" or "except".'
        if self.sources and self.source_contract:
            yield 'sources: stands instead of "source_contract". Move that one into the list.'
        if len(self.sources) > 1:
            yield from self._find_several_sources_mistakes()

    def _find_several_sources_mistakes(self) -> Iterator[str]:
        """Yield the first reason, if any, why this promotion cannot read more than one source."""
        snapshot_keys = [key for key in ("delete_missing", "snapshot_col") if getattr(self, key)]
        if not self.traits.takes_latest:
            yield (
                f"sources: only {format_strategies_with('takes_latest')} several, "
                "as the loads of two tables have no order."
            )
        elif snapshot_keys:
            yield (
                f'sources: several do not go with "{snapshot_keys[0]}", '
                "as a snapshot of one lacks the keys of the others."
            )
        elif not self.watermarks:
            yield "watermark_col: several sources need it, to put their events in one order."
