"""The commands of check, map, ls."""

import json
import os
import sys
from collections import Counter
from dataclasses import asdict
from pathlib import Path

import click

from dkops_assets.cli.invocation import Invocation, command
from dkops_assets.contracts.finding import Finding
from dkops_assets.governance.evaluation import domain_named, evaluate, of_domain
from dkops_assets.governance.map.description import describe
from dkops_assets.governance.map.mermaid import as_mermaid
from dkops_assets.governance.map.page import as_page
from dkops_assets.graph.project import Project


@command("check", on_error={"findings": []})
@click.option("--domain", metavar="NAME", help="Report on this domain only.")
@click.option(
    "--against",
    metavar="GIT_REF",
    help="Also report breaking changes since this commit, branch or tag.",
)
@click.option(
    "--format",
    "style",
    type=click.Choice(["text", "github"]),
    help="github adds annotations, and is the default in GitHub Actions.",
)
def check_command(
    invocation: Invocation, domain: str | None, against: str | None, style: str | None
) -> int:
    """Report every mistake in the contracts and every breach of the policy."""
    project = invocation.load(tolerant=True)
    domain = None if domain is None else domain_named(project, domain)
    found = list(evaluate(project).findings)
    if against is not None:
        found += _changes(invocation, project, against, domain)
    findings = sorted(
        of_domain(project, found, domain), key=lambda f: (f.severity, f.file, f.line or 0)
    )
    annotate = style == "github" or (style is None and os.environ.get("GITHUB_ACTIONS") == "true")
    if not invocation.as_json:
        for finding in findings:
            invocation.say(_annotation(project, finding) if annotate else finding_line(finding))
        invocation.say(_summary(project, findings, domain))
    invocation.emit({"findings": [asdict(finding) for finding in findings]})
    return int(any(finding.severity == "error" for finding in findings))


def _changes(
    invocation: Invocation, project: Project, ref: str, domain: str | None
) -> list[Finding]:
    from dkops_assets.governance.breaking_changes import breaking_changes
    from dkops_assets.governance.git_history import project_at

    chosen = project.graph.domains.get(domain or "")
    with project_at(project, ref, chosen.folder if chosen else project.settings.root) as past:
        if not past.project:
            invocation.note(f"The project did not exist at {ref}, so there is nothing to compare.")
            return []
        for name in () if chosen else past.elsewhere:
            invocation.note(
                f"{name} is in another repository and is not compared. To compare it, add --domain {name}."
            )
        unloaded = {error.file for error in past.project.loading_errors if error.domain}
        for file in sorted(unloaded):
            invocation.note(f"{file} cannot be loaded as it was at {ref}, so it is not compared.")
        return list(breaking_changes(past.project, project))


def finding_line(finding: Finding) -> str:
    return f"{finding.severity}: {finding} [{finding.rule}]"


def _annotation(project: Project, finding: Finding) -> str:
    """A GitHub workflow command. Its file is relative to the repository."""

    def escaped(text: str, special: str) -> str:
        return "".join(f"%{ord(c):02X}" if c in special else c for c in text)

    file = os.path.relpath(
        project.settings.root / finding.file, os.environ.get("GITHUB_WORKSPACE") or Path.cwd()
    )
    properties = {
        "file": Path(file).as_posix(),
        "line": str(finding.line or 1),
        "title": finding.rule,
    }
    listed = ",".join(key + "=" + escaped(value, "%\r\n:,") for key, value in properties.items())
    return f"::{finding.severity} {listed}::" + escaped(str(finding), "%\r\n")


def _summary(project: Project, findings: list[Finding], domain: str | None) -> str:
    entities = sum(domain in (None, key.domain) for key in project.graph.listed)
    counts = Counter(finding.severity for finding in findings)
    tally = ", ".join(
        f"{count:,} {severity}{'s' * (count != 1)}" for severity, count in counts.items()
    )
    return f"Checked {entities:,} {'entity' if entities == 1 else 'entities'}: {tally or 'no findings'}."


_BY_SUFFIX = {".json": "json", ".mmd": "mermaid", ".mermaid": "mermaid"}


@command("map")
@click.option(
    "--format",
    "style",
    type=click.Choice(["html", "mermaid", "json"]),
    help="Default: by the output's suffix, else html; on a terminal, mermaid.",
)
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Default: standard output.",
)
def map_command(invocation: Invocation, style: str | None, output: Path | None) -> int:
    """Draw the domains, their entities, readers and findings."""
    if invocation.as_json and not output and style not in (None, "json"):
        raise click.UsageError(
            f"--json prints JSON. Add --output FILE to also write the map as {style}."
        )
    project = invocation.load(tolerant=True)
    data = describe(project)
    style = style or (
        _BY_SUFFIX.get(output.suffix) if output else "mermaid" if sys.stdout.isatty() else None
    )
    text = {"json": lambda d: json.dumps(d, indent=2), "mermaid": as_mermaid, "html": as_page}[
        style or "html"
    ](data)
    if output:
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_text(f"{text}\n", encoding="utf-8", errors="replace")
        invocation.note(f"Wrote {output}.")
    elif not invocation.as_json:
        click.echo(text.encode(errors="replace"))
    invocation.emit(data)
    if unloaded := project.loading_errors:
        invocation.note("\n".join(["The map is incomplete:", *map(str, unloaded)]))
    return int(bool(unloaded))


@command("ls")
def ls_command(call: Invocation) -> None:
    """List the entities, and where they are stored."""
    project = call.load()
    classes, entities = evaluate(project).classification, project.graph.listed
    call.emit(
        [
            {
                "domain": key.domain,
                "entity": key.entity,
                "tier": entity.tier,
                "classification": classes.get(key),
                "location": call.redact(str(entity.place)),
                "quarantine_location": call.redact(str(entity.quarantine)),
            }
            for key, entity in entities.items()
        ]
    )
    root = f"{project.settings.root}/"
    call.table(
        ("domain", "entity", "tier", "classification", "location"),
        (
            (*key, e.tier, classes.get(key), str(e.place).removeprefix(root))
            for key, e in entities.items()
        ),
    )
