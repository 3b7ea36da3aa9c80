"""What a file format hands to `dkops infer` about a file that has no contract yet.

A sample holds all of the file's records, lazily, in one of three forms: rows of text cells, JSON
objects, or the types that the file declares. `authoring.inference` chooses the columns from it.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from dkops_assets.contracts.types.spark_types import Type

# Texts that often stand for null. The likely ones may also be a value, as NA is for Namibia.
SURE_NULLS = frozenset({"NULL", "null", "\\N"})
LIKELY_NULLS = frozenset({"NA", "N/A", "#N/A", "None", "NaN", "nan"})
NULL_TEXTS = SURE_NULLS | LIKELY_NULLS


@dataclass(kw_only=True)
class Sample:
    """The settings that one file shows, which a proposed contract may state.

    Attributes:
        location: The key of `source` that says where the records are, if the file needs one, as
            in `{"sheet": "Sales"}`.
        options: The reader options that fit the file. An option is proposed if all files that
            list it agree on its value. The value None keeps it from being proposed.
        names_without_header: The names made up for the columns of a file that has no header.
    """

    location: dict[str, str] = field(default_factory=dict)
    options: dict[str, str | None] = field(default_factory=dict)
    names_without_header: tuple[str, ...] | None = None


@dataclass
class CellSample(Sample):
    """A file whose records are rows of text, such as CSV.

    Attributes:
        names: The columns' names.
        records: For each record: one cell for each name, the record's text, and None. An invalid
            record has None for its cells, and the reason in the last place.
    """

    names: Sequence[str]
    records: Iterable[tuple[list[str] | None, str, str | None]]


@dataclass
class JsonSample(Sample):
    """A file whose records are JSON objects, or can be written as such.

    Attributes:
        records: For each record: its JSON text, and why it is invalid or else None.
    """

    records: Iterable[tuple[str, str | None]]


@dataclass
class SchemaSample(Sample):
    """A file that declares its columns' types, so that its values need not be looked at.

    Attributes:
        types: The type to propose for each column.
        record_count: The number of records in the file.
    """

    types: dict[str, Type]
    record_count: int
