"""Sums up what each file of a batch showed, for the ledger to remember once the file has left Landing."""

from collections.abc import Sequence

from dkops_assets.bronze.raw import Raw
from dkops_assets.contracts.source import Source
from dkops_assets.contracts.table import Column
from dkops_assets.contracts.types import VARIANT, quote_name
from dkops_assets.engine.sql import comparable, enclosed
from dkops_assets.formats.matching import match_names
from dkops_assets.graph.technical import RESCUED
from dkops_assets.state.readings import FileReading


def read_files(raws: Sequence[Raw], columns: Sequence[Column], source: Source) -> dict[int, FileReading]:
    """Return the reading of each file that has records, by its index. The raws must have been converted."""
    readings = {}
    for raw in raws:
        declared = {name for names in match_names(raw.fields, columns).values() for name in names}
        own = {name: given for name, given in raw.fields.items() if not given.from_path}
        types = tuple(
            (name, given.type.sql) for name, given in own.items() if name not in declared and given.type != VARIANT
        )
        for file in raw.files:
            names = tuple(name for name, given in own.items() if given.is_in(file) and file not in given.optional_in)
            marks, orders = raw.signs.get(file, (0, 0))
            was_surveyed = bool(marks) or not raw.proven
            readings[file] = FileReading(
                names,
                types,
                marks if was_surveyed else None,
                orders,
                raw.likely_dot,
                source.decimal,
                source.date_order,
            )
    return readings


def holds_own_value(column: Column) -> str:
    """Return SQL that is true where a stored row's value in this column came from its file, not from a default."""
    name = quote_name(column.name)
    if column.default is None:
        return f"{name} IS NOT NULL"
    default = f"CAST({enclosed(column.default)} AS {column.data_type.sql})"
    is_default = f"{comparable(name, column.data_type)} <=> {comparable(default, column.data_type)}"
    return f"({name} IS NOT NULL AND NOT {is_default})"


def rescued_keys() -> str:
    """Return a SQL aggregate that gives all the keys that some rows have in `_rescued_data`."""
    return f"array_distinct(flatten(sort_array(collect_set(json_object_keys({RESCUED})))))"
