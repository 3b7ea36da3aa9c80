"""Rules on who reads what. A breach belongs to the reader."""

from collections.abc import Iterator

from dkops_assets.contracts.models.flow import FlowInput
from dkops_assets.contracts.names import TIERS
from dkops_assets.contracts.types.spark_types import is_as_needed, parse_type
from dkops_assets.errors import did_you_mean
from dkops_assets.governance.review import Reading, Review, Violation, key_of
from dkops_assets.graph.model import Consumer, Entity, Flow, input_named
from dkops_assets.graph.technical_columns import column_names, technical_columns


def input_resolves(review: Review) -> Iterator[Violation]:
    for reading in review.readings:
        if reading.input.lies_in:
            yield _misnamed(review, reading)
        elif reading.source and reading.input.declared:
            yield from _mismatches(reading, reading.input.declared, reading.source)
        elif not reading.source and not review.unloaded.may_define(reading.input.key):
            yield _unresolved(review, reading)


def inputs_declared(review: Review) -> Iterator[Violation]:
    for entity in review.entities:
        query, file = entity.kind.parsed_query, entity.kind.code_file
        if not (query and file):
            continue
        named = [
            (read, input_named(entity.inputs, entity.key.domain, read.parts))
            for read in query.reads
        ]
        undeclared = {str(read): read.line for read, source in reversed(named) if not source}
        for name, line in undeclared.items():
            message = (
                f"{entity.name} reads {name}, which is not a declared input. SQL names an input as entity or "
                f'domain.entity: add it to "inputs" in {entity.file.name}, or correct the name.'
            )
            yield Violation(entity, message, file=file, line=line)
        used = {source.key for _, source in named if source}
        for source in entity.inputs:
            if source.key not in used and not undeclared:
                message = (
                    f"{entity.name} declares the input {source.key}, which {file.name} never reads."
                )
                yield Reading(entity, source, None).breach(f"{message} Remove it.", mild=True)


def layer_order(review: Review) -> Iterator[Violation]:
    for reading in review.readings:
        reader, read = reading.reader, review.tier_read(reading)
        own = (
            reader.tier
            if isinstance(reader, Entity)
            else isinstance(reader, Flow) and reader.file.parts[-3]
        )
        if not read or own not in TIERS:
            continue
        said = f"{key_of(reader).entity} is {str(own).title()} and reads {reading.input.origin}, which is {read.title()}."
        if (own, read) == ("gold", "bronze"):
            yield reading.breach(f"{said} Promote it to Silver, and read that.")
        elif TIERS.index(read) > TIERS.index(str(own)):
            yield reading.breach(
                f"{said} Data only moves up: read an earlier table, or move this flow up."
            )


def domain_boundary(review: Review) -> Iterator[Violation]:
    for reading in (*review.readings, *review.path_readings):
        leaves = reading.crosses_domains or isinstance(reading.reader, Consumer)
        if leaves and (tier := review.tier_read(reading)) and tier != "gold":
            key = reading.input.origin
            yield reading.breach(
                f"{key_of(reading.reader).entity} reads {key}, which is {tier.title()}. Only Gold crosses a domain "
                f"or reaches a consumer: publish a Gold table in {key.domain}, and read that."
            )


def _misnamed(review: Review, reading: Reading) -> Violation:
    """As severe as if the path led to no table."""
    key, origin = reading.input.key, reading.input.origin
    message = (
        f"{key_of(reading.reader).entity} reads {key} at a path that lies in {origin}, so it is governed as that "
        f'table. Write "entity: {origin.entity}" and "domain: {origin.domain}".'
    )
    return reading.breach(message, "path", mild=key.domain not in review.graph.domains)


def _unresolved(review: Review, reading: Reading) -> Violation:
    key, graph = reading.input.key, review.graph
    said = f"{key_of(reading.reader).entity} reads {key}"
    if key.domain not in graph.domains:
        message = f'{said}, which cannot be checked: the domain "{key.domain}" is not listed. Add it to "domains".'
        return reading.breach(message + did_you_mean(key.domain, graph.domains), mild=True)
    if elsewhere := next((other for other in graph.entities if other.entity == key.entity), None):
        hint = f' Add "domain: {elsewhere.domain}" to read {elsewhere}.'
        hint = f' Start the reference with "{elsewhere.domain}.".' if reading.input.check else hint
    else:
        hint = did_you_mean(
            key.entity, [other.entity for other in graph.entities if other.domain == key.domain]
        )
    return reading.breach(
        f"{said}, which no flow writes.{hint or ' `dkops ls` lists the entities.'}"
    )


def _mismatches(reading: Reading, declared: FlowInput, source: Entity) -> Iterator[Violation]:
    at_its_place = reading.input.place and reading.input.place.location == source.place.location
    if declared.path and declared.path.rstrip("/") != source.path and not at_its_place:
        yield reading.breach(
            f'{source.key} is at "{source.path}", not "{declared.path}". Correct the path.', "path"
        )
    if declared.format and declared.format != source.format:
        yield reading.breach(
            f"{source.key} is {source.format}, not {declared.format}. Correct the format.", "format"
        )
    if declared.columns and source.table.columns:
        offered = column_names(source)
        for wanted in declared.columns:
            name, column = wanted.name, source.table.column(wanted.name)
            kind = (
                column.data_type
                if column
                else technical_columns(source.table, source.ingestion).get(name.lower())
            )
            if name.lower() not in map(str.lower, offered):
                yield reading.breach(
                    f'{source.key} has no column "{name}".{did_you_mean(name, offered)}', "columns"
                )
            elif wanted.type and kind and not is_as_needed(kind, needed := parse_type(wanted.type)):
                message = f'"{name}" is {kind} in {source.key}, and {key_of(reading.reader).entity} needs {needed}.'
                yield reading.breach(
                    f"{message} Agree the type with that table's owner.", "columns"
                )
