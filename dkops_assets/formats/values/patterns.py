"""Reads dates and times by one of Spark's patterns, such as `dd.MM.yyyy`."""

from datetime import tzinfo

from dkops_assets.contracts.types import Type


def read_by_pattern(text: str, pattern: str, target: Type, zone: tzinfo) -> int:
    """Return a date in days since 1970, or a time in microseconds. `zone` is for a text that names none."""
    raise NotImplementedError
