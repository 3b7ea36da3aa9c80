"""Works out an asset's `governance` check, for its step and for the governance sensor alike.

A subject is the table or the consumer that an asset stands for. It may come from an outline, or
from contracts that have since been edited, so it is judged by the project as that really loads.
"""

from dkops_assets.contracts.finding import Finding
from dkops_assets.governance.evaluation import current_report
from dkops_assets.graph.model import Consumer, Entity, Graph
from dkops_assets.graph.project import Project
from dkops_assets.orchestration.scope import Scope
from dkops_assets.runner.checks import check_governance
from dkops_assets.validation.outcome import GOVERNANCE, CheckResult


def judge_governance(
    project: Project, subject: Entity | Consumer, current: Project | None = None
) -> CheckResult:
    """Return the result of a subject's `governance` check.

    Args:
        project: The code location's project, which has the subject.
        subject: The table or the consumer.
        current: The project as it loads now, if that may differ from the code location's.
    """
    current = current or project.as_loaded or project
    errors = _list_loading_errors(current, project.graph, subject)
    loaded = current.nodes.get(subject.node)
    # Under a broken project file or policy, all other findings may be echoes.
    if loaded and None not in current.unloadable:
        findings = dict.fromkeys([*_list_findings(current, loaded), *errors])
        return check_governance(current.settings, loaded, list(findings))
    if errors:
        message = "\n".join(f"{error} [{error.rule}]" for error in errors)
        return CheckResult(GOVERNANCE, False, "error", message, len(errors))
    message = f"{subject.name} is no longer in the contracts. Reload the code location."
    return CheckResult(GOVERNANCE, False, "warning", message, 1)


def list_stopping_errors(project: Project, subject: Entity | Consumer) -> list[Finding]:
    """Return the loading errors for which a step must not start. Only an outline has any.

    `dkops run` has no outline. There the gate refuses the write, for the same errors.
    """
    if not project.as_loaded:
        return []
    errors = _list_loading_errors(project.as_loaded, project.graph, subject)
    if not errors and project.is_stand_in(subject):
        return project.loading_errors
    return errors


def list_errors_of_location(scope: Scope, current: Project) -> list[Finding]:
    """Return the loading errors that concern any asset of a code location, each once.

    Args:
        current: The project as it loads now.
    """
    errors: list[Finding] = []
    subjects: list[Entity | Consumer] = [*scope.entities.values(), *scope.consumers.values()]
    for subject in subjects:
        errors += _list_loading_errors(current, scope.project.graph, subject)
    return list(dict.fromkeys(errors))


def _list_findings(project: Project, subject: Entity | Consumer) -> list[Finding]:
    """Return a subject's own findings. Only an external table's lack the errors upstream."""
    report = current_report(project)
    if isinstance(subject, Consumer):
        return report.list_export_findings(subject)
    if subject.external:
        return report.list_run_findings(subject.key)
    return report.list_write_findings(subject.key)


def _list_loading_errors(
    project: Project, graph: Graph, subject: Entity | Consumer
) -> list[Finding]:
    """Return the errors of the files that cannot be loaded, and that concern a subject.

    Args:
        project: The project as it really loads, which may lack the subject.
        graph: A graph that has the subject.
    """
    if not project.unloadable:
        return []
    errors = [*project.unloadable.get(None, ()), *project.unloadable.get(subject.key.domain, ())]
    report = current_report(project)
    for key in (subject.node, *subject.upstream):
        errors += report.unloadable(key)
    if subject.node not in project.nodes:
        for key in graph.ancestry(subject.upstream):
            errors += project.unloadable.get(key.domain, ())
        # A flow may have lost its table to another domain's file, or its domain may have lost the
        # name that it had from a flow's paths.
        errors = errors or project.loading_errors
    return list(dict.fromkeys(errors))
