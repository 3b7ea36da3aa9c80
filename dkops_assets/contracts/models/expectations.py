"""The `expect` of an ingestion contract: how large and how clean a delivery is, and when it is due.

`graph/expectations.py` says which of these hold for a table, and names their checks. The docstring
under each field is its description in the JSON Schema and in the manual.
"""

from collections.abc import Iterator
from datetime import date
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema

from dkops_assets.contracts.models.base import Duration, Lower, Model, Name
from dkops_assets.contracts.models.source import Source

Every = Literal["hour", "day", "weekday", "week", "month"]
# The keys by which a delivery is judged before it is written.
DELIVERY_KEYS = ("max_invalid_fraction", "min_rows", "max_rows", "usual_rows")


def _convert_date_to_text(value: Any) -> Any:
    """Return a date, which is what YAML makes of an unquoted 2026-01-31, as its ISO text."""
    if isinstance(value, date):
        return value.isoformat()
    return value


def _wrap_single_period(value: Any) -> Any:
    """Return a single period as a list of one, since a user may write either."""
    if isinstance(value, list | tuple):
        return value
    return [value]


def _refuse_boolean(value: Any) -> Any:
    """Raise ValueError for true or false, which pydantic would take for 1 and 0."""
    if isinstance(value, bool):
        raise ValueError("must be a number.")
    return value


def _validate_factors(factors: tuple[float, ...]) -> tuple[float, ...]:
    """Return `usual_rows` unchanged. Raise ValueError if the usual size itself would not pass."""
    if len(factors) != 2 or not 0 <= factors[0] <= 1 <= factors[1]:
        raise ValueError(
            "takes two factors of the usual size, one from 0 to 1 and one of 1 or more, "
            "as in [0.7, 1.5]."
        )
    return factors


_Number = BeforeValidator(_refuse_boolean)
_Period = Annotated[Name, BeforeValidator(_convert_date_to_text)]
_Periods = Annotated[
    tuple[_Period, ...],
    BeforeValidator(_wrap_single_period),
    WithJsonSchema({"type": ["array", "string"], "items": {"type": "string"}}),
]
_Factors = Annotated[tuple[Annotated[float, _Number], ...], AfterValidator(_validate_factors)]


class Expect(Model):
    """What is expected of a feed's deliveries."""

    max_invalid_fraction: Annotated[float | None, _Number] = Field(default=None, ge=0, le=1)
    """A delivery is refused if more than this share of its records is invalid. Without the key, the
    limit is 0.5, for deliveries of 100 records or more. Set it to 1 for no limit.
    """
    min_rows: Annotated[int | None, _Number] = Field(default=None, ge=0)
    """A delivery is refused if it gives the table fewer rows than this."""
    max_rows: Annotated[int | None, _Number] = Field(default=None, ge=1)
    """A delivery is refused if it gives the table more rows than this."""
    usual_rows: _Factors | None = None
    """Two factors, such as `[0.7, 1.5]`. A delivery is refused if its rows are not between these
    multiples of the median of recent deliveries. It holds once three are loaded.
    """
    every: Annotated[Every | None, Lower] = None
    """How often a delivery is due. A period without one is reported as missing."""
    period: Name | None = None
    """The column that says which period a file is for: a group of `source.columns_from_path`, or
    without that pattern a `key=value` folder. By default, a file is for the period of its load.
    """
    within: Duration | None = None
    """How long after a period's end its delivery may come, such as `3d`."""
    since: _Period | None = None
    """The first period that is due, such as `2026-01-01`. By default it is the first delivered."""
    holidays: _Periods = Field(default=(), alias="except")
    """The periods for which no delivery is due, such as holidays."""

    @property
    def delivery_keys(self) -> list[str]:
        """The keys that are set, of those by which a delivery is judged before it is written."""
        return [key for key in DELIVERY_KEYS if getattr(self, key) is not None]

    def mistakes(self, source: Source) -> Iterator[str]:
        """Yield the mistakes in the limits on a delivery. `graph/checks/` judges the other keys."""
        if self.delivery_keys and not source.file_format:
            yield (
                f"expect.{self.delivery_keys[0]}: judges deliveries of files, and the format "
                f'"{source.format}" has none that could be refused and accepted. Remove it. '
                'A check with "aggregate" judges what each run reads.'
            )
        if self.min_rows and self.max_rows and self.min_rows > self.max_rows:
            yield (
                f'expect.min_rows: {self.min_rows:,} is more than "max_rows", {self.max_rows:,}, '
                "so every delivery would be refused."
            )
