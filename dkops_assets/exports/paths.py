"""Which file each value of an export's path columns has."""

from collections.abc import Iterable, Mapping
from urllib.parse import quote

from dkops_assets.contracts.models.flow import PATH_COLUMN
from dkops_assets.errors import DataError

MOST_FILES = 10_000  # of one export
_LONGEST_NAME = 255  # bytes, on common disks


def file_path(template: str, values: Mapping[str, str | None]) -> str:
    path = PATH_COLUMN.sub(lambda found: _encoded(values[found[1]]), template)
    if any(len(name.encode()) > _LONGEST_NAME for name in path.split("/")):
        raise DataError(
            f"nothing was written. A name in {template} is longer than {_LONGEST_NAME} bytes.\n"
            'Use a column with shorter values in the export\'s "path".'
        )
    return path


def require_distinct(paths: Iterable[str]) -> None:
    seen: dict[str, str] = {}
    for path in paths:
        if (other := seen.get(path.casefold())) is not None:
            same = (
                f"Two values would share {path}"
                if other == path
                else f"{other} and {path} differ only in case"
            )
            raise DataError(
                f'nothing was written. {same}.\nMend the values, or change the export\'s "path".'
            )
        seen[path.casefold()] = path


def _encoded(value: str | None) -> str:
    """With no slash and no leading dot, it can neither leave its folder nor be hidden."""
    if not value:
        return "__null__" if value is None else "__empty__"
    rest = value.lstrip(".")
    return "%2E" * (len(value) - len(rest)) + quote(rest, safe="")
