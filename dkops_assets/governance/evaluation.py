"""Runs the governance rules over a project, and turns their breaches into a report of findings.

A rule only says what is breached. Here the policy decides whether that is an error or a warning,
and whether a waiver excuses it. `dkops check` calls `evaluate`, and a run `current_report`.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import date, datetime
from functools import lru_cache
from zoneinfo import ZoneInfo

from dkops_assets.contracts.documents import find_field_line
from dkops_assets.contracts.finding import Finding, Severity
from dkops_assets.contracts.names import find_domain_name
from dkops_assets.errors import ContractError, did_you_mean
from dkops_assets.governance.report import Report
from dkops_assets.governance.review import Breach, Review, get_subject_key, make_table_breach
from dkops_assets.governance.rules import RULES
from dkops_assets.governance.unreadable_contracts import UnreadableContracts
from dkops_assets.graph.model import Consumer, Entity, Input, Key
from dkops_assets.graph.project import Project


def current_report(project: Project) -> Report:
    """Return the project's report for today, which every write consults.

    The report is cached for each project and day, since a waiver may end overnight.
    """
    return _evaluate_cached(project, _get_today(project))


@lru_cache(maxsize=4)
def _evaluate_cached(project: Project, day: date) -> Report:
    return evaluate(project, day)


def _get_today(project: Project) -> date:
    """Return the date in the project's time zone."""
    return datetime.now(ZoneInfo(project.settings.project.timezone)).date()


def evaluate(project: Project, today: date | None = None) -> Report:
    """Return all findings about a project: the mistakes in its files, and the rules' breaches.

    Example:
        report = evaluate(inspect_project("contracts"))
        errors = report.gate(Key("sales", "gold_totals"))  # empty if it may be written

    Args:
        project: The loaded project.
        today: The day on which waivers are judged. The default is today.
    """
    review = start_review(project, today)
    # Each finding, with the entity that it is about, if any. A consumer or a flow's folder may
    # have an entity's name, and its findings must not stop that entity.
    findings: list[tuple[Finding, Key | None]] = []
    for mistake in project.mistakes:
        key = None
        if mistake.domain and mistake.entity:
            key = Key(mistake.domain, mistake.entity)
        findings.append((mistake, key))
    for breach, rule, severity in _judge_breaches(review):
        key = breach.subject.key if isinstance(breach.subject, Entity) else None
        findings.append((make_finding(project, breach, rule, severity), key))
    findings += [(warning, None) for warning in _find_unmatched_waivers(review)]

    by_entity = defaultdict(list)
    listed = []
    for finding, key in dict.fromkeys(findings):
        if key:
            by_entity[key].append(finding)
        # The findings of a disabled flow's unused table concern only someone who writes it.
        if key not in project.graph.dormant:
            listed.append(finding)
    return Report(tuple(dict.fromkeys(listed)), review.classification, dict(by_entity), review)


def select_domain_findings(
    project: Project, findings: Iterable[Finding], domain: str | None
) -> list[Finding]:
    """Return the findings that concern one domain.

    These are the domain's own, those of the project file and the policy, and those of files that
    cannot be loaded in the domains that it reads.

    Args:
        project: The loaded project.
        findings: The findings to choose from.
        domain: The domain's name. None keeps all findings.

    Raises:
        ContractError: The project has no such domain.
    """
    if domain is None:
        return list(findings)
    domain = resolve_domain_name(project, domain)
    domains_read = _find_domains_read(project, domain)
    return [
        finding
        for finding in findings
        if finding.domain in (None, domain)
        or (finding.entity is None and finding.domain in domains_read)
    ]


def _find_domains_read(project: Project, domain: str) -> set[str]:
    """Return the domains of all tables that one domain's entities, flows and consumers read."""
    graph = project.graph
    inputs: list[Input] = []
    readers: list[Entity | Consumer] = [*graph.entities.values(), *graph.consumers]
    for reader in readers:
        if reader.key.domain == domain:
            inputs += reader.dependencies
    for flow in graph.flows:
        if flow.domain == domain:
            inputs += flow.inputs
    return {source.origin.domain for source in inputs}


def resolve_domain_name(project: Project, name: str) -> str:
    """Return a domain's name as the project spells it, where "-" and "_" are equal.

    Raises:
        ContractError: There is no such domain. If the list of domains has a mistake, which is
            reported elsewhere, the name is returned as it is instead.
    """
    domains = project.graph.domains
    listed_name = find_domain_name(name, domains)
    if listed_name is None and not UnreadableContracts(project).may_lack_domains:
        raise ContractError(f'There is no domain "{name}".{did_you_mean(name, domains)}')
    return listed_name or name


def start_review(project: Project, today: date | None = None) -> Review:
    """Return the facts that the rules ask about a project. Waivers are judged on `today`."""
    return Review(project, today or _get_today(project))


def make_finding(project: Project, breach: Breach, rule: str, severity: Severity) -> Finding:
    """Return a rule's breach as a finding, with its file and line, and with secrets hidden."""
    file = breach.file or breach.subject.file
    key = get_subject_key(breach.subject)
    return Finding(
        file=project.label(file),
        message=project.settings.redact(breach.message),
        rule=rule,
        severity=severity,
        domain=key.domain,
        entity=key.entity,
        line=breach.line or find_field_line(file, breach.field),
    )


def _judge_breaches(review: Review) -> Iterator[tuple[Breach, str, Severity]]:
    """Run each rule, and yield every breach that is to be reported, with its rule and severity."""
    is_policy_broken = review.unreadable.is_policy_broken
    if not is_policy_broken:
        for breach in _find_unknown_classifications(review):
            yield breach, "classification", "error"
    for rule, (find_breaches, default_severity) in RULES.items():
        level = review.policy.rules.get(rule)
        if level == "off":
            continue
        if is_policy_broken and rule in ("classification", "access"):
            continue  # they would be judged by the default classes, which may be the wrong ones
        for breach in find_breaches(review):
            severity: Severity = level or default_severity
            if breach.always_error:
                severity = "error"
            elif breach.warning_by_default and not level:
                severity = "warning"
            yield from _apply_waiver(review, breach, rule, severity)


def _apply_waiver(
    review: Review, breach: Breach, rule: str, severity: Severity
) -> Iterator[tuple[Breach, str, Severity]]:
    """Yield a breach with its rule and severity, or nothing if a waiver excuses the breach.

    In a waiver's last days the breach is yielded as a warning. Once the waiver has ended, the
    breach has its full severity again. In both cases the message gains the waiver's end date.
    """
    key = get_subject_key(breach.subject)
    waiver = review.waivers.get_latest(rule, key)
    if not waiver:
        yield breach, rule, severity
    elif not review.waivers.is_active(rule, key):
        message = f"{breach.message} Its waiver ended on {waiver.until}."
        yield replace(breach, message=message), rule, severity
    elif review.waivers.ends_soon(waiver):
        message = f"{breach.message} Its waiver ends on {waiver.until}."
        yield replace(breach, message=message), rule, "warning"


def _find_unknown_classifications(review: Review) -> Iterator[Breach]:
    """Yield a breach for each table whose class the policy lacks.

    No policy can excuse these, since a misspelt class would escape the rule `access`.
    """
    for entity in review.entities:
        declared = entity.table.classification
        if declared and not review.policy.find_classification(declared):
            hint = did_you_mean(declared, review.policy.classifications)
            message = f'"{declared}" is not one of the policy\'s classes.{hint}'
            yield make_table_breach(entity, message, "classification")


def _find_unmatched_waivers(review: Review) -> Iterator[Finding]:
    """Yield a warning for each waiver in the policy that names no entity, or more than one."""
    project = review.project
    for waiver in review.waivers.find_unmatched():
        if project.policy_file and not review.unreadable.may_define(waiver.key):
            yield Finding(
                project.label(project.policy_file),
                project.settings.redact(f"waivers[{waiver.position}].entity: {waiver.problem}"),
                severity="warning",
                line=find_field_line(project.policy_file, ("waivers", waiver.position, "entity")),
            )
