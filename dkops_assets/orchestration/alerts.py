"""Tells the environment's webhook of failed runs and stale tables, once each."""

import json
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import dagster as dg

from dkops_assets.errors import EngineError
from dkops_assets.graph.model import Entity
from dkops_assets.graph.project import Project
from dkops_assets.orchestration.names import digest
from dkops_assets.validation.outcome import CheckResult

ALERT_TAG = "dkops/alert"
SENT, UNSENT, OWN = "sent", "unsent", "by_command"


def announce_failure(project: Project, instance: dg.DagsterInstance, run_id: str) -> None:
    """Raises EngineError if the webhook does not take it. The run is then marked, for the alert sensor to retry."""
    if not project.settings.environment.alerts.webhook:
        return
    failures = {step: project.settings.redact(error) for step, error in step_errors(instance, run_id).items()}
    lines = "\n".join(dict.fromkeys(failures.values())) or "It ended outside any step: see its log in Dagster."
    try:
        _post(project, "run_failed", f"Run {run_id[:8]} failed.\n{lines}", run_id=run_id, failures=failures)
    except EngineError:
        instance.add_run_tags(run_id, {ALERT_TAG: UNSENT})
        raise
    instance.add_run_tags(run_id, {ALERT_TAG: SENT})


def announce_freshness(project: Project, instance: dg.DagsterInstance, entity: Entity, check: CheckResult) -> None:
    """Posts when a table turns stale, and not again until it has been fresh."""
    if not project.settings.environment.alerts.webhook:
        return
    store, key = instance.daemon_cursor_storage, f"dkops/stale/{entity.key}/{digest(str(entity.place))}"
    state = "fresh" if check.passed else "stale"
    if store.get_cursor_values({key}).get(key, "fresh") == state:
        return
    if not check.passed:
        text = f"{entity.key} is stale. {check.message}"
        _post(project, "table_stale", text, domain=entity.key.domain, entity=entity.name)
    store.set_cursor_values({key: state})


def step_errors(instance: dg.DagsterInstance, run_id: str) -> dict[str, str]:
    errors = {}
    for entry in instance.all_logs(run_id, of_type=dg.DagsterEventType.STEP_FAILURE):
        data = entry.get_dagster_event().step_failure_data
        said = data.user_failure_data and data.user_failure_data.description
        error = data.error and (data.error.cause or data.error)
        errors[str(entry.step_key)] = said or (error.message.strip() if error else "The step failed.")
    return errors


def _post(project: Project, event: str, text: str, **fields: Any) -> None:
    settings = project.settings
    url = str(settings.environment.alerts.webhook)
    if not url.lower().startswith(("http://", "https://")):
        raise EngineError(f"{settings.file.name}: alerts.webhook must start with https:// or http://.")
    body = {"event": event, "text": settings.redact(text), "project": settings.root.name, "env": settings.env} | fields
    try:
        with urlopen(Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"}), timeout=10):
            return
    except (OSError, HTTPException, ValueError) as error:
        # Not the error's own text: that may quote a part of the URL, which is a secret.
        reason = getattr(error, "reason", error)
        cause = f"HTTP {error.code}" if isinstance(error, HTTPError) else getattr(reason, "strerror", None)
        message = f"The alert was not delivered: {cause or type(reason).__name__}."
        raise EngineError(f"{message} Check alerts.webhook in {settings.file.name}.") from None
