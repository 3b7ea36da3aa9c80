"""Puts the report together from the statuses, the history and the findings. It changes nothing."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from typing import Any, get_args
from zoneinfo import ZoneInfo

from dkops_assets.bronze.periods.punctuality import Punctuality, expects_periods
from dkops_assets.engine.session import Engine
from dkops_assets.errors import ContractError
from dkops_assets.governance.evaluation import (
    evaluate,
    resolve_domain_name,
    select_domain_findings,
)
from dkops_assets.graph.expectations import EVERY, expectation_check_name, list_expectations
from dkops_assets.graph.model import Consumer, Entity, Key
from dkops_assets.graph.project import Project
from dkops_assets.operations.report.feeds import Feeds
from dkops_assets.operations.report.history import History
from dkops_assets.operations.report.model import (
    CheckReport,
    Condition,
    ExportReport,
    ProblemKind,
    QualityReport,
    TableReport,
)
from dkops_assets.operations.report.problems import (
    TableFacts,
    describe_contract_error,
    find_export_problems,
    find_table_problems,
    list_required_checks,
)
from dkops_assets.operations.report.timeline import build_timeline
from dkops_assets.operations.report.wording import format_count
from dkops_assets.operations.status import Status, find_statuses
from dkops_assets.runner.checks import check_names, checks_fingerprint, up_to_date_name
from dkops_assets.state.control import read_last_runs
from dkops_assets.state.store import State
from dkops_assets.state.view import TableView
from dkops_assets.tables.snapshot import keep_tables_open
from dkops_assets.validation.outcome import FRESHNESS, GOVERNANCE, PRIMARY_KEY, SCHEMA
from dkops_assets.validation.verdict import format_list


def build_report(
    engine: Engine, since: timedelta | date, domain: str | None = None
) -> QualityReport:
    """Return the report on a project's tables and exports.

        report = build_report(engine, timedelta(days=30), domain="sales")

    Args:
        since: How far back the history goes. What is wrong now is reported however old it is.
        domain: The only domain to report on, if any.

    Raises:
        ContractError: There is no such domain, or the project's own files cannot be loaded.
        DkopsError: The control table or the check history cannot be read.
    """
    project = engine.project
    settings = project.settings
    if None in project.unloadable:  # The default paths would stand in, and show another lake.
        raise ContractError("\n".join(map(str, project.unloadable[None])))
    if domain is not None:
        domain = resolve_domain_name(project, domain)
    now = datetime.now(UTC)
    timeline = build_timeline(since, now, ZoneInfo(settings.project.timezone))
    report = QualityReport(
        project=_name_project(project),
        environment=settings.env,
        domain=domain,
        timezone=settings.project.timezone,
        made_at=now,
        since=timeline.since,
        step_days=timeline.step_days,
        steps=timeline.steps,
    )
    entities, consumers = _select_subjects(project, report)
    _add_findings(project, report)

    # A table is behind if one above it is, also in another domain.
    read_keys = [key for consumer in consumers for key in consumer.upstream]
    needed = project.graph.ancestry([*read_keys, *(entity.key for entity in entities)])
    inspected = [
        entity
        for key, entity in project.graph.listed.items()
        if key in needed and entity.format == "delta"
    ]
    feeds = Feeds(timeline)
    statuses, with_edited_checks = _inspect_tables(engine, inspected, feeds)
    # Read after the statuses, so that a run which ends meanwhile does not look unchecked.
    history = History(engine, timeline)
    their_history = history
    if project.deferral:
        their_history = History(project.deferral.production_engine, timeline)
        _note_deferred_tables(project, report, entities)
    for entity in entities:
        status = statuses[entity.key]
        table_history = their_history if status.deferred_to else history
        facts = TableFacts(
            entity=entity,
            status=status,
            checks=_describe_checks(entity, status, table_history),
            has_edited_checks=entity.key in with_edited_checks,
            refused=feeds.refused.get(entity.key, []),
            time_zone=report.timezone,
        )
        report.problems += find_table_problems(facts)
        _add_table(engine, report, facts, table_history, feeds)
    behind = {entity.key for entity in inspected if statuses[entity.key].behind}
    last_runs = read_last_runs(engine) if consumers else {}
    for consumer in consumers:
        last_run = last_runs.get(consumer.node)
        report.problems += find_export_problems(engine, consumer, last_run, behind)
        last_run_at = last_run["finished_at"] if last_run else None
        _add_export(engine, report, consumer, last_run_at, history)
    _conclude(engine, report)
    return report


def _inspect_tables(
    engine: Engine, entities: list[Entity], feeds: Feeds
) -> tuple[dict[Key, Status], set[Key]]:
    """Open each table once, and let `feeds` note its facts.

    Returns:
        Each table's status. And the tables whose checks are not those that their last run made.
    """
    with_edited_checks = set()

    def visit(
        view: TableView[Any], state: State | None, status: Status, punctuality: Punctuality
    ) -> None:
        feeds.inspect(view, status, punctuality)
        # Silver and Gold add more conditions after the fingerprint.
        if state and not state.checked.startswith(checks_fingerprint(engine, view.entity)):
            with_edited_checks.add(view.entity.key)

    with keep_tables_open(engine):
        found = find_statuses(engine, entities, visit)
    return {Key(status.domain, status.entity): status for status in found}, with_edited_checks


def _note_deferred_tables(project: Project, report: QualityReport, entities: list[Entity]) -> None:
    """Name the tables whose rows, runs and checks are those of the environment deferred to."""
    names = [str(entity.key) for entity in entities if project.is_deferred(entity)]
    if names:
        env = project.settings.environment.defer_to
        report.notes.append(f'Shown as they are in "{env}": {format_list(names)}.')


def _name_project(project: Project) -> str:
    """Return the name of the project's folder or, if that is just `contracts`, of its parent."""
    root = project.settings.root
    if root.name == "contracts" and root.parent.name:
        return root.parent.name
    return root.name


def _select_subjects(
    project: Project, report: QualityReport
) -> tuple[list[Entity], list[Consumer]]:
    """Return the tables and the exporting consumers to report on. Note what is left out."""
    graph = project.graph
    chosen = [name for name in graph.domains if report.domain in (None, name)]
    foreign = [name for name in chosen if graph.domains[name].external]
    if foreign:
        report.notes.append(f"Not covered, as another project runs them: {format_list(foreign)}.")
    domains = set(chosen) - set(foreign)
    entities = [entity for key, entity in graph.listed.items() if key.domain in domains]
    other_formats = [str(entity.key) for entity in entities if entity.format != "delta"]
    if other_formats:
        names = format_list(other_formats)
        report.notes.append(f"Not covered, as they are no Delta tables: {names}.")
    tables = [entity for entity in entities if entity.format == "delta" and not entity.is_view]
    paused = [
        str(key) for key, entity in graph.known.items() if entity.paused and key.domain in domains
    ]
    if paused:
        report.notes.append(
            f"Not kept up to date, as their flows are paused: {format_list(paused)}."
        )
    consumers = [item for item in graph.consumers if item.exports and item.key.domain in domains]
    return tables, consumers


def _add_findings(project: Project, report: QualityReport) -> None:
    """Add each error of `dkops check` as a problem, and the number of its warnings as a note.

    A report on one domain also gets the errors elsewhere that stop its tables and exports.
    """
    evaluation = evaluate(project)
    findings = select_domain_findings(project, evaluation.findings, report.domain)
    warnings = sum(finding.severity == "warning" for finding in findings)
    if warnings:
        report.notes.append(f"The contracts have {format_count(warnings, 'warning')}.")
    for key in project.graph.listed:
        if key.domain == report.domain:
            findings += evaluation.gate(key)
    consumer_of_file = {}
    for consumer in project.graph.consumers:
        consumer_of_file[project.label(consumer.file)] = consumer
        if consumer.exports and consumer.key.domain == report.domain:
            findings += evaluation.list_export_findings(consumer)
    for finding in findings:
        if finding.severity != "error":
            continue
        if finding.file in consumer_of_file:
            subject = str(consumer_of_file[finding.file].node)
        elif finding.entity:
            subject = f"{finding.domain}.{finding.entity}"
        else:
            subject = finding.domain or report.project
        report.problems.append(describe_contract_error(finding, subject))


def _add_table(
    engine: Engine, report: QualityReport, facts: TableFacts, history: History, feeds: Feeds
) -> None:
    """Add a table to the report, which has its problems already."""
    entity = facts.entity
    status = facts.status
    redact = engine.settings.redact
    runs = history.describe_runs(entity.key)
    descriptions = [text for text in (entity.description, entity.table.comment) if text]
    table = TableReport(
        domain=entity.key.domain,
        entity=entity.name,
        tier=entity.tier,
        owner=redact(entity.table.owner),
        description=redact("\n".join(dict.fromkeys(descriptions))),
        external=entity.external,
        condition=_find_condition(report, entity),
        rows=status.rows,
        quarantined=status.quarantined,
        changed_at=status.changed_at,
        last_run_at=status.last_run_at,
        runs=sum(runs.runs),
        failed_runs=sum(runs.failed_runs),
        rows_written=sum(runs.rows_written),
        rows_quarantined=sum(runs.rows_quarantined),
        history=runs,
        checks=[replace(check, name=redact(check.name)) for check in facts.checks],
        punctuality=feeds.punctuality.get(entity.key),
    )
    report.tables.append(table)


def _describe_checks(entity: Entity, status: Status, history: History) -> list[CheckReport]:
    """Return the checks that the table must have a result of, and the others that have one.

    Two are left out, as the report shows them otherwise: `governance` as contract errors, and
    `every` as punctuality.
    """
    required = list_required_checks(entity)
    left_out = {GOVERNANCE}
    if expects_periods(entity):
        left_out.add(expectation_check_name(entity, EVERY))
    descriptions = {
        SCHEMA: "Records fit the declared columns.",
        PRIMARY_KEY: "No key is repeated.",
        FRESHNESS: f"The data changes at least every {entity.table.freshness}.",
        up_to_date_name(entity): "No row is kept that a rebuild would drop.",
    }
    descriptions |= {item.check: item.description for item in list_expectations(entity)}
    checks = []
    for name in check_names(entity):
        check = history.describe_check(entity.key, name)
        check = replace(check, description=descriptions.get(name, ""))
        if name == FRESHNESS and status.rows is not None:  # The clock changes it without a run.
            check = replace(check, passes_now=not status.late, failing_rows=0)
        if name not in left_out and (name in required or check.passes_now is not None):
            checks.append(check)
    return checks


def _add_export(
    engine: Engine,
    report: QualityReport,
    consumer: Consumer,
    last_run_at: datetime | None,
    history: History,
) -> None:
    """Add a consumer to the report, which has its problems already."""
    runs = history.describe_runs(consumer.node)
    export = ExportReport(
        domain=consumer.node.domain,
        entity=consumer.node.entity,
        owner=engine.settings.redact(consumer.owner),
        description=engine.settings.redact(consumer.description),
        condition=_find_condition(report, consumer),
        last_run_at=last_run_at,
        runs=sum(runs.runs),
        failed_runs=sum(runs.failed_runs),
    )
    report.exports.append(export)


def _find_condition(report: QualityReport, subject: Entity | Consumer) -> Condition:
    """Return the severity of a table's or a consumer's worst problem, or "ok"."""
    name = str(subject.node)
    severities = {problem.severity for problem in report.problems if problem.subject == name}
    if "error" in severities:
        return "error"
    return "warning" if severities else "ok"


def _conclude(engine: Engine, report: QualityReport) -> None:
    """Put the worst problems and tables first, and decide whether all is well."""
    kinds: Sequence[ProblemKind] = get_args(ProblemKind)
    problems = [
        replace(problem, text=engine.settings.redact(problem.text))
        for problem in dict.fromkeys(report.problems)
    ]
    problems.sort(key=lambda problem: (problem.severity != "error", kinds.index(problem.kind)))
    report.problems = problems
    conditions: Sequence[Condition] = get_args(Condition)
    report.tables.sort(key=lambda table: (conditions.index(table.condition), table.domain))
    report.all_well = bool(report.tables or report.exports) and not problems
