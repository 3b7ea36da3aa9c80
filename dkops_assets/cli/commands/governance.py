"""The commands that read only contracts, and so need no Spark: `check`, `map` and `ls`.

A finding is an error or a warning about the contracts.
"""

import json
import os
import sys
from collections import Counter
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from dkops_assets.cli.formatting import format_count, format_finding
from dkops_assets.cli.invocation import Invocation, command
from dkops_assets.cli.output_file import write_output_file
from dkops_assets.contracts.finding import Finding
from dkops_assets.governance.evaluation import evaluate, resolve_domain_name, select_domain_findings
from dkops_assets.graph.project import Project

_MAP_STYLE_OF_SUFFIX = {".json": "json", ".mmd": "mermaid", ".mermaid": "mermaid"}

against_option = click.option(
    "--against",
    metavar="GIT_REF",
    help="Also report breaking changes since this commit, branch or tag.",
)


@command("check", on_error={"findings": []})
@click.option("--domain", metavar="NAME", help="Report on this domain only.")
@against_option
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
    project = invocation.load_with_mistakes()
    if domain is not None:
        domain = resolve_domain_name(project, domain)
    all_findings = list(evaluate(project).findings)
    if against is not None:
        breaking_changes, gaps = compare_with_ref(invocation, project, against, domain)
        all_findings += breaking_changes
        for gap in gaps:
            invocation.print_note(gap)
    findings = sorted(
        select_domain_findings(project, all_findings, domain),
        key=lambda finding: (finding.severity, finding.file, finding.line or 0),
    )

    if style is None and os.environ.get("GITHUB_ACTIONS") == "true":
        style = "github"
    if not invocation.as_json:
        for finding in findings:
            if style == "github":
                invocation.print_text(_format_github_annotation(project, finding))
            else:
                invocation.print_text(format_finding(finding))
        invocation.print_text(_summarize_findings(project, findings, domain))
    invocation.print_json({"findings": [asdict(finding) for finding in findings]})
    has_errors = any(finding.severity == "error" for finding in findings)
    return 1 if has_errors else 0


def compare_with_ref(
    invocation: Invocation, project: Project, ref: str, domain_name: str | None
) -> tuple[list[Finding], list[str]]:
    """Return the breaking changes since a git ref, and a sentence for each part not compared.

    The ref is looked up in the repository of the named domain, or else in that of the project.
    """
    from dkops_assets.governance.breaking_changes import find_breaking_changes
    from dkops_assets.governance.git_history import load_project_at

    domain = project.graph.domains.get(domain_name or "")
    folder = domain.folder if domain else project.settings.root
    with load_project_at(project, ref, folder) as past:
        if not past.project:
            invocation.print_note(
                f"The project did not exist at {ref}, so there is nothing to compare."
            )
            return [], []
        gaps = []
        if not domain:
            for name in past.elsewhere:
                gaps.append(
                    f"{name} is in another repository and is not compared. "
                    f"To compare it, add --domain {name}."
                )
        broken_files = {error.file for error in past.project.loading_errors if error.domain}
        for file in sorted(broken_files):
            gaps.append(f"{file} cannot be loaded as it was at {ref}, so it is not compared.")
        return list(find_breaking_changes(past.project, project)), gaps


def _format_github_annotation(project: Project, finding: Finding) -> str:
    """Return the workflow command by which GitHub Actions shows a finding beside its line.

    For example: `::error file=tables/orders.yaml,line=3,title=contract::The message`.
    """
    repository = os.environ.get("GITHUB_WORKSPACE") or Path.cwd()
    file = os.path.relpath(project.settings.root / finding.file, repository)
    properties = {
        "file": Path(file).as_posix(),
        "line": str(finding.line or 1),
        "title": finding.rule,
    }
    pairs = [key + "=" + _percent_encode(value, "%\r\n:,") for key, value in properties.items()]
    message = _percent_encode(str(finding), "%\r\n")
    return f"::{finding.severity} {','.join(pairs)}::{message}"


def _percent_encode(text: str, special_characters: str) -> str:
    """Return the text with each of the special characters written as a code, such as %0A."""
    codes = {ord(character): f"%{ord(character):02X}" for character in special_characters}
    return text.translate(codes)


def _summarize_findings(project: Project, findings: list[Finding], domain: str | None) -> str:
    """Return the last line of `check`, such as "Checked 9 entities: 1 error, 2 warnings."."""
    checked = [key for key in project.graph.listed if domain in (None, key.domain)]
    counts = Counter(finding.severity for finding in findings)
    totals = ", ".join(format_count(count, severity) for severity, count in counts.items())
    return f"Checked {format_count(len(checked), 'entity', 'entities')}: {totals or 'no findings'}."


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
    from dkops_assets.governance.map.description import describe_map

    if invocation.as_json and not output and style not in (None, "json"):
        raise click.UsageError(
            f"--json prints JSON. Add --output FILE to also write the map as {style}."
        )
    project = invocation.load_with_mistakes()
    data_map = describe_map(project)
    text = _render_map(data_map, style or _default_map_style(output))
    if output:
        write_output_file(output, text)
        invocation.print_note(f"Wrote {output}.")
    elif not invocation.as_json:
        click.echo(text.encode(errors="replace"))
    invocation.print_json(data_map)
    if project.loading_errors:
        lines = ["The map is incomplete:", *map(str, project.loading_errors)]
        invocation.print_note("\n".join(lines))
        return 1
    return 0


def _default_map_style(output: Path | None) -> str:
    """Return the map's format when --format is not given: by the output file's suffix.

    Without a file, a terminal gets Mermaid, which can be read there, and a pipe gets HTML.
    """
    if output:
        return _MAP_STYLE_OF_SUFFIX.get(output.suffix, "html")
    if sys.stdout.isatty():
        return "mermaid"
    return "html"


def _render_map(data_map: dict[str, Any], style: str) -> str:
    from dkops_assets.governance.map.mermaid import render_mermaid
    from dkops_assets.governance.map.page import render_page

    if style == "json":
        return json.dumps(data_map, indent=2)
    if style == "mermaid":
        return render_mermaid(data_map)
    return render_page(data_map)


@command("ls")
@click.option(
    "--format",
    "style",
    type=click.Choice(["table", "duckdb"]),
    help="duckdb prints SQL that creates a view of each Gold table, without masked columns.",
)
@click.option(
    "--include-sensitive",
    is_flag=True,
    help="With duckdb, also give views of confidential and restricted tables.",
)
def ls_command(invocation: Invocation, style: str | None, include_sensitive: bool) -> int:
    """List the entities, and where they are stored."""
    from dkops_assets.engine.session import Engine

    if invocation.as_json and style:
        raise click.UsageError(f"--json and --format {style} contradict each other.")
    if include_sensitive and style != "duckdb":
        raise click.UsageError("--include-sensitive needs --format duckdb.")
    project = Engine(invocation.load()).project  # Only an engine's knows what is deferred.
    if style == "duckdb":
        return _print_duckdb_views(invocation, project, include_sensitive)
    classifications = evaluate(project).classification
    entries = []
    rows = []
    for key, listed in project.graph.listed.items():
        entity = project.locate(listed)
        classification = classifications.get(key)
        location = quarantine_location = None
        short_location = "a view, not stored"
        if not entity.is_view:
            location = invocation.redact(str(entity.place))
            quarantine_location = invocation.redact(str(entity.quarantine))
            short_location = str(entity.place).removeprefix(f"{project.settings.root}/")
        entries.append(
            {
                "domain": key.domain,
                "entity": key.entity,
                "tier": entity.tier,
                "classification": classification,
                "location": location,
                "quarantine_location": quarantine_location,
            }
        )
        rows.append((key.domain, key.entity, entity.tier, classification, short_location))
    invocation.print_json(entries)
    invocation.print_table(("domain", "entity", "tier", "classification", "location"), rows)
    return 0


def _print_duckdb_views(invocation: Invocation, project: Project, include_sensitive: bool) -> int:
    """Print the script in UTF-8, and on standard error what it leaves out. Return the status."""
    from dkops_assets.engine.session import Engine
    from dkops_assets.operations.duckdb_views import write_view_script

    with closing(Engine(project, verbose=invocation.verbose)) as engine, engine.errors():
        script = write_view_script(engine, include_sensitive)
    click.echo(script.sql.encode(), nl=False)
    for note in script.notes:
        invocation.print_note(note)
    return 1 if script.has_errors else 0
