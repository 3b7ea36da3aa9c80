"""Builds the report as one HTML page that needs no network, with all scripts and data inside."""

from collections import defaultdict
from functools import partial
from typing import Any

from dkops_assets.offline_page import render_offline_page
from dkops_assets.operations.report.model import (
    ExportReport,
    ProblemKind,
    QualityReport,
    TableReport,
    convert_to_json,
)
from dkops_assets.operations.report.wording import format_count, format_time

_LABELS: dict[ProblemKind, str] = {
    "contract": "Contract error",
    "unreadable": "Cannot be read",
    "refused": "Delivery refused",
    "failed": "Run failed",
    "missing": "Delivery missing",
    "check": "Check fails",
    "never_built": "Never built",
    "late": "Data is old",
    "stale": "Needs a rebuild",
    "behind": "Not up to date",
    "unchecked": "Not checked",
}


def render_page(report: QualityReport) -> str:
    """Return the HTML of the report's page."""
    problems_by_subject = defaultdict(list)
    for problem in report.problems:
        problems_by_subject[problem.subject].append(problem)
    owners = {f"{table.domain}.{table.entity}": table.owner for table in report.tables}
    owners |= {f"{export.domain}.{export.entity}": export.owner for export in report.exports}
    title = report.project
    if report.domain:
        title += f" / {report.domain}"
    return render_offline_page(
        __package__,
        title=f"Data report: {title}",
        scripts=["vendor/chart-4.6.4.umd.min.js", "page.js"],
        data=_select_chart_data(report),
        variables={
            "report": report,
            "title": title,
            "headline": write_headline(report),
            "totals": _sum_totals(report),
            "labels": _LABELS,
            "problems_by_subject": problems_by_subject,
            "owners": owners,
            "format_time": partial(format_time, time_zone=report.timezone),
            "format_count": format_count,
            "format_number": "{:,}".format,
        },
    )


def write_headline(report: QualityReport) -> str:
    """Return the report in a few words, such as "2 of 14 tables and 1 export need attention"."""
    if report.all_well:
        return "All is well"
    if not report.problems:
        return "There is nothing to report on"
    tables = sum(table.condition != "ok" for table in report.tables)
    exports = sum(export.condition != "ok" for export in report.exports)
    parts = []
    if tables:
        parts.append(f"{tables:,} of {format_count(len(report.tables), 'table')}")
    if exports:
        parts.append(format_count(exports, "export"))
    if not parts:
        return "The project needs attention"
    verb = "needs" if tables + exports == 1 else "need"
    return f"{' and '.join(parts)} {verb} attention"


def _sum_totals(report: QualityReport) -> list[tuple[str, str, str]]:
    """Return the figures for all of the report's time: a title, a number and a remark each."""
    tables = report.tables
    subjects: list[TableReport | ExportReport] = [*tables, *report.exports]
    runs = sum(subject.runs for subject in subjects)
    failed_runs = sum(subject.failed_runs for subject in subjects)
    checks = [check for table in tables for check in table.checks]
    passes = sum(check.passed for check in checks)
    results = passes + sum(check.failed for check in checks)
    feeds = [table.punctuality for table in tables if table.punctuality]
    on_time = sum(sum(feed.on_time) for feed in feeds)
    periods = on_time + sum(sum(feed.late) + sum(feed.missing) for feed in feeds)

    totals = []
    shares = [
        ("Runs that succeeded", runs - failed_runs, runs),
        ("Checks that passed", passes, results),
        ("Deliveries on time", on_time, periods),
    ]
    for title, part, whole in shares:
        if whole:
            # Rounded down, so that 100% means every one.
            percentage = 1000 * part // whole / 10
            totals.append((title, f"{percentage:g}%", f"{part:,} of {whole:,}"))
    if runs:
        quarantined = sum(table.rows_quarantined for table in tables)
        totals.append(("Records quarantined", f"{quarantined:,}", "set aside as invalid"))
    return totals


def _select_chart_data(report: QualityReport) -> dict[str, Any]:
    """Return the part of the report that `page.js` draws. Checks without a result are left out."""
    document = convert_to_json(report)
    tables = []
    for table in document["tables"]:
        checks = [
            {"name": check["name"], "history": check["history"]}
            for check in table["checks"]
            if check["passed"] or check["failed"]
        ]
        tables.append(
            {"history": table["history"], "punctuality": table["punctuality"], "checks": checks}
        )
    return {"steps": document["steps"], "step_days": report.step_days, "tables": tables}
