"""Rules that keep restricted data restricted."""

from collections.abc import Iterator

from dkops_assets.contracts.names import underscored
from dkops_assets.contracts.policy import Policy
from dkops_assets.contracts.table import Permission
from dkops_assets.governance.review import Review, Violation, key_of, table_breach


def classification(review: Review) -> Iterator[Violation]:
    policy = review.policy
    for entity in review.entities:
        if not entity.upstream or not (declared := policy.known(entity.table.classification)):
            continue
        classes = {key: review.classification.get(key, policy.default_classification) for key in entity.upstream}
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
                message = f"{grant.principal} is granted {grant.action} on {entity.name}, {limit(level)}"
                yield table_breach(entity, f"{message} Remove the grant, or add the principal.", "permissions", index)
    for reading in (*review.readings, *review.path_readings):
        if not (reading.source and reading.crosses_domains):
            continue
        reader, level = key_of(reading.reader), review.classification[reading.source.key]
        allowed = policy.allowed(level)
        if allowed is not None and underscored(reader.domain) not in map(underscored, allowed):
            message = f"{reader.entity} reads {reading.source.key}, {limit(level)}"
            yield reading.breach(f"{message} Read a less restricted table, or add {reader.domain}.")


def mask_inherited(review: Review) -> Iterator[Violation]:
    masks = {(e.key, c.name): c.mask for e in review.entities for c in e.table.columns if c.mask}
    masked_entities = {key for key, _ in masks}
    for entity in review.entities:
        if not (inputs := masked_entities.intersection(source.origin for source in entity.inputs)):
            continue
        lineage = review.lineage(entity)
        for column in entity.table.columns:
            if lineage:
                shown = lineage.columns[column.name].shown if column.name in lineage.columns else frozenset()
            else:  # the code cannot be followed, so a shared name is taken for a copy
                shown = frozenset(ref for ref in masks if ref[0] in inputs and ref[1].lower() == column.name.lower())
            if not column.mask and (copied := min((ref for ref in shown if ref in masks), default=None)):
                message = (
                    f"{entity.name}.{column.name} is copied from {copied[0].entity}.{copied[1]}, which is masked. "
                    f'Give it "mask": "{masks[copied]}", or leave it out.'
                )
                yield table_breach(entity, message, "columns", column.name)
