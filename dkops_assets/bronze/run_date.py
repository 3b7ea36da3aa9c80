"""Refuses a run whose date is before a day that a Bronze table has loaded, and names the way on.

Bronze's planner calls `check_run_date` before it loads. Someone who gives a past date wants to run
that day again, which a reload does, or to load files that came late, which is a backfill.
"""

from dataclasses import replace
from os.path import commonprefix
from zoneinfo import ZoneInfo

from dkops_assets.bronze.batch_change import copy_ledger
from dkops_assets.bronze.landing.globs import match_feed_files
from dkops_assets.bronze.landing.skipped_files import MAX_LISTED_NAMES
from dkops_assets.errors import StateError
from dkops_assets.graph.commands import (
    files_command,
    reload_all_feeds_command,
    reload_command,
    retract_command,
)
from dkops_assets.graph.flows.kinds import Ingest
from dkops_assets.graph.technical_columns import INGESTED_DATE
from dkops_assets.state.ledger.model import Entry, Ledger
from dkops_assets.state.view import Plan, PlannedWrite, TableView
from dkops_assets.validation.outcome import Remarks

_BACKFILL_ADVICE = (
    "To backfill late files, load them today and let each say which day it is for: fill a column "
    'from its path with "source.columns_from_path", and put that column first in Silver\'s '
    '"watermark_col". The guide "Backfill late files" (docs/guides/backfill-late-files.md) has '
    "an example."
)
# How a path may spell a day.
_DAY_FORMATS = ("%Y-%m-%d", "%Y%m%d", "%Y/%m/%d", "%Y_%m_%d")


def check_run_date(view: TableView[Ledger], ingest: Ingest) -> Plan[Ledger]:
    """Raise StateError if the run's date is before the newest day that the table has loaded.

    Days only move forward. But if the later days have all been taken out of the table again, the
    ledger's date is set back and the run goes on. A date in the future gets a warning.
    """
    run_date = view.options.date.isoformat()
    ledger = copy_ledger(view)
    timezone = ZoneInfo(view.engine.settings.project.timezone)
    if view.options.date > view.now.astimezone(timezone).date():
        warning = (
            f"The run's date, {run_date}, is in the future. "
            "What it loads stops runs of earlier days until retracted."
        )
        yield Remarks(warnings=[warning])
    if run_date >= ledger.date:
        return view

    loaded = view.archive.whole(ledger).loaded()
    later_entries = [entry for _, entry in loaded if entry.date > run_date]
    newest_date = _find_newest_date(view, ingest, ledger, later_entries)
    if newest_date <= run_date:
        return (yield PlannedWrite(None, replace(ledger, date=run_date)))
    raise _early_date_error(view, ingest, newest_date, later_entries)


def _find_newest_date(
    view: TableView[Ledger], ingest: Ingest, ledger: Ledger, later_entries: list[Entry]
) -> str:
    """Return the newest load date that could stop this run, as ISO text, or "" if there is none.

    `later_entries` are the table's deliveries of days after the run's date.
    """
    if not ingest.is_read_by_spark(view.engine.settings):
        dates = [entry.date for entry in later_entries]
        dates += [snapshot.date for snapshot in ledger.snapshots]
        return max(dates, default="")

    # The rows of a source that Spark reads are deleted by hand, so the ledger does not know.
    if not view.table or not view.table.column(INGESTED_DATE):
        return ledger.date
    rows = view.table.query(f"SELECT max({INGESTED_DATE}) AS day FROM t")
    return str(rows[0]["day"] or "")


def _early_date_error(
    view: TableView[Ledger], ingest: Ingest, newest_date: str, later_entries: list[Entry]
) -> StateError:
    """Return the error for a run's date that is too early, with the way out.

    Only if the table was loaded for a day in the future is it right to take deliveries out, and
    then only those of the future.
    """
    project = view.engine.project
    message = (
        f"{view.entity.name}: the run's date, {view.options.date.isoformat()}, "
        f"is before the newest one loaded, {newest_date}.\n"
    )
    today = view.now.astimezone(ZoneInfo(project.settings.project.timezone)).date().isoformat()
    if newest_date <= today:
        lines = ["The day of a load only moves forward, so leave out --date."]
        if view.options.reload:
            lines.append("A reload needs none, as each file keeps the day that it has.")
        elif ingest.is_read_by_spark(view.engine.settings):
            lines.append(_BACKFILL_ADVICE)
        else:
            lines += [_advise_on_rerun(view, ingest), _BACKFILL_ADVICE]
        return StateError(message + "\n".join(lines))

    message += "That day is in the future. Use it as --date, or take out what was loaded for it."
    numbers = [entry.id for entry in later_entries if entry.id and entry.date > today]
    if 0 < len(numbers) <= MAX_LISTED_NAMES:
        retract = retract_command(project, view.entity, numbers)
        undo = retract_command(project, view.entity, numbers, undo=True)
        message += f"\n{retract} does that, and {undo} then lets it load again."
    return StateError(message)


def _advise_on_rerun(view: TableView[Ledger], ingest: Ingest) -> str:
    """Return how to read again the files of the run's date.

    Those are the files that were loaded on that day or, if none was, that have it in their path.
    """
    project = view.engine.project
    day = view.options.date.isoformat()
    newest_dates: dict[str, str] = {}
    loaded_that_day = set()
    for name, entry in view.archive.whole(copy_ledger(view)).loaded():
        newest_dates[name] = max(entry.date, newest_dates.get(name, ""))
        if entry.date == day:
            loaded_that_day.add(name)
    # A reload replaces a file's newest delivery, so it cannot reach one that another has followed.
    names = sorted(name for name in loaded_that_day if newest_dates[name] == day)
    files = files_command(project, view.entity)
    if len(names) < len(loaded_that_day):
        return (
            "That day cannot be read again as a whole, as Landing has later content under the "
            f"names of its files. {files} lists the deliveries, any of which can be retracted."
        )

    def match(glob: str) -> list[str]:
        return match_feed_files(str(ingest.path), newest_dates.keys(), glob)

    start = "To run that day again, run"
    for day_format in _DAY_FORMATS:
        glob = f"*{view.options.date.strftime(day_format)}*"
        if match(glob) and (not names or match(glob) == names):
            command = reload_all_feeds_command(project, glob)
            return f"{start} {command}. Each file keeps its day, and later days still win."
    if not names:
        return f"The table has no file of that day, by load or by name. {files} lists the files."
    shared_start = commonprefix(names)  # noqa: RUF071 (a part of a name will do for a glob)
    for glob in (names[0], f"{shared_start}*"):
        if match(glob) == names:
            return f"{start} {reload_command(project, view.entity, glob)}."
    return (
        f"To run that day again, reload each of its {len(names):,} files, as in "
        f"{reload_command(project, view.entity, names[0])}. {files} lists them."
    )
