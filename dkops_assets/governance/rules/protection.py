"""Rules that keep restricted data restricted."""

from collections.abc import Iterator

from dkops_assets.contracts.names import underscored
from dkops_assets.governance.review import Breach, Review, key_of, table_breach


def classification(review: Review) -> Iterator[Breach]:
    policy = review.policy
    for entity in review.entities:
        if not entity.inputs or not (declared := policy.known(entity.table.classification)):
            continue
        classes = {i.key: review.classification.get(i.key, policy.default_classification) for i in entity.inputs}
        source, inherited = max(classes.items(), key=lambda item: policy.rank(item[1]))
        if policy.rank(declared) < policy.rank(inherited):
            message = (
                f"{entity.name} is declared {declared}, but it derives from {source}, which is {inherited}. "
                f'Declare "{inherited}", remove the key to inherit it, or add a waiver to the policy.'
            )
            yield table_breach(entity, message, "classification")


def access(review: Review) -> Iterator[Breach]:
    def limit(level: str | None, allowed: tuple[str, ...]) -> str:
        return f'which is {level}: the policy\'s "access" allows {", ".join(allowed) or "nobody"}.'

    for entity in review.entities:
        if (allowed := review.policy.allowed(level := review.classification[entity.key])) is None:
            continue
        for index, grant in enumerate(entity.table.permissions):
            if grant.operation == "GRANT" and grant.principal.lower() not in map(str.lower, allowed):
                message = f"{grant.principal} is granted {grant.action} on {entity.name}, {limit(level, allowed)}"
                yield table_breach(entity, f"{message} Remove the grant, or add the principal.", "permissions", index)
        for reading in review.readings_of.get(entity.key, ()):
            reader = key_of(reading.reader)
            if reading.crosses_domains and underscored(reader.domain) not in map(underscored, allowed):
                message = f"{reader.entity} reads {entity.key}, {limit(level, allowed)}"
                yield reading.breach(f"{message} Read a less restricted table, or add {reader.domain}.")


def mask_inherited(review: Review) -> Iterator[Breach]:
    masks = {(e.key, c.name): c.mask for e in review.entities for c in e.table.columns if c.mask}
    masked_entities = {key for key, _ in masks}
    for entity in review.entities:
        if not (inputs := masked_entities.intersection(source.key for source in entity.inputs)):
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
