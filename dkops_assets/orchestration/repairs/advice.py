"""Restates the commands that a message suggests as what an operator does in Dagster's UI.

The code below this package writes each message once, with commands from `graph/commands.py`,
because a message may be stored and later be shown in a terminal or in the UI. Whatever hands a
message to Dagster calls this module first. A command that the UI cannot do stays as it is.
"""

import re
import shlex
import sys
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

import yaml

from dkops_assets.graph.model import Consumer, Entity, Key
from dkops_assets.orchestration.names import RUN_RESOURCE
from dkops_assets.orchestration.scope import Scope
from dkops_assets.validation.outcome import CheckResult, Outcome

# The options of `dkops run` that a message may mention outside any command.
_OPTIONS = {
    "with --reload": "with the job `reload`",
    "out with --select": "out of the selection",
    "--reload": "`reload`",
    "--full-refresh": "`full_refresh: true` in the launchpad",
    "--date": "`date`",
}
# A command stands in backticks. Inside the shell's quotes, a file's name may have a backtick too.
_COMMAND = r"""`dkops (?P<words>(?:'[^']*'|"'"|[^`'"\n])+)`"""
_OPTION = rf"(?<!\S)(?P<option>{'|'.join(_OPTIONS)})(?=[.,]?(?:\s|$))"
_ADVICE = re.compile(f"{_COMMAND}|{_OPTION}")
_SENTENCE_END = re.compile(r"(^|[.\n])\s*$")
_OPTIONS_WITH_VALUES = ("--select", "--reload", "--delivery", "--env")


@dataclass(frozen=True)
class _Command:
    """A parsed command, such as `dkops retract bronze_orders --delivery 3 --undo`.

    Attributes:
        name: "retract".
        arguments: ["bronze_orders"].
        options: {"--delivery": ["3"], "--undo": [""]}.
    """

    name: str
    arguments: list[str]
    options: dict[str, list[str]]


def restate_outcome(scope: Scope, outcome: Outcome) -> Outcome:
    """Return a copy of an outcome whose error, warnings and checks name jobs, not commands."""
    return replace(
        outcome,
        error=outcome.error and restate_commands(scope, outcome.error),
        warnings=[restate_commands(scope, warning) for warning in outcome.warnings],
        checks=[restate_check(scope, check) for check in outcome.checks],
    )


def restate_check(scope: Scope, check: CheckResult) -> CheckResult:
    """Return a copy of a check's result whose message names jobs, not commands."""
    return replace(check, message=restate_commands(scope, check.message))


def word_for_ui(scope: Scope, message: str) -> str:
    """Return a message without secrets, and with jobs in place of commands."""
    return restate_commands(scope, scope.project.settings.redact(message))


def restate_commands(scope: Scope, message: str) -> str:
    """Return a message that names jobs and the launchpad's keys in place of commands and flags.

    "Run `dkops accept bronze_orders --delivery 3`." becomes "Run the job `accept` with
    `{ops: {accept: {config: {entity: bronze_orders, deliveries: [3]}}}}`." That YAML can be pasted
    into the launchpad.
    """

    def restate(match: re.Match[str]) -> str:
        if match["option"]:
            phrase: str | None = _OPTIONS[match["option"]]
        else:
            phrase = _describe_command(scope, _parse_command(match["words"]))
        if phrase is None:
            return match[0]
        if _SENTENCE_END.search(match.string[: match.start()]):
            return phrase[0].upper() + phrase[1:]
        return phrase

    return _ADVICE.sub(restate, message.replace("the next `dkops run`", "the next run"))


def _parse_command(text: str) -> _Command | None:
    """Return the parts of what follows "dkops ", or None if a shell could not read that."""
    try:
        name, *rest = shlex.split(text)
    except ValueError:
        return None
    arguments = []
    options = defaultdict(list)
    words = iter(rest)
    for word in words:
        if word in _OPTIONS_WITH_VALUES:
            options[word].append(next(words, ""))
        elif word.startswith("--"):
            options[word].append("")
        else:
            arguments.append(word)
    return _Command(name, arguments, dict(options))


def _describe_command(scope: Scope, command: _Command | None) -> str | None:
    """Return a noun phrase for what does a command's work in the UI, or None if nothing does."""
    env = scope.project.settings.env
    if not command or command.options.get("--env", [env]) != [env]:
        return None
    if command.name == "run":
        return _describe_run(scope, command.options)
    if command.name == "ls":
        return "Dagster's catalog"
    if command.name == "check":
        return "the `governance` check"
    key = _find_key(scope, command.arguments[0]) if command.arguments else None
    if not key:
        return None
    if command.name == "files":
        return f"the page of the asset {scope.asset_key(key).to_user_string()}"

    numbers = command.options.get("--delivery", [])
    has_numbers = bool(numbers) and all(number.isdecimal() for number in numbers)
    if command.name not in ("retract", "accept") or not has_numbers:
        return None
    config = {"entity": command.arguments[0], "deliveries": [int(number) for number in numbers]}
    if "--undo" in command.options:
        return _describe_job(scope, command.name, key, config | {"undo": True})
    return _describe_job(scope, command.name, key, config)


def _describe_run(scope: Scope, options: dict[str, list[str]]) -> str | None:
    """Return a noun phrase for what stands for `dkops run` with these options."""
    config: dict[str, Any] = {}
    if "--reload" in options:
        config["reload"] = options["--reload"][0]
    if "--full-refresh" in options:
        config["full_refresh"] = True

    if "--select" in options:
        selection = options["--select"][0]
        key = _find_key(scope, selection.removeprefix("+"))
        if not key:
            return None
        assets = scope.asset_key(key).to_user_string()
        if selection.startswith("+"):
            assets += " and all its upstream assets"
        elif list(config) == ["reload"]:
            return _describe_job(
                scope, "reload", key, {"entity": selection, "files": config["reload"]}
            )
    elif config:
        assets = "all assets"
    else:
        return "the next run"

    if not config:
        return f"a materialization of {assets}"
    run_config = _format_yaml({"resources": {RUN_RESOURCE: {"config": config}}})
    return f"a materialization of {assets} with `{run_config}` in the launchpad"


def _describe_job(scope: Scope, op: str, key: Key, config: dict[str, Any]) -> str:
    """Return a repair job's name and its config. The job is that of the table's own location."""
    job = f"{scope.names.group_name(key.domain)}_{op}" if scope.domain else op
    return f"the job `{job}` with `{_format_yaml({'ops': {op: {'config': config}}})}`"


def _find_key(scope: Scope, name: str) -> Key | None:
    """Return the key of the table or consumer that a command names, if this project writes it."""
    graph = scope.project.graph
    candidates: list[Entity | Consumer] = [
        entity for entity in graph.entities.values() if entity.paused or not entity.external
    ]
    candidates += graph.consumers
    keys = [found.node for found in candidates if name in (found.name, str(found.node))]
    return keys[0] if len(keys) == 1 else None  # A name that two domains have says too little.


def _format_yaml(run_config: dict[str, Any]) -> str:
    """Return a run's config as YAML on one line."""
    text = yaml.safe_dump(
        run_config, default_flow_style=True, sort_keys=False, allow_unicode=True, width=sys.maxsize
    )
    return text.strip()
