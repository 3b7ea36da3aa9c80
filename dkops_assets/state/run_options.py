"""What a run was asked to do, by `dkops run` or by Dagster. Planners find it in their view."""

import uuid
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import TYPE_CHECKING

from dkops_assets.graph.model import Key

if TYPE_CHECKING:
    from dkops_assets.state.check_history import CheckBatch


@dataclass(frozen=True)
class RunOptions:
    """The options of one run.

    Attributes:
        run_id: Identifies the run in the control table.
        date: The day that stands for today, and that new deliveries get.
        full_refresh: Rebuild and repair, even if that loses rows.
        reload: A glob of the files that Bronze is to read again.
        reloaded_feeds: The Bronze tables of the run, of which one must have a file that `reload`
            matches. None stands for all those of the project.
        scheduled: Flows that have a schedule run even if no input has changed.
        settle_seconds: Files younger than this may still be growing, and wait for a later run.
        check_batch: Takes the results of the checks, which its owner then adds to the history.
            Without one, each table's run adds its own at once.
    """

    run_id: str
    date: date
    full_refresh: bool = False
    reload: str | None = None
    reloaded_feeds: frozenset[Key] | None = None
    scheduled: bool = False
    settle_seconds: float = 0
    check_batch: "CheckBatch | None" = None

    @classmethod
    def of_today(cls, run_id: str | None = None) -> "RunOptions":
        """Return plain options, dated today in UTC, for work that gives no row a date.

        Args:
            run_id: The default is a new one.
        """
        return cls(run_id or str(uuid.uuid4()), datetime.now(UTC).date())
