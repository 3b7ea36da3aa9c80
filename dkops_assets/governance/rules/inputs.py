"""The governance rules on who reads what. A breach belongs to the reader, not to the table read."""

from collections.abc import Iterator

from dkops_assets.contracts.models.flow import FlowInput
from dkops_assets.contracts.names import TIERS
from dkops_assets.contracts.types.spark_types import Type, matches_needed_type, parse_type
from dkops_assets.errors import did_you_mean
from dkops_assets.governance.review import Breach, Reading, Review, Subject
from dkops_assets.graph.model import Consumer, Entity, Flow, find_named_input
from dkops_assets.graph.technical_columns import column_names, technical_columns


def check_input_resolves(review: Review) -> Iterator[Breach]:
    """Yield a breach for each input that does not exist, or is not as its reader describes it."""
    for reading in review.readings:
        # `lies_in` is set if the input names no entity, but its path leads into one's table.
        if reading.input.lies_in:
            yield _make_misnamed_breach(review, reading)
        elif reading.source and reading.input.declared:
            yield from _compare_place(reading, reading.input.declared, reading.source)
            yield from _compare_columns(reading, reading.input.declared, reading.source)
        elif not reading.source and not review.unreadable.may_define(reading.input.key):
            yield _make_missing_input_breach(review, reading)


def check_inputs_declared(review: Review) -> Iterator[Breach]:
    """Yield a breach for each table that a query reads without declaring it as an input.

    If there is none, yield a warning for each declared input that the query does not read.
    """
    for entity in review.entities:
        query = entity.kind.parsed_query
        file = entity.kind.code_file
        if not query or not file:
            continue
        used_keys = set()
        line_by_undeclared_name = {}
        for table in reversed(query.reads):  # so that a name's first line is the one kept
            source = find_named_input(entity.inputs, entity.key.domain, table.parts)
            if source:
                used_keys.add(source.key)
            else:
                line_by_undeclared_name[str(table)] = table.line
        for name, line in line_by_undeclared_name.items():
            message = (
                f"{entity.name} reads {name}, which is not a declared input. SQL names an input as "
                f'entity or domain.entity: add it to "inputs" in {entity.file.name}, '
                "or correct the name."
            )
            yield Breach(entity, message, file=file, line=line)
        if line_by_undeclared_name:
            continue
        for source in entity.inputs:
            if source.key not in used_keys:
                message = (
                    f"{entity.name} declares the input {source.key}, "
                    f"which {file.name} never reads. Remove it."
                )
                yield Reading(entity, source, None).make_breach(message, warning_by_default=True)


def check_layer_order(review: Review) -> Iterator[Breach]:
    """Yield a breach where a table reads a later tier than its own, or Gold reads Bronze."""
    for reading in review.readings:
        reader_tier = _find_reader_tier(reading.reader)
        tier_read = review.find_tier_read(reading)
        if not tier_read or not reader_tier or reader_tier not in TIERS:
            continue
        facts = (
            f"{reading.reader_name} is {reader_tier.title()} and reads {reading.input.origin}, "
            f"which is {tier_read.title()}."
        )
        if reader_tier == "gold" and tier_read == "bronze":
            yield reading.make_breach(f"{facts} Promote it to Silver, and read that.")
        elif TIERS.index(tier_read) > TIERS.index(reader_tier):
            yield reading.make_breach(
                f"{facts} Data only moves up: read an earlier table, or move this flow up."
            )


def _find_reader_tier(reader: Subject) -> str | None:
    """Return an entity's tier, or the folder `<tier>` that a flow is in. A consumer has none."""
    if isinstance(reader, Entity):
        return reader.tier
    if isinstance(reader, Flow):
        return reader.file.parts[-3]  # of flows/<tier>/<flow>/settings.yaml
    return None


def check_domain_boundary(review: Review) -> Iterator[Breach]:
    """Yield a breach where a consumer or another domain reads a table that is not Gold."""
    for reading in (*review.readings, *review.path_readings):
        if not reading.crosses_domains and not isinstance(reading.reader, Consumer):
            continue
        tier = review.find_tier_read(reading)
        if tier and tier != "gold":
            key = reading.input.origin
            yield reading.make_breach(
                f"{reading.reader_name} reads {key}, which is {tier.title()}. Only Gold crosses a "
                f"domain or reaches a consumer: publish a Gold table in {key.domain}, "
                "and read that."
            )


def _make_misnamed_breach(review: Review, reading: Reading) -> Breach:
    """Return the breach of an input whose name is no entity's, but whose path leads into a table.

    Like a missing input, it is only a warning by default if the project does not list the domain
    that the input names.
    """
    key = reading.input.key
    origin = reading.input.origin
    message = (
        f"{reading.reader_name} reads {key} at a path that lies in {origin}, so it is governed as "
        f'that table. Write "entity: {origin.entity}" and "domain: {origin.domain}".'
    )
    is_domain_listed = key.domain in review.graph.domains
    return reading.make_breach(message, "path", warning_by_default=not is_domain_listed)


def _make_missing_input_breach(review: Review, reading: Reading) -> Breach:
    """Return the breach of an input that the project lacks, with the likeliest remedy."""
    key = reading.input.key
    graph = review.graph
    if key.domain not in graph.domains:
        message = (
            f"{reading.reader_name} reads {key}, which cannot be checked: the domain "
            f'"{key.domain}" is not listed. Add it to "domains".'
            f"{did_you_mean(key.domain, graph.domains)}"
        )
        return reading.make_breach(message, warning_by_default=True)
    namesake = next((other for other in graph.entities if other.entity == key.entity), None)
    if namesake and reading.input.check:
        hint = f' Start the reference with "{namesake.domain}.".'
    elif namesake:
        hint = f' Add "domain: {namesake.domain}" to read {namesake}.'
    else:
        names_in_domain = [other.entity for other in graph.entities if other.domain == key.domain]
        hint = did_you_mean(key.entity, names_in_domain) or " `dkops ls` lists the entities."
    return reading.make_breach(f"{reading.reader_name} reads {key}, which no flow writes.{hint}")


def _compare_place(reading: Reading, declared: FlowInput, source: Entity) -> Iterator[Breach]:
    """Yield a breach if an input declares another path or format than its table has."""
    place = reading.input.place
    leads_to_source = place and place.location == source.place.location
    if declared.path and declared.path.rstrip("/") != source.path and not leads_to_source:
        message = f'{source.key} is at "{source.path}", not "{declared.path}". Correct the path.'
        yield reading.make_breach(message, "path")
    if declared.format and declared.format != source.format:
        message = f"{source.key} is {source.format}, not {declared.format}. Correct the format."
        yield reading.make_breach(message, "format")


def _compare_columns(reading: Reading, declared: FlowInput, source: Entity) -> Iterator[Breach]:
    """Yield a breach for each column that an input lists, and that is missing or mistyped."""
    if not declared.columns or not source.table.columns:
        return
    source_names = column_names(source)
    for wanted in declared.columns:
        name = wanted.name
        if name.lower() not in map(str.lower, source_names):
            message = f'{source.key} has no column "{name}".{did_you_mean(name, source_names)}'
            yield reading.make_breach(message, "columns")
            continue
        if not wanted.type:
            continue
        actual_type = _find_column_type(source, name)
        needed_type = parse_type(wanted.type)
        if not matches_needed_type(actual_type, needed_type):
            message = (
                f'"{name}" is {actual_type} in {source.key}, and {reading.reader_name} needs '
                f"{needed_type}. Agree the type with that table's owner."
            )
            yield reading.make_breach(message, "columns")


def _find_column_type(entity: Entity, name: str) -> Type:
    """Return the type of a column that a table is known to have, declared or technical."""
    column = entity.table.column(name)
    if column:
        return column.data_type
    return technical_columns(entity.table, entity.ingestion)[name.lower()]
