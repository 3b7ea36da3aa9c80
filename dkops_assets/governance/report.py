"""The result of evaluating a project: its findings, and which writes they stop.

`evaluation.py` makes the report. `dkops check` prints its findings, and every write of a table or
an export first asks it for the errors that apply. That test is called the gate.
"""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property

from dkops_assets.contracts.finding import Finding
from dkops_assets.governance.review import Review
from dkops_assets.governance.rules.protection import is_forbidden
from dkops_assets.graph.model import Consumer, Entity, Key
from dkops_assets.graph.places import resolve_lake_path

# The rules that a run does not warn of. An unread column says nothing about the rows, and a write
# warns by itself of each column that it leaves out.
_CHECK_ONLY_RULES = ("gold_columns_read", "columns_declared")


@dataclass(frozen=True)
class Report:
    """All findings about a project on one day.

    Attributes:
        findings: What `dkops check` lists.
        classification: Each table's class, declared or inherited. None if it has none.
    """

    findings: tuple[Finding, ...]
    classification: dict[Key, str | None]
    _by_entity: dict[Key, list[Finding]] = field(repr=False)
    _review: Review = field(repr=False, compare=False)

    def get_own_findings(self, key: Key) -> list[Finding]:
        """Return an entity's own findings, but none of a consumer or flow with the same name."""
        return list(self._by_entity.get(key, ()))

    def list_run_findings(self, key: Key) -> list[Finding]:
        """Return an entity's own findings, without the warnings that only `dkops check` gives."""
        levels = self._review.policy.rules.items()
        enforced = {rule for rule, level in levels if level == "error"}
        return [
            finding
            for finding in self.get_own_findings(key)
            if finding.rule not in _CHECK_ONLY_RULES or finding.rule in enforced
        ]

    def gate(self, key: Key) -> list[Finding]:
        """Return the errors that stop an entity from being written.

        First come its own, then those of all tables upstream, then those of files that cannot be
        loaded. An upstream error keeps the `domain` and `entity` of the table that has it.
        """
        errors = self._list_errors(key)
        for source in self._failing_upstream.get(key, ()):
            for error in self._list_errors(source):
                message = f"{source}, upstream of {key.entity}, has an error: {error.message}"
                errors.append(replace(error, message=message))
        return errors + self.unloadable(key)

    def unloadable(self, key: Key) -> list[Finding]:
        """Return the errors of the files that cannot be loaded, and so stop this entity.

        Such a file may hold any table, mask or class. So it stops its whole domain, and all that
        reads from that domain.
        """
        errors = []
        for domain, stopped_keys in self._stopped_by_domain.items():
            if key in stopped_keys:
                errors += self._review.project.unloadable[domain]
        return errors

    def list_write_findings(self, key: Key) -> list[Finding]:
        """Return what a write's `governance` check reports: all that stops it, and its warnings."""
        return self.gate(key) + [
            finding for finding in self.list_run_findings(key) if finding.severity != "error"
        ]

    def list_export_findings(self, consumer: Consumer) -> list[Finding]:
        """Return the findings that decide whether a consumer's exports may be written.

        They are the consumer's own findings, the errors of files in its domain that cannot be
        loaded, and the errors that stop any table which it reads.
        """
        project = self._review.project
        file = project.label(consumer.file)
        findings = [
            finding
            for finding in self.findings
            if finding.entity == consumer.name and finding.file == file
        ]
        findings += project.unloadable.get(consumer.key.domain, ())
        for key in consumer.upstream:
            findings += self.gate(key)
        return list(dict.fromkeys(findings))

    def remove_forbidden_grants(self, entity: Entity) -> Entity:
        """Return the entity without the grants that are errors under the rule `access`.

        A grant that the policy waives, or only warns of, stays, as it does in a run. While the
        policy cannot be loaded, any grant may be forbidden, so none stays.
        """
        permissions = entity.table.permissions
        if self._review.unreadable.is_policy_broken:
            allowed = [permission for permission in permissions if permission.operation != "GRANT"]
        elif self._review.is_enforced("access", entity.key):
            policy = self._review.policy
            possible_classes = self._list_possible_classes(entity)
            allowed = []
            for permission in permissions:
                if not any(is_forbidden(policy, permission, name) for name in possible_classes):
                    allowed.append(permission)
        else:
            return entity
        if len(allowed) == len(permissions):
            return entity
        table = entity.table.model_copy(update={"permissions": tuple(allowed)})
        return replace(entity, table=table)

    def _list_errors(self, key: Key) -> list[Finding]:
        """Return an entity's own findings that are errors."""
        return [finding for finding in self.get_own_findings(key) if finding.severity == "error"]

    def _list_possible_classes(self, entity: Entity) -> list[str | None]:
        """Return the classifications against which a table's grants must be checked.

        That is usually the table's one class. If the class that it declares or inherits is
        misspelt, any may be meant, so all are returned. A table outside the graph has its declared
        class, or else the policy's default.
        """
        policy = self._review.policy
        if entity.key in self._with_unknown_class:
            return list(policy.classifications)
        if entity.key in self.classification:
            return [self.classification[entity.key]]
        return [
            policy.find_classification(entity.table.classification) or policy.default_classification
        ]

    @cached_property
    def _with_unknown_class(self) -> set[Key]:
        """The entities whose class, declared or inherited, is not one of the policy's."""
        misspelt = []
        for key, entity in self._review.graph.known.items():
            declared = entity.table.classification
            if declared and not self._review.policy.find_classification(declared):
                misspelt.append(key)
        return self._review.find_reached_from(misspelt)

    @cached_property
    def _failing_upstream(self) -> dict[Key, list[Key]]:
        """For each entity, the entities upstream of it, at any distance, that have an error."""
        failing = defaultdict(list)
        for source in self._by_entity:
            if self._list_errors(source):
                for key in self._review.find_reached_from([source]) - {source}:
                    failing[key].append(source)
        return failing

    @cached_property
    def _stopped_by_domain(self) -> dict[str, set[Key]]:
        """For each domain with a file that cannot be loaded, the entities that must not run."""
        review = self._review
        stopped = {}
        for domain in review.project.unloadable:
            if not domain:
                continue
            # `readers` also has the keys that are read and undefined, as the file may define them.
            all_keys = {*review.graph.known, *review.graph.readers}
            keys = [key for key in all_keys if key.domain == domain or self._reads_in(key, domain)]
            stopped[domain] = review.find_reached_from(keys)
        return stopped

    def _reads_in(self, key: Key, domain: str) -> bool:
        """Tell whether an entity reads a path under a domain's folder in the lake.

        If one of that domain's contracts cannot be loaded, the path may lie in the table of that
        contract. The graph then has no edge for the read, and only the path reveals it.
        """
        entity = self._review.graph.known.get(key)
        if not entity:
            return False
        paths = [source.place.location for source in entity.inputs if source.place]
        if entity.kind.ingest:
            paths.append(entity.kind.ingest.path)
        domain_folder = resolve_lake_path(self._review.project.settings, domain)
        return any(f"{path}/".startswith(f"{domain_folder}/") for path in paths)
