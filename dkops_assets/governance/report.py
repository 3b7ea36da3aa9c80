"""The result of a review: the findings, and what they mean for a write."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property

from dkops_assets.contracts.finding import Finding
from dkops_assets.governance.review import Review
from dkops_assets.governance.rules.protection import is_forbidden
from dkops_assets.graph.model import Consumer, Entity, Key
from dkops_assets.graph.places import in_lake


@dataclass(frozen=True)
class Report:
    findings: tuple[Finding, ...]
    classification: dict[Key, str | None]
    _by_entity: dict[Key, list[Finding]] = field(repr=False)
    _review: Review = field(repr=False, compare=False)

    def of(self, key: Key) -> list[Finding]:
        """An entity's findings. Those of a consumer or a flow folder with the same name are not among them."""
        return list(self._by_entity.get(key, ()))

    def gate(self, key: Key) -> list[Finding]:
        """The errors that stop an entity: its own, then those of all that is upstream of it.

        An upstream error keeps the `domain` and `entity` of the table that has it.
        """
        inherited = [
            replace(
                error, message=f"{source}, upstream of {key.entity}, has an error: {error.message}"
            )
            for source in self._failing_upstream.get(key, ())
            for error in self._by_entity[source]
            if error.severity == "error"
        ]
        return (
            [finding for finding in self.of(key) if finding.severity == "error"]
            + inherited
            + self.unloadable(key)
        )

    def unloadable(self, key: Key) -> list[Finding]:
        """A file that cannot be loaded may hold any table, mask or class, so it stops its domain and all readers."""
        errors = self._review.project.unloadable
        return [
            error
            for domain, stopped in self._stopped.items()
            if key in stopped
            for error in errors[domain]
        ]

    @cached_property
    def _stopped(self) -> dict[str, set[Key]]:
        review = self._review
        keys = {*review.graph.known, *review.graph.readers} if review.project.unloadable else set()
        domains = filter(None, review.project.unloadable)
        return {
            domain: review.reached_from(
                key for key in keys if key.domain == domain or self._reads_from(key, domain)
            )
            for domain in domains
        }

    def _reads_from(self, key: Key, domain: str) -> bool:
        """By a path in that domain's part of the lake, which may be a table whose contract cannot be loaded."""
        if not (entity := self._review.graph.known.get(key)):
            return False
        paths = [source.place.location for source in entity.inputs if source.place]
        paths += [entity.kind.ingest.path] if entity.kind.ingest else []
        return any(
            f"{path}/".startswith(f"{in_lake(self._review.project.settings, domain)}/")
            for path in paths
        )

    def for_write(self, key: Key) -> list[Finding]:
        """What the `governance` check of a write reports: the errors that stop it, and the entity's warnings."""
        return self.gate(key) + [finding for finding in self.of(key) if finding.severity != "error"]

    def for_export(self, consumer: Consumer) -> list[Finding]:
        """The consumer's own findings, and the errors that stop its inputs."""
        file = self._review.project.label(consumer.file)
        own = [
            finding
            for finding in self.findings
            if (finding.entity, finding.file) == (consumer.name, file)
        ]
        own += self._review.project.unloadable.get(consumer.key.domain, ())
        return list(
            dict.fromkeys([*own, *(error for key in consumer.upstream for error in self.gate(key))])
        )

    def without_forbidden_grants(self, entity: Entity) -> Entity:
        """The entity without the grants that are errors under `access`. A waived grant stays, as in a run."""
        review, policy = self._review, self._review.policy
        if policy.rules.get("access", "error") != "error" or review.waivers.active(
            "access", entity.key
        ):
            return entity
        declared = policy.known(entity.table.classification) or policy.default_classification
        # A misspelt class may stand for any class.
        levels = (
            policy.classifications
            if entity.key in self._misspelt
            else [self.classification.get(entity.key, declared)]
        )
        permissions = entity.table.permissions
        kept = tuple(
            entry
            for entry in permissions
            if not any(is_forbidden(policy, entry, level) for level in levels)
        )
        if kept == permissions:
            return entity
        return replace(entity, table=entity.table.model_copy(update={"permissions": kept}))

    @cached_property
    def _failing_upstream(self) -> dict[Key, list[Key]]:
        """Walks down from each error, so that a project without errors costs nothing."""
        failing = defaultdict(list)
        for source, findings in self._by_entity.items():
            if any(finding.severity == "error" for finding in findings):
                for key in self._review.reached_from([source]) - {source}:
                    failing[key].append(source)
        return failing

    @cached_property
    def _misspelt(self) -> set[Key]:
        """The entities whose class, declared or inherited, is not one of the policy's."""
        review = self._review
        declared = {key: entity.table.classification for key, entity in review.graph.known.items()}
        return review.reached_from(
            key for key, name in declared.items() if name and not review.policy.known(name)
        )
