"""The governance rules that keep sensitive data restricted: classes, access and masks.

The rules `access` and `mask_inherited` also look at the unused tables of disabled flows, as
`TableWriter` can write those.
"""

from collections.abc import Iterator

from dkops_assets.contracts.models.policy import Policy
from dkops_assets.contracts.models.table import Permission
from dkops_assets.contracts.names import replace_hyphens
from dkops_assets.governance.masks import MaskFlow, list_raw_columns
from dkops_assets.governance.review import Breach, Review, get_subject_key, make_table_breach
from dkops_assets.graph.exports import list_exported_columns
from dkops_assets.graph.model import Consumer, Entity


def check_classification(review: Review) -> Iterator[Breach]:
    """Yield a breach for each table that declares a lower class than a table that it reads."""
    policy = review.policy
    for entity in review.entities:
        declared = policy.find_classification(entity.table.classification)
        if not entity.upstream or not declared:
            continue
        class_by_source = {
            key: review.classification.get(key, policy.default_classification)
            for key in entity.upstream
        }
        strictest_source = max(class_by_source, key=lambda key: policy.rank(class_by_source[key]))
        inherited = class_by_source[strictest_source]
        if policy.rank(declared) < policy.rank(inherited):
            message = (
                f"{entity.name} is declared {declared}, but it derives from {strictest_source}, "
                f'which is {inherited}. Declare "{inherited}", remove the key to inherit it, '
                "or add a waiver to the policy."
            )
            yield make_table_breach(entity, message, "classification")


def check_access(review: Review) -> Iterator[Breach]:
    """Yield a breach for each grant, and each read from another domain, that `access` forbids."""
    yield from _find_forbidden_grants(review)
    yield from _find_forbidden_reads(review)


def is_forbidden(policy: Policy, permission: Permission, classification: str | None) -> bool:
    """Tell whether a permission is a grant to a principal who may not read a table's class."""
    allowed = policy.find_allowed_readers(classification)
    if allowed is None or permission.operation != "GRANT":
        return False
    return permission.principal.lower() not in map(str.lower, allowed)


def _find_forbidden_grants(review: Review) -> Iterator[Breach]:
    """Yield a breach for each grant to a principal who may not read the table's class."""
    for entity in review.graph.known.values():
        classification = review.classification[entity.key]
        for index, grant in enumerate(entity.table.permissions):
            if is_forbidden(review.policy, grant, classification):
                message = (
                    f"{grant.principal} is granted {grant.action} on {entity.name}, "
                    f"{_describe_access(review.policy, classification)} "
                    "Remove the grant, or add the principal."
                )
                yield make_table_breach(entity, message, "permissions", index)


def _find_forbidden_reads(review: Review) -> Iterator[Breach]:
    """Yield a breach where a domain reads another's table, and may not read that table's class."""
    for reading in (*review.readings, *review.path_readings):
        if not reading.source or not reading.crosses_domains:
            continue
        reader = get_subject_key(reading.reader)
        classification = review.classification[reading.source.key]
        allowed = review.policy.find_allowed_readers(classification)
        if allowed is not None and replace_hyphens(reader.domain) not in map(
            replace_hyphens, allowed
        ):
            yield reading.make_breach(
                f"{reader.entity} reads {reading.source.key}, "
                f"{_describe_access(review.policy, classification)} "
                f"Read a less restricted table, or add {reader.domain}."
            )


def _describe_access(policy: Policy, classification: str | None) -> str:
    """Return the part of a message that names a table's class, and who may read that class."""
    readers = ", ".join(policy.find_allowed_readers(classification) or ()) or "nobody"
    return f'which is {classification}: the policy\'s "access" allows {readers}.'


def check_mask_inherited(review: Review) -> Iterator[Breach]:
    """Yield a breach for each column or export that would show masked values without a mask."""
    if not any(entity.table.masked for entity in review.graph.known.values()):
        return
    masks = MaskFlow(review)
    for entity in review.graph.known.values():
        yield from _find_unmasked_copies(masks, entity)
        if review.project.settings.platform.enforces_access:
            yield from _find_unmasked_raw_columns(entity)
    for consumer in review.graph.consumers:
        yield from _find_exported_copies(review, masks, consumer)


def _find_unmasked_copies(masks: MaskFlow, entity: Entity) -> Iterator[Breach]:
    """Yield a breach for each column of a table that copies a masked one, and has no mask."""
    for name, values in masks.find_unmasked_copies(entity).items():
        if values.is_presumed:  # the column may not exist at all
            continue
        remedy = "Declare it with"
        column = entity.table.column(name)
        if column:
            name = column.name
            remedy = "Give it"
        message = (
            f"{entity.name}.{name} is copied from {values.origin}, which is masked. "
            f'{remedy} "mask": "{values.mask}", leave it out, or add a waiver to the policy.'
        )
        yield make_table_breach(entity, message, "columns", name)


def _find_unmasked_raw_columns(entity: Entity) -> Iterator[Breach]:
    """Yield a breach if a masked Bronze table also keeps delivered records without a mask.

    Those records lie in its raw columns, such as `_rescued_data`, and hold the masked values too.
    """
    unmasked = [name for name in list_raw_columns(entity) if name not in entity.table.masked]
    if entity.table.masked and unmasked:
        message = (
            f"{entity.name} can hold its masked values in {', '.join(unmasked)} too. "
            'Declare each as a STRING column with a "mask", or add a waiver to the policy.'
        )
        yield make_table_breach(entity, message, "columns")


def _find_exported_copies(review: Review, masks: MaskFlow, consumer: Consumer) -> Iterator[Breach]:
    """Yield a breach for each unmasked copy of a masked column that a consumer would export.

    An export of a column that is itself masked is already reported as a mistake in the contract.
    """
    for index, export in enumerate(consumer.exports):
        source = consumer.find_exported_input(export)
        if not source or source.origin not in review.graph.entities:
            continue
        entity = review.graph.entities[source.origin]
        masked_values = masks.find_masked_values(entity.key)
        exported = list_exported_columns(source, entity, masked_values)
        used_columns = (*exported, *export.path_columns, *export.order_by)
        for name in dict.fromkeys(map(str.lower, used_columns)):
            if name in masked_values and name not in entity.table.masked:
                message = (
                    f"{consumer.name} would export {entity.name}.{name}, which can hold the masked "
                    f"values of {masked_values[name].origin}, and a file has no masks. "
                    'List the others in the input\'s "columns".'
                )
                field = ("data_contract", "exports", index)
                yield Breach(consumer, message, field, always_error=True)
