"""The columns of the Parquet files in which Spark hands over a pull.

A pull is what Spark has read at one time from a stream or a Delta table. `bronze.streams.pulls`
writes such files, and `reader` reads them.
"""

from dataclasses import dataclass

from dkops_assets.contracts.types.spark_types import TIME_KINDS, Type

# A message's JSON. For other sources, the text of a record that Spark could not split, or null.
TEXT = "__text"
ERROR = "__error"  # why a record cannot be read, or null


@dataclass(frozen=True)
class PullLayout:
    """What a pull's files hold besides the columns TEXT and ERROR.

    A DATE is written as days and a TIMESTAMP as microseconds, since some servers write old dates
    in another calendar. A field for which `is_handed_as_json` holds is written as JSON text.

    Attributes:
        fields: The names and types of the source's columns. None for messages, whose fields are
            in their JSON.
        carried: The names and types of further columns, which are staged as they are.
    """

    fields: tuple[tuple[str, Type], ...] | None
    carried: tuple[tuple[str, Type], ...]


def field_column(position: int) -> str:
    """Return the name under which a pull's files hold the source's column at this position.

    The source's own name is not used, since it could clash with any of ours.
    """
    return f"__field{position}"


def is_handed_as_json(kind: Type) -> bool:
    """Tell whether values of a type must be written as JSON text, because Arrow cannot hold them.

    That is so for a VARIANT, for a type that no contract can declare, and for whatever holds one.
    """
    if kind.is_nested:
        return not kind.fields or any(is_handed_as_json(inner) for _, inner in kind.fields)
    is_plain = kind.is_number or kind.kind in ("STRING", "BOOLEAN", "BINARY", *TIME_KINDS)
    return not is_plain
