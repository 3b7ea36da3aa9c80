"""The answer of a trace. `cli/commands/trace.py` prints it as a tree, or as JSON.

Lists of events, deliveries and record numbers are cut at the trace's limit. Counts never are.
"""

from dataclasses import dataclass, field


class Untraceable(Exception):
    """A table's rows cannot be followed further. The message says why, and quotes no value."""


@dataclass(frozen=True)
class Origin:
    """The arrival that brought a Bronze row. A field is None where the source has no such thing.

    Attributes:
        delivery: The delivery's number, as `dkops files` shows it.
        file: The file's name in its feed, or the address of a stream. `***` if it is protected.
        date: The day of the load.
        partition: The Kafka partition.
    """

    delivery: int | None = None
    file: str | None = None
    date: str | None = None
    partition: int | None = None


@dataclass(frozen=True)
class Record:
    """One record of a delivery, or one Kafka message.

    Attributes:
        number: Its position in its file, counted from 1, or its offset. None if neither is known.
        member: In a zip, the position of its file, counted from 1. None in the first or only file.
    """

    number: int | None
    member: int | None = None


@dataclass(frozen=True)
class TracedDelivery:
    """The traced records that one delivery, or one Kafka partition, brought.

    Attributes:
        records: How many there are.
        first_records: The first of them. Empty if the source does not number its records.
    """

    origin: Origin
    records: int
    first_records: list[Record]


@dataclass(frozen=True)
class TracedEvent:
    """One event of a traced Silver key.

    Attributes:
        source: The table that the event was read from.
        key: The key's values as text, by column. A protected value is `***`.
        watermark: The watermarks, in the same form.
        operation: `upsert`, `delete` or `truncate`.
        outcome: What became of the event. `events.py` lists the outcomes.
        reason: Why, in words.
        origin: The arrival that brought it. None unless the source is Bronze.
        record: Its place in that arrival.
    """

    source: str
    key: dict[str, str | None]
    watermark: dict[str, str | None]
    operation: str
    outcome: str
    reason: str
    origin: Origin | None
    record: Record | None


@dataclass
class TracedTable:
    """The traced rows of one table at one version.

    Attributes:
        version: The version that was read. None for a view or a folder of files.
        is_current: The table still has the rows of that version.
        rows: How many of its rows are traced.
        inputs: The tables that gave rows to these.
        event_counts: For Silver, the number of events with each outcome.
        events: The first of those events.
        delivery_count: For Bronze, the number of deliveries that brought the rows.
        deliveries: The first of those deliveries.
        stops: Why some or all of the rows were not followed further.
    """

    domain: str
    entity: str
    version: int | None
    is_current: bool
    rows: int = 0
    inputs: list["TracedTable"] = field(default_factory=list)
    event_counts: dict[str, int] = field(default_factory=dict)
    events: list[TracedEvent] = field(default_factory=list)
    delivery_count: int = 0
    deliveries: list[TracedDelivery] = field(default_factory=list)
    stops: list[str] = field(default_factory=list)
