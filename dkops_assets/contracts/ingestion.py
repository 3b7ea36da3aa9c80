"""The ingestion contract: how a Bronze table is loaded, or a Silver table promoted."""

from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import Field

from dkops_assets.contracts.base import Cron, Lower, Model, Name, Names, Segment, Text
from dkops_assets.contracts.options import option_mistakes
from dkops_assets.contracts.source import Source
from dkops_assets.contracts.strategies import TRAITS, StrategyName, Traits, strategies_with

OnInvalid = Literal["fail", "quarantine", "rescue"]
_SILVER_ONLY = ("source_contract", "select", "cdc", "delete_missing")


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


class Cdc(Model):
    op_col: Name = "op_type"
    """The column that holds the operation."""
    upsert: Names = ("I", "U")
    """Operations that insert or update, in any case."""
    delete: Names = ("D",)
    """Operations that delete, in any case."""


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
    source: Source = Source()
    """What Bronze reads."""
    metadata: Metadata = Metadata()
    """Technical columns."""
    on_invalid: Annotated[OnInvalid | None, Lower] = None
    """What happens to an invalid record. Default: `rescue` for streams, else `fail`."""
    schedule: Cron | None = None
    """Also run at these times."""
    strategy: Annotated[StrategyName | None, Lower] = None
    """Makes this a Silver promotion."""
    source_contract: Name | None = None
    """The table contract that Silver reads, relative to this file."""
    merge_keys: Names = ()
    """The columns that identify a row."""
    watermark_col: Names | None = None
    """The column, or columns, whose highest value is the latest."""
    select: dict[str, Text] = Field(default_factory=dict)
    """SQL for the columns that do not pass by name."""
    cdc: Cdc | None = None
    """How the feed names its operations."""
    delete_missing: bool = False
    """With `full_merge` over a `full` load, delete keys that the newest snapshot lacks."""
    max_delete_fraction: float = Field(default=0.5, ge=0, le=1)
    """The share of keys above which `delete_missing` withholds its deletes."""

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
        return self.watermark_col or ()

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
        if self.source.on_change == "replace" and (self.is_snapshot or self.source.format in ("kafka", "delta")):
            yield 'source.on_change: "replace" is for files that are loaded one by one, not for snapshots or topics.'
        if self.source.format in ("csv", "json") or self.source.is_workbook:
            yield from option_mistakes(self.source.options)

    def _silver_mistakes(self) -> Iterator[str]:
        if not self.source_contract:
            yield "source_contract: a Silver promotion needs the table contract that it reads."
        if not self.merge_keys and not self.traits.replaces_partitions:
            yield f"merge_keys: {self.strategy} needs the columns that identify a row."
        if self.traits.keeps_versions and not self.watermarks:
            yield f"watermark_col: {self.strategy} needs the column that dates a version."
        if self.cdc and not self.traits.takes_operations:
            yield f"cdc: only {strategies_with('takes_operations')} take it."
        if self.cdc and (both := {op.upper() for op in self.cdc.upsert} & {op.upper() for op in self.cdc.delete}):
            yield f'cdc: "{min(both)}" is both an upsert and a delete.'
        if self.delete_missing and not self.traits.takes_delete_missing:
            yield f"delete_missing: only {strategies_with('takes_delete_missing')} takes it."
