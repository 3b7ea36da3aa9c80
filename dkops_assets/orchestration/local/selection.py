"""Works out which flows and exports `dkops run --select` means.

Dagster's selection syntax does the work. This module first translates what users also may write
into it: `silver_orders+` becomes `key:"sales/silver_orders"+`, and a domain becomes its group.
"""

import re
import warnings

import dagster as dg

from dkops_assets.errors import ContractError, DkopsError, did_you_mean
from dkops_assets.graph.model import Key
from dkops_assets.orchestration.scope import Scope

_TERM = re.compile(
    r'(?P<filter>\w+):(?P<value>"[^"]*"|[^\s()+,=]+)(?:=(?:"[^"]*"|[^\s()+,]+))?'  # tag:tier=gold
    r'|"[^"]*"'  # a quoted name
    r"|[^\s()+*,]+"  # a bare word
)
_KEYWORDS = ("and", "or", "not", "sinks", "roots")
# The star in `*orders` or `orders*`, which is Dagster's older spelling of `+`.
_STAR_BESIDE_NAME = re.compile(r"^\*(?=\w)|(?<=\w)\*$")
# The space in `key:"a"+ key:"b"`. Group 1 is the first term's end: its quote and any `+2`.
_SPACE_BETWEEN_TERMS = re.compile(r'("\+?\d*)\s+(?=\d*\+?(key|group):)')


class BadSelection(DkopsError):
    """A value of --select is wrong. The command treats that as wrong usage, not as a failure."""


def resolve_selection(
    scope: Scope, definitions: dg.Definitions, texts: tuple[str, ...]
) -> list[Key]:
    """Return the flows and exports that any of the texts selects, inputs first.

    Args:
        scope: The project.
        definitions: The project's Dagster definitions.
        texts: The values of --select. With none, everything is selected.

    Raises:
        BadSelection: A text is not valid, or selects nothing that can run.
    """
    if not texts:
        return list(scope.runnable)
    asset_graph = _detach_paused_flows(scope, definitions).resolve_asset_graph()
    selected: set[dg.AssetKey] = set()
    for text in texts:
        try:
            assets = _parse_selection(scope, text).resolve(asset_graph)
        except ContractError as error:
            raise BadSelection(str(error)) from None
        except (dg.DagsterError, NotImplementedError):
            example = '"silver_orders+" or "group:sales and tag:tier=gold"'
            raise BadSelection(
                f'"{text}" is not a selection. Write an entity, or something like {example}.'
            ) from None
        if not any(scope.asset_key(key) in assets for key in scope.runnable):
            advice = "Add + for what is downstream." if assets else "`dkops ls` lists the entities."
            raise BadSelection(f'"{text}" selects nothing that this project runs. {advice}')
        selected |= assets
    return [key for key in scope.runnable if scope.asset_key(key) in selected]


def _detach_paused_flows(scope: Scope, definitions: dg.Definitions) -> dg.Definitions:
    """Return the definitions with no edges into the tables of disabled flows.

    No new data passes a disabled flow, so a `+` in a selection should not pass it either.
    """
    paused = {scope.asset_key(key) for key, entity in scope.entities.items() if entity.paused}
    if not paused:
        return definitions
    assets = []
    for asset in definitions.assets or ():
        if isinstance(asset, dg.AssetSpec) and asset.key in paused:
            asset = asset.replace_attributes(deps=[])
        assets.append(asset)
    return dg.Definitions(assets=assets, resources=definitions.resources)


def _parse_selection(scope: Scope, text: str) -> dg.AssetSelection:
    """Return Dagster's selection for one value of --select. It may include external assets."""
    translated = _translate_selection(scope, text)
    # Dagster has `include_sources` in beta.
    with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):
        return dg.AssetSelection.from_string(translated, include_sources=True)


def _translate_selection(scope: Scope, text: str) -> str:
    """Return a selection in Dagster's current syntax, with asset keys and groups for our names."""
    graph = scope.project.graph
    keys = [*graph.entities, *(consumer.key for consumer in graph.consumers)]
    if any(text in (key.entity, str(key)) for key in keys):
        return _translate_name(scope, text)  # A name may hold spaces, so it must not be split.

    # Dagster's older syntax has commas between clauses, and * for all upstream or downstream.
    clauses = []
    for clause in text.split(","):
        clause = clause.strip()
        if ":" not in clause:
            clause = _STAR_BESIDE_NAME.sub("+", clause)
        clauses.append(clause)
    translated = _TERM.sub(lambda term: _translate_term(scope, term), " or ".join(clauses))
    return _SPACE_BETWEEN_TERMS.sub(r"\1 or ", translated)  # A space alone also means "or".


def _translate_term(scope: Scope, term: re.Match[str]) -> str:
    """Return one word or filter of a selection as Dagster needs it.

    Keywords, depths, wildcards and filters other than `key:` and `group:` stay as they are.
    """
    whole_term = term[0]
    value = (term["value"] or whole_term).strip('"')
    if not term["filter"]:
        if whole_term.isdigit() or whole_term.lower() in _KEYWORDS:
            return whole_term
        return _translate_name(scope, value)
    if term["filter"] == "group" and "*" not in value:
        return _translate_group(scope, value)
    if term["filter"] == "key" and "*" not in value:
        return _translate_name(scope, value)
    return whole_term


def _translate_group(scope: Scope, name: str) -> str:
    """Return the `group:` filter for a Dagster group's name, or for a domain's."""
    domains = scope.project.graph.domains
    groups = {scope.names.group_name(domain) for domain in domains}
    if name in groups:
        return f'group:"{name}"'
    if name in domains:
        return f'group:"{scope.names.group_name(name)}"'
    raise ContractError(f'There is no group "{name}".{did_you_mean(name, groups)}')


def _translate_name(scope: Scope, name: str) -> str:
    """Return the filter that selects an asset key, a domain, a consumer or an entity by its name.

    Raises:
        ContractError: Nothing has this name, or its flow is disabled.
    """
    project = scope.project
    graph = project.graph
    assets = [scope.asset_key(key) for key in (*scope.entities, *scope.consumers)]
    assets += [source.asset for source in scope.sources]
    if any(name == asset.to_user_string() for asset in assets):
        return f'key:"{name}"'
    is_entity_name = any(name == key.entity for key in graph.entities)
    if name in graph.domains and not is_entity_name:
        return f'group:"{scope.names.group_name(name)}"'
    consumer = project.consumer(name)
    if consumer:
        return f'key:"{scope.asset_key(consumer.node).to_user_string()}"'
    entity = project.entity(name)
    if entity.key not in graph.listed:
        raise ContractError(
            f'{entity.name} is not run: {project.label(entity.file)} has "enabled": false.'
        )
    return f'key:"{scope.asset_key(entity.key).to_user_string()}"'
