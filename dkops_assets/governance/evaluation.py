"""Applies the policy's severities and waivers to the rules' breaches."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import date, datetime
from functools import lru_cache
from zoneinfo import ZoneInfo

from dkops_assets.contracts.documents import line_of
from dkops_assets.contracts.finding import Finding, Severity
from dkops_assets.contracts.names import underscored
from dkops_assets.errors import ContractError, did_you_mean
from dkops_assets.governance.report import Report
from dkops_assets.governance.review import Review, Violation, key_of, table_breach
from dkops_assets.governance.rules import RULES
from dkops_assets.governance.unreadable_contracts import UnreadableContracts
from dkops_assets.graph.model import Entity, Key
from dkops_assets.graph.project import Project


def current_report(project: Project) -> Report:
    """Return today's report. It is made once for a project, and again on a new day, when a waiver may have ended."""
    return _report_of_day(project, _today(project))


@lru_cache(maxsize=4)
def _report_of_day(project: Project, day: date) -> Report:
    return evaluate(project, day)


def _today(project: Project) -> date:
    return datetime.now(ZoneInfo(project.settings.project.timezone)).date()


def evaluate(project: Project, today: date | None = None) -> Report:
    review = start_review(project, today)
    judged = [(mistake, True) for mistake in project.mistakes]
    judged += [
        (to_finding(project, breach, rule, severity), isinstance(breach.subject, Entity))
        for breach, rule, severity in _verdicts(review)
    ]
    judged += [(finding, False) for finding in _waiver_mistakes(review)]
    by_entity, listed = defaultdict(list), []
    for finding, is_of_entity in dict.fromkeys(judged):
        key = (
            Key(finding.domain, finding.entity)
            if is_of_entity and finding.domain and finding.entity
            else None
        )
        if key:
            by_entity[key].append(finding)
        if (
            key not in project.graph.dormant
        ):  # a dormant table's findings concern only one who writes it
            listed.append(finding)
    return Report(tuple(dict.fromkeys(listed)), review.classification, dict(by_entity), review)


def of_domain(project: Project, findings: Iterable[Finding], domain: str | None) -> list[Finding]:
    """A domain's findings, the project's own, and the files that cannot be loaded in the domains that it reads."""
    graph = project.graph
    if domain is None:
        return list(findings)
    own = domain_named(project, domain)
    readers = [r for rs in graph.readers.values() for r in rs if r.key.domain == own]
    inputs = [
        *(r.dependencies for r in readers),
        *(flow.inputs for flow in graph.flows if flow.domain == own),
    ]
    read = {source.origin.domain for sources in inputs for source in sources}
    return [
        f for f in findings if f.domain in (None, own) or (f.entity is None and f.domain in read)
    ]


def domain_named(project: Project, name: str) -> str:
    domains = project.graph.domains
    found = (
        name
        if name in domains
        else next((d for d in domains if underscored(d) == underscored(name)), None)
    )
    if found is None and not UnreadableContracts(project).domains:
        raise ContractError(f'There is no domain "{name}".{did_you_mean(name, domains)}')
    return found or name


def start_review(project: Project, today: date | None = None) -> Review:
    return Review(project, today or _today(project))


def to_finding(project: Project, breach: Violation, rule: str, severity: Severity) -> Finding:
    file = breach.file or breach.subject.file
    line = breach.line or line_of(file, breach.field)
    return Finding(
        project.label(file),
        project.settings.redact(breach.message),
        rule,
        severity,
        *key_of(breach.subject),
        line,
    )


def _verdicts(review: Review) -> Iterator[tuple[Violation, str, Severity]]:
    if not review.unloaded.policy:
        yield from (
            (breach, "classification", "error") for breach in _unknown_classifications(review)
        )
    for rule, (breaches, default) in RULES.items():
        level = review.policy.rules.get(rule)
        if level == "off" or (review.unloaded.policy and rule in ("classification", "access")):
            continue
        for breach in breaches(review):
            severity: Severity = level or ("warning" if breach.mild else default)
            if breach.grave:
                severity = "error"
            key = key_of(breach.subject)
            if not (waiver := review.waivers.latest(rule, key)):
                yield breach, rule, severity
            elif not review.waivers.active(rule, key):
                yield (
                    replace(
                        breach, message=f"{breach.message} Its waiver ended on {waiver.until}."
                    ),
                    rule,
                    severity,
                )
            elif review.waivers.ends_soon(waiver):
                yield (
                    replace(breach, message=f"{breach.message} Its waiver ends on {waiver.until}."),
                    rule,
                    "warning",
                )


def _unknown_classifications(review: Review) -> Iterator[Violation]:
    """No policy can excuse these: a misspelt class would escape `access`."""
    for entity in review.entities:
        if (written := entity.table.classification) and not review.policy.known(written):
            hint = did_you_mean(written, review.policy.classifications)
            yield table_breach(
                entity, f'"{written}" is not one of the policy\'s classes.{hint}', "classification"
            )


def _waiver_mistakes(review: Review) -> Iterator[Finding]:
    project = review.project
    for index, named, message in review.waivers.unmatched():
        if project.policy_file and not review.unloaded.may_define(named):
            yield Finding(
                project.label(project.policy_file),
                project.settings.redact(f"waivers[{index}].entity: {message}"),
                severity="warning",
                line=line_of(project.policy_file, ("waivers", index, "entity")),
            )
