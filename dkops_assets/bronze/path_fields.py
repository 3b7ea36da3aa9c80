"""The columns that a file's path gives: by `key=value` folders, and by `source.columns_from_path`."""

from collections.abc import Sequence

from dkops_assets.bronze.landing import captured_values, folder_values
from dkops_assets.bronze.raw import Field, Raw
from dkops_assets.contracts.names import loose
from dkops_assets.contracts.source import Source
from dkops_assets.contracts.types import STRING
from dkops_assets.engine.sql import lookup
from dkops_assets.formats.parts import FILE_INDEX


def add_path_fields(raw: Raw, paths: Sequence[str], source: Source) -> None:
    """The pattern wins over a file's own column, which is then rescued. A file's own column wins over a folder."""
    captured = [captured_values(path, source) or {} for path in paths]
    for group in source.path_columns:
        for name in [name for name in raw.fields if name.lower() == group.lower()]:
            raw.fields[f"{name} (in the file)"] = raw.fields.pop(name)
        raw.fields[group] = _field(raw, captured, group)
    in_folders, own = [folder_values(path) for path in paths], {loose(name) for name in raw.fields}
    for key in dict.fromkeys(key for index in raw.files for key in in_folders[index] if loose(key) not in own):
        raw.fields[key] = _field(raw, in_folders, key)


def _field(raw: Raw, values: Sequence[dict[str, str | None]], name: str) -> Field:
    having = frozenset(index for index in raw.files if name in values[index])
    return Field(lookup([given.get(name) for given in values], "string", FILE_INDEX), STRING, having, from_path=True)
