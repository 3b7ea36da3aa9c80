"""Posts one event to the environment's webhook, in a form that Slack, a Teams workflow and a program all take."""

import json
import re
import time
from contextlib import suppress
from functools import partial
from typing import Any

import dagster as dg

from dkops_assets.contracts.settings import Settings
from dkops_assets.errors import EngineError
from dkops_assets.orchestration.names import digest
from dkops_assets.orchestration.sensors.tick_budget import Budget

POST_SECONDS, _MOST_UNANSWERED = 10, 3
_MOST_BYTES = 24_000  # Teams refuses 28 KB
_SLACK_CODE = re.compile(
    r"<(?=[!@#]|[a-z]+:)"
)  # a mention or a link, which data must not be able to make


def post(
    settings: Settings, instance: dg.DagsterInstance, event: str, text: str, **fields: Any
) -> None:
    """Raises EngineError unless the webhook takes it."""
    # Every run loads this module, and few post anything.
    import requests
    from urllib3.exceptions import InvalidHeader
    from urllib3.util import Retry

    url, advice = (
        str(settings.environment.alerts.webhook),
        f"Check alerts.webhook in {settings.file.name}.",
    )
    if not url.lower().startswith(("http://", "https://")):
        raise EngineError(
            f"{settings.file.name}: alerts.webhook must start with https:// or http://."
        )
    store, key = instance.daemon_cursor_storage, f"dkops/retry_after/{digest(url)}"
    if (wait := float(store.get_cursor_values({key}).get(key, 0)) - time.time()) > 0:
        raise EngineError(
            f"The alert was not delivered: the webhook asked for {wait:.0f} more seconds of quiet."
        )
    body = _body(
        {"event": event, "project": settings.root.name, "env": settings.env} | fields,
        settings.redact(text),
    )
    headers = {"Content-Type": "application/json"}
    send = partial(
        requests.post,
        url,
        body,
        headers=headers,
        timeout=POST_SECONDS,
        allow_redirects=False,
        stream=True,
    )
    try:
        response = Budget(POST_SECONDS).spend(send)
    except (OSError, ValueError) as error:
        if isinstance(error, TimeoutError | requests.ReadTimeout) and _is_last_unanswered(
            instance, event, fields
        ):
            return
        # Not the error's own text: that may quote a part of the URL, which is a secret.
        raise EngineError(
            f"The alert was not delivered: {type(error).__name__}. {advice}"
        ) from None
    response.close()
    if response.status_code < 300:
        return
    with suppress(InvalidHeader):  # the refusal is reported below, with or without a time to wait
        wait = Retry().parse_retry_after(response.headers.get("Retry-After", "0"))
        store.set_cursor_values({key: str(time.time() + wait)})
    redirect = ", a redirect, which is not followed" if response.status_code < 400 else ""
    raise EngineError(
        f"The alert was not delivered: HTTP {response.status_code}{redirect}. {advice}"
    )


def _is_last_unanswered(instance: dg.DagsterInstance, event: str, fields: dict[str, Any]) -> bool:
    """A post that got no answer may have arrived, so it is not repeated without end."""
    store, key = instance.daemon_cursor_storage, f"dkops/unanswered/{digest(repr((event, fields)))}"
    count = int(store.get_cursor_values({key}).get(key, 0)) + 1
    store.set_cursor_values({key: str(count % _MOST_UNANSWERED)})
    return count == _MOST_UNANSWERED


def _body(fields: dict[str, Any], text: str, room: int = 6000) -> bytes:
    """`room` is the characters for the text, and for all the failures together."""
    kept = dict(fields)
    if "failures" in fields:
        failures = list(fields["failures"].items())[: max(1, room // 200)]
        kept["failures"] = {
            step[:200]: _cut(error, room // len(failures)) for step, error in failures
        }
    shown = _cut(text, room)
    runs = [
        {"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": line}]}
        for line in shown.splitlines()
    ]
    card = {
        "type": "AdaptiveCard",
        "version": "1.2",
        "body": runs,
    }  # a TextRun is never read as Markdown
    attachment = {
        "contentType": "application/vnd.microsoft.card.adaptive",
        "content": card,
        "fallback": fields["event"],
    }
    body = json.dumps(
        kept
        | {"text": _SLACK_CODE.sub("&lt;", shown), "type": "message", "attachments": [attachment]}
    )
    return (
        body.encode() if len(body) <= _MOST_BYTES or room < 50 else _body(fields, text, room // 2)
    )


def _cut(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}... (cut: the rest is in Dagster)"
