"""What is known of a run's work before Spark starts, by which Spark is tuned. None of it changes a result."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Forecast:
    is_small: bool = False  # planning will cost more than the rows
    changes_case: bool = False  # some SQL calls lower() or the like
