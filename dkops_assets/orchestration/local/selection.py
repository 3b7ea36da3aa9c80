"""What `--select` names."""

import re
import warnings

import dagster as dg

from dkops_assets.errors import ContractError, DkopsError, did_you_mean
from dkops_assets.graph.model import Key
from dkops_assets.orchestration.scope import Scope

# A filter such as tag:tier=gold, a quoted text, or a bare word.
_TERM = re.compile(
    r'(?P<filter>\w+):(?P<value>"[^"]*"|[^\s()+,=]+)(?:=(?:"[^"]*"|[^\s()+,]+))?|"[^"]*"|[^\s()+*,]+'
)
_WORDS = ("and", "or", "not", "sinks", "roots")


class BadSelection(DkopsError):
    """Wrong usage, as opposed to a failure."""


def select(scope: Scope, definitions: dg.Definitions, texts: tuple[str, ...]) -> list[Key]:
    """The flows that any of the texts selects, inputs first. No text selects all."""
    if not texts:
        return list(scope.runnable)
    graph = _cut_at_paused(scope, definitions).resolve_asset_graph()
    assets: set[dg.AssetKey] = set()
    for text in texts:
        try:
            with warnings.catch_warnings(
                action="ignore", category=dg.BetaWarning
            ):  # of include_sources
                found = dg.AssetSelection.from_string(
                    _with_keys(scope, text), include_sources=True
                ).resolve(graph)
        except ContractError as error:
            raise BadSelection(str(error)) from None
        except (dg.DagsterError, NotImplementedError):
            example = '"silver_orders+" or "group:sales and tag:tier=gold"'
            raise BadSelection(
                f'"{text}" is not a selection. Write an entity, or something like {example}.'
            ) from None
        if not any(scope.asset(key) in found for key in scope.runnable):
            advice = "Add + for what is downstream." if found else "`dkops ls` lists the entities."
            raise BadSelection(f'"{text}" selects nothing that this project runs. {advice}')
        assets |= found
    return [key for key in scope.runnable if scope.asset(key) in assets]


def _cut_at_paused(scope: Scope, definitions: dg.Definitions) -> dg.Definitions:
    """No new data passes a disabled flow, so `+` does not either."""
    if not (
        paused := {scope.asset(key) for key, entity in scope.entities.items() if entity.paused}
    ):
        return definitions
    assets = [
        asset.replace_attributes(deps=[])
        if isinstance(asset, dg.AssetSpec) and asset.key in paused
        else asset
        for asset in definitions.assets or ()
    ]
    return dg.Definitions(assets=assets, resources=definitions.resources)


def _with_keys(scope: Scope, text: str) -> str:
    """Spells entities and domains as Dagster's syntax needs them."""
    graph = scope.project.graph
    assets = {scope.asset(key).to_user_string() for key in (*scope.entities, *scope.consumers)}
    assets |= {source.asset.to_user_string() for source in scope.sources}
    groups = {scope.names.domain(name) for name in graph.domains}

    def key(name: str) -> str:
        if (
            name not in assets
            and name in graph.domains
            and all(name != known.entity for known in graph.entities)
        ):
            return f'group:"{scope.names.domain(name)}"'
        if name in assets:
            return f'key:"{name}"'
        if consumer := scope.project.consumer(name):
            return f'key:"{scope.asset(consumer.node).to_user_string()}"'
        if (entity := scope.project.entity(name)).key not in graph.listed:
            raise ContractError(
                f'{entity.name} is not run: {scope.project.label(entity.file)} has "enabled": false.'
            )
        return f'key:"{scope.asset(entity.key).to_user_string()}"'

    def spelled(term: re.Match[str]) -> str:
        value = (term["value"] or term[0]).strip('"')
        if term["filter"] == "group" and "*" not in value:
            if value not in groups and value not in graph.domains:
                raise ContractError(f'There is no group "{value}".{did_you_mean(value, groups)}')
            return f'group:"{value if value in groups else scope.names.domain(value)}"'
        if term["filter"]:
            return key(value) if term["filter"] == "key" and "*" not in value else term[0]
        return term[0] if term[0].isdigit() or term[0].lower() in _WORDS else key(value)

    if any(
        text in (known.entity, str(known))
        for known in (*graph.entities, *(c.key for c in graph.consumers))
    ):
        return key(text)  # it may hold spaces
    # Dagster's older syntax has * for all that is upstream or downstream, and commas between its clauses.
    clauses = [
        re.sub(r"^\*(?=\w)|(?<=\w)\*$", "+", c) if ":" not in c else c
        for c in map(str.strip, text.split(","))
    ]
    spelled_out = _TERM.sub(spelled, " or ".join(clauses))
    return re.sub(
        r'("\+?\d*)\s+(?=\d*\+?(key|group):)', r"\1 or ", spelled_out
    )  # a space alone also means "or"
