"""Rules that keep restricted data restricted."""

from collections.abc import Iterator

from dkops_assets.contracts.models.policy import Policy
from dkops_assets.contracts.models.table import Permission
from dkops_assets.contracts.names import underscored
from dkops_assets.governance.masks import MaskFlow, raw_columns
from dkops_assets.governance.review import Review, Violation, key_of, table_breach
from dkops_assets.graph.exports import exported_columns
from dkops_assets.graph.model import Consumer, Entity


def classification(review: Review) -> Iterator[Violation]:
    policy = review.policy
    for entity in review.entities:
        if not entity.upstream or not (declared := policy.known(entity.table.classification)):
            continue
        classes = {
            key: review.classification.get(key, policy.default_classification)
            for key in entity.upstream
        }
        source, inherited = max(classes.items(), key=lambda item: policy.rank(item[1]))
        if policy.rank(declared) < policy.rank(inherited):
            message = (
                f"{entity.name} is declared {declared}, but it derives from {source}, which is {inherited}. "
                f'Declare "{inherited}", remove the key to inherit it, or add a waiver to the policy.'
            )
            yield table_breach(entity, message, "classification")


def is_forbidden(policy: Policy, permission: Permission, level: str | None) -> bool:
    """Whether it grants something on a table of this class to a principal outside `access`."""
    allowed = policy.allowed(level)
    if allowed is None or permission.operation != "GRANT":
        return False
    return permission.principal.lower() not in map(str.lower, allowed)


def access(review: Review) -> Iterator[Violation]:
    policy = review.policy

    def limit(level: str | None) -> str:
        return f'which is {level}: the policy\'s "access" allows {", ".join(policy.allowed(level) or ()) or "nobody"}.'

    for entity in review.graph.known.values():  # TableWriter can write a dormant table
        level = review.classification[entity.key]
        for index, grant in enumerate(entity.table.permissions):
            if is_forbidden(policy, grant, level):
                message = (
                    f"{grant.principal} is granted {grant.action} on {entity.name}, {limit(level)}"
                )
                yield table_breach(
                    entity,
                    f"{message} Remove the grant, or add the principal.",
                    "permissions",
                    index,
                )
    for reading in (*review.readings, *review.path_readings):
        if not (reading.source and reading.crosses_domains):
            continue
        reader, level = key_of(reading.reader), review.classification[reading.source.key]
        allowed = policy.allowed(level)
        if allowed is not None and underscored(reader.domain) not in map(underscored, allowed):
            message = f"{reader.entity} reads {reading.source.key}, {limit(level)}"
            yield reading.breach(f"{message} Read a less restricted table, or add {reader.domain}.")


def mask_inherited(review: Review) -> Iterator[Violation]:
    if not any(entity.table.masked for entity in review.graph.known.values()):
        return
    masks = MaskFlow(review)
    for entity in review.graph.known.values():  # TableWriter can write a dormant table
        yield from _unmasked_copies(masks, entity)
        if review.project.settings.platform.enforces_access:
            yield from _unmasked_records(entity)
    for consumer in review.graph.consumers:
        yield from _exported_copies(review, masks, consumer)


def _unmasked_copies(masks: MaskFlow, entity: Entity) -> Iterator[Violation]:
    for name, values in masks.unmasked_copies(entity).items():
        if values.is_presumed:
            continue
        column = entity.table.column(name)
        name = column.name if column else name
        mend = "Give it" if column else "Declare it with"
        message = (
            f"{entity.name}.{name} is copied from {values.origin}, which is masked. "
            f'{mend} "mask": "{values.mask}", leave it out, or add a waiver to the policy.'
        )
        yield table_breach(entity, message, "columns", name)


def _unmasked_records(entity: Entity) -> Iterator[Violation]:
    """Where masks are enforced, Bronze's raw columns would show what they hide."""
    unmasked = [name for name in raw_columns(entity) if name not in entity.table.masked]
    if entity.table.masked and unmasked:
        message = (
            f"{entity.name} can hold its masked values in {', '.join(unmasked)} too. "
            'Declare each as a STRING column with a "mask", or add a waiver to the policy.'
        )
        yield table_breach(entity, message, "columns")


def _exported_copies(review: Review, masks: MaskFlow, consumer: Consumer) -> Iterator[Violation]:
    """An export of a column that is itself masked is a mistake of the contract, and is reported as one."""
    for index, export in enumerate(consumer.exports):
        source = consumer.input_of(export)
        entity = review.graph.entities.get(source.origin) if source else None
        if not source or not entity:
            continue
        held = masks.held_by(entity.key)
        used = (*exported_columns(source, entity, held), *export.path_columns, *export.order_by)
        for name in dict.fromkeys(map(str.lower, used)):
            if name in held and name not in entity.table.masked:
                message = (
                    f"{consumer.name} would export {entity.name}.{name}, which can hold the masked values of "
                    f'{held[name].origin}, and a file has no masks. List the others in the input\'s "columns".'
                )
                yield Violation(consumer, message, ("data_contract", "exports", index), grave=True)
