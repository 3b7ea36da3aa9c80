"""Posts one alert to the environment's webhook, for `alerts.py`.

One JSON body serves three kinds of receiver: Slack reads `text`, a Teams workflow reads the card in
`attachments`, and a program reads the other fields. The webhook's URL is a secret.
"""

import json
import re
import time
from contextlib import suppress
from functools import partial
from typing import Any

import dagster as dg
import requests
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from dkops_assets.contracts.settings import Settings
from dkops_assets.errors import EngineError
from dkops_assets.orchestration.names import short_hash
from dkops_assets.orchestration.sensors.tick_budget import TimeBudget

POST_SECONDS = 10

_MOST_UNANSWERED_POSTS = 3
_MOST_BYTES = 24_000  # Teams refuses 28 KB.
_MOST_CHARACTERS = 6000
_FEWEST_CHARACTERS = 50
_CHARACTERS_PER_FAILURE = 200
# The "<" that opens a mention or a link in Slack, which data must not be able to make.
# For example: <!channel>, <@U123> or <https://example.com|a link>.
_SLACK_MARKUP = re.compile(r"<(?=[!@#]|[a-z]+:)")


def post_alert(
    settings: Settings, instance: dg.DagsterInstance, event: str, text: str, **fields: Any
) -> None:
    """Post one alert. An alert that timed out three times counts as delivered.

    Args:
        settings: Has the webhook's URL.
        instance: Remembers, across processes, timeouts and the webhook's requests to wait.
        event: The kind of alert, such as "run_failed".
        text: The message for people.
        **fields: Further JSON fields, for programs.

    Raises:
        EngineError: The webhook did not take the alert, or has asked not to be called yet.
    """
    url = str(settings.environment.alerts.webhook)
    if not url.lower().startswith(("http://", "https://")):
        raise EngineError(
            f"{settings.file.name}: alerts.webhook must start with https:// or http://."
        )
    _require_wait_is_over(instance, url)
    all_fields = {"event": event, "project": settings.root.name, "env": settings.env} | fields
    send = partial(
        requests.post,
        url,
        _encode_within_limit(all_fields, settings.redact(text)),
        headers={"Content-Type": "application/json"},
        timeout=POST_SECONDS,
        allow_redirects=False,
        stream=True,  # The answer's body is never read.
    )
    advice = f"Check alerts.webhook in {settings.file.name}."
    try:
        response = TimeBudget(POST_SECONDS).run(send)
    except (OSError, ValueError) as error:
        if isinstance(error, TimeoutError | requests.ReadTimeout):
            # A post that got no answer may have arrived, so it is not repeated without end.
            timeouts = _count_timeout(instance, event, fields)
            if timeouts == _MOST_UNANSWERED_POSTS:
                return
        # The error's own text is left out, because it may quote a part of the URL.
        cause = type(error).__name__
        raise EngineError(f"The alert was not delivered: {cause}. {advice}") from None
    response.close()
    if response.status_code < 300:
        return

    _remember_retry_after(instance, url, response)
    cause = f"HTTP {response.status_code}"
    if response.status_code < 400:
        cause += ", a redirect, which is not followed"
    raise EngineError(f"The alert was not delivered: {cause}. {advice}")


def _retry_after_key(url: str) -> str:
    """Return the key under which Dagster's storage has the time until which a webhook must rest."""
    return f"dkops/retry_after/{short_hash(url)}"


def _require_wait_is_over(instance: dg.DagsterInstance, url: str) -> None:
    """Raise EngineError if the time that the webhook gave in a Retry-After has not passed yet."""
    key = _retry_after_key(url)
    retry_at = float(instance.daemon_cursor_storage.get_cursor_values({key}).get(key, 0))
    seconds_left = retry_at - time.time()
    if seconds_left > 0:
        raise EngineError(
            "The alert was not delivered: "
            f"the webhook asked for {seconds_left:.0f} more seconds of quiet."
        )


def _remember_retry_after(
    instance: dg.DagsterInstance, url: str, response: requests.Response
) -> None:
    """Store when the webhook may be called again. A header that cannot be read is ignored."""
    with suppress(InvalidHeader):
        seconds = Retry().parse_retry_after(response.headers.get("Retry-After", "0"))
        retry_at = time.time() + seconds
        instance.daemon_cursor_storage.set_cursor_values({_retry_after_key(url): str(retry_at)})


def _count_timeout(instance: dg.DagsterInstance, event: str, fields: dict[str, Any]) -> int:
    """Record that an alert got no answer, and return how many times that has happened.

    The stored count starts again at the limit, for the next alert with the same fields.
    """
    storage = instance.daemon_cursor_storage
    key = f"dkops/unanswered/{short_hash(repr((event, fields)))}"
    count = int(storage.get_cursor_values({key}).get(key, 0)) + 1
    storage.set_cursor_values({key: str(count % _MOST_UNANSWERED_POSTS)})
    return count


def _encode_within_limit(fields: dict[str, Any], text: str) -> bytes:
    """Return the alert as JSON, with its texts cut shorter until every receiver takes its size."""
    characters = _MOST_CHARACTERS
    while True:
        body = json.dumps(_build_payload(fields, text, characters)).encode()
        if len(body) <= _MOST_BYTES or characters < _FEWEST_CHARACTERS:
            return body
        characters //= 2


def _build_payload(fields: dict[str, Any], text: str, characters: int) -> dict[str, Any]:
    """Return the alert's JSON object. The text is cut to `characters`.

    The steps' errors under "failures" share as many characters between them.
    """
    payload = dict(fields)
    if "failures" in fields:
        most_failures = max(1, characters // _CHARACTERS_PER_FAILURE)
        failures = list(fields["failures"].items())[:most_failures]
        payload["failures"] = {
            step[:_CHARACTERS_PER_FAILURE]: _truncate(error, characters // len(failures))
            for step, error in failures
        }
    short_text = _truncate(text, characters)
    payload["text"] = _SLACK_MARKUP.sub("&lt;", short_text)
    payload["type"] = "message"
    payload["attachments"] = [_build_teams_card(short_text, fallback=fields["event"])]
    return payload


def _build_teams_card(text: str, fallback: str) -> dict[str, Any]:
    """Return the text as an Adaptive Card of TextRuns, which Teams never reads as Markdown."""
    lines = [
        {"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": line}]}
        for line in text.splitlines()
    ]
    return {
        "contentType": "application/vnd.microsoft.card.adaptive",
        "content": {"type": "AdaptiveCard", "version": "1.2", "body": lines},
        "fallback": fallback,
    }


def _truncate(text: str, characters: int) -> str:
    if len(text) <= characters:
        return text
    return f"{text[:characters]}... (cut: the rest is in Dagster)"
