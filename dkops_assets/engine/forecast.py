"""What is known of a run's work before Spark starts. The runner estimates it, to tune Spark."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Forecast:
    """Hints for a Spark that is about to start. None of them changes a result.

    Attributes:
        is_small: There is so little data that planning the queries costs more than running them.
        changes_case: Some SQL calls lower() or the like, whose first call in a JVM takes seconds.
    """

    is_small: bool = False
    changes_case: bool = False
