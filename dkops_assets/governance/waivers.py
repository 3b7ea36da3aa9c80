"""Which breaches the policy accepts, and until when."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import date

from dkops_assets.contracts.models.policy import Waiver
from dkops_assets.contracts.names import underscored
from dkops_assets.errors import did_you_mean
from dkops_assets.graph.model import Key
from dkops_assets.graph.project import Project

WARNING_DAYS = 14


class Waivers:
    def __init__(self, project: Project, today: date) -> None:
        self._project, self._today = project, today
        self._named: dict[str, set[Key]] = defaultdict(set)
        self._latest: dict[tuple[str, Key], Waiver] = {}
        graph = project.graph
        if not project.policy.waivers:
            return
        flows = [Key(flow.domain, flow.name) for flow in graph.flows]
        for key in (*graph.entities, *(consumer.key for consumer in graph.consumers), *flows):
            for name in (key.entity, f"{underscored(key.domain)}.{key.entity}"):
                self._named[name].add(key)
        for key in graph.dormant:  # it never makes a name ambiguous
            for name in (key.entity, f"{underscored(key.domain)}.{key.entity}"):
                self._named.setdefault(name, {key})
        for waiver in sorted(project.policy.waivers, key=lambda waiver: waiver.until):
            if len(keys := self._keys(waiver)) == 1:
                self._latest[waiver.rule, min(keys)] = waiver

    def latest(self, rule: str, key: Key) -> Waiver | None:
        return self._latest.get((rule, key))

    def active(self, rule: str, key: Key) -> bool:
        return (waiver := self.latest(rule, key)) is not None and self._today <= waiver.until

    def ends_soon(self, waiver: Waiver) -> bool:
        return (waiver.until - self._today).days < WARNING_DAYS

    def unmatched(self) -> Iterator[tuple[int, Key, str]]:
        """Each waiver that names no single entity: its position, what it names, and why it does not count."""
        project = self._project
        listed = {underscored(name): name for name in project.graph.domains}
        is_shared = not (
            project.policy_file and project.policy_file.is_relative_to(project.settings.root)
        )
        for index, waiver in enumerate(project.policy.waivers):
            domain, _, entity = waiver.entity.rpartition(".")
            named = Key(listed.get(underscored(domain), domain), entity)
            if len(keys := self._keys(waiver)) > 1:
                yield (
                    index,
                    named,
                    f'"{entity}" is ambiguous. Write {" or ".join(sorted(map(str, keys)))}.',
                )
            elif not keys and not (
                is_shared and domain and named.domain not in project.graph.domains
            ):
                known = sorted({str(key) for keys in self._named.values() for key in keys})
                yield (
                    index,
                    named,
                    f'there is no entity "{waiver.entity}".{did_you_mean(waiver.entity, known)}',
                )

    def _keys(self, waiver: Waiver) -> set[Key]:
        domain, dot, entity = waiver.entity.rpartition(".")
        return self._named.get(f"{underscored(domain)}{dot}{entity}", set())
