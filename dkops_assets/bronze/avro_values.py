"""The values of Avro that Spark shows as structs: unions, and the types that `files/avro.py` has wrapped."""

from dkops_assets.contracts.types import STRING, TIMESTAMP, Type, quote_name
from dkops_assets.engine.sql import literal

_WHOLE_MICROS = "(%(value)s - pmod(%(value)s, 1000)) DIV 1000"
_EPOCH = "TIMESTAMP_NTZ '1970-01-01 00:00:00'"


def is_union(kind: Type) -> bool:
    names = [name for name, _ in kind.fields]
    return kind.kind == "STRUCT" and len(names) > 1 and names == [f"member{number}" for number in range(len(names))]


def unwrapped(expression: str, kind: Type) -> tuple[str, Type] | None:
    """The value that a wrapper stands for. None for any other type."""
    if kind.kind != "STRUCT" or len(kind.fields) != 1:
        return None
    from dkops_assets.formats.binary.avro import WRAPPED  # brings Arrow, which loading the definitions does not need

    if not (name := kind.fields[0][0]).startswith(WRAPPED):
        return None
    value, logical = f"({expression}).{quote_name(name)}", name.removeprefix(WRAPPED)
    if logical == "uuid":
        digits = f"translate(hex({value}), 'ABCDEF', 'abcdef')"
        return f"regexp_replace({digits}, '^(.{{8}})(.{{4}})(.{{4}})(.{{4}})', '$1-$2-$3-$4-')", STRING
    micros = {"time_millis": f"{value} * 1000L", "time_micros": value}.get(logical, _WHOLE_MICROS % {"value": value})
    if logical == "timestamp_nanos":
        return f"timestamp_micros({micros})", TIMESTAMP
    moment = f"timestampadd(MICROSECOND, {micros}, {_EPOCH})"
    if logical == "local_timestamp_nanos":
        return moment, Type("TIMESTAMP_NTZ")
    return f"substring_index(CAST({moment} AS STRING), {literal(' ')}, -1)", STRING
