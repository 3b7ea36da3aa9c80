"""The columns of the Parquet files in which Spark hands over a pull: what it has read from a stream or a Delta table.

`bronze.pulls` writes such files, and `pulls` reads them.
"""

from dataclasses import dataclass

from dkops_assets.contracts.types.spark_types import TIMES, Type

TEXT = "__text"  # a message's JSON; or the text of a record that Spark could not split into fields, else null
ERROR = "__error"  # why a record cannot be read; null if it can


@dataclass(frozen=True)
class PullLayout:
    """Says what such files hold beside TEXT and ERROR.

    A DATE is written as days and a TIMESTAMP as microseconds, since some servers write old dates in another calendar.
    A field that `is_handed_as_json` is written as JSON text.
    """

    fields: (
        tuple[tuple[str, Type], ...] | None
    )  # the source's columns; None for messages, whose JSON has the fields
    carried: tuple[tuple[str, Type], ...]  # columns that are staged as they are


def field_column(position: int) -> str:
    """Return the column that holds one of the source's. Its own name could be any of ours."""
    return f"__field{position}"


def is_handed_as_json(kind: Type) -> bool:
    """Tell whether a type is, or holds, one that Arrow cannot: a VARIANT, or one that no contract can declare."""
    if kind.is_nested:
        return not kind.fields or any(is_handed_as_json(inner) for _, inner in kind.fields)
    is_plain = kind.kind in ("STRING", "BOOLEAN", "BINARY", *TIMES)
    return not (is_plain or kind.is_number)
