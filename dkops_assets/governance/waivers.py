"""Matches the policy's waivers with the entities that they excuse from a rule until a date."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date

from dkops_assets.contracts.models.policy import Waiver
from dkops_assets.contracts.names import replace_hyphens
from dkops_assets.errors import did_you_mean
from dkops_assets.graph.model import Graph, Key
from dkops_assets.graph.project import Project

# For this many days before a waiver ends, its breach is shown as a warning.
WARNING_DAYS = 14


@dataclass(frozen=True)
class UnmatchedWaiver:
    """A waiver that does not count, because it names no entity or more than one.

    Attributes:
        position: Its index in the policy's `waivers`.
        key: What it names. The domain is empty if it gives none.
        problem: The message for the user.
    """

    position: int
    key: Key
    problem: str


class Waivers:
    """The waivers of one project, as they stand on one day."""

    def __init__(self, project: Project, today: date) -> None:
        self._project = project
        self._today = today
        self._keys_by_name = _index_by_name(project.graph)
        self._latest: dict[tuple[str, Key], Waiver] = {}
        for waiver in sorted(project.policy.waivers, key=lambda waiver: waiver.until):
            keys = self._find_keys(waiver)
            if len(keys) == 1:
                (key,) = keys
                self._latest[waiver.rule, key] = waiver

    def get_latest(self, rule: str, key: Key) -> Waiver | None:
        """Return the waiver of a rule for an entity that ends last, even if it has ended."""
        return self._latest.get((rule, key))

    def is_active(self, rule: str, key: Key) -> bool:
        """Tell whether an entity is excused from a rule today."""
        waiver = self.get_latest(rule, key)
        return waiver is not None and self._today <= waiver.until

    def ends_soon(self, waiver: Waiver) -> bool:
        """Tell whether a waiver is so near its end that its breach is to be shown again."""
        return (waiver.until - self._today).days < WARNING_DAYS

    def find_unmatched(self) -> Iterator[UnmatchedWaiver]:
        """Yield each waiver that names no entity, or more than one."""
        project = self._project
        domains = project.graph.domains
        listed_names = {replace_hyphens(name): name for name in domains}
        # A policy outside the project also serves other projects, with domains of their own.
        is_shared_policy = not (
            project.policy_file and project.policy_file.is_relative_to(project.settings.root)
        )
        for position, waiver in enumerate(project.policy.waivers):
            domain, _, entity = waiver.entity.rpartition(".")
            key = Key(listed_names.get(replace_hyphens(domain), domain), entity)
            matches = self._find_keys(waiver)
            is_for_other_project = is_shared_policy and domain and key.domain not in domains
            if len(matches) > 1:
                choices = " or ".join(sorted(map(str, matches)))
                yield UnmatchedWaiver(position, key, f'"{entity}" is ambiguous. Write {choices}.')
            elif not matches and not is_for_other_project:
                all_keys = set().union(*self._keys_by_name.values())
                hint = did_you_mean(waiver.entity, sorted(map(str, all_keys)))
                yield UnmatchedWaiver(position, key, f'there is no entity "{waiver.entity}".{hint}')

    def _find_keys(self, waiver: Waiver) -> set[Key]:
        """Return the entities, consumers and flows that a waiver's `entity` may mean."""
        domain, dot, entity = waiver.entity.rpartition(".")
        return self._keys_by_name.get(f"{replace_hyphens(domain)}{dot}{entity}", set())


def _index_by_name(graph: Graph) -> dict[str, set[Key]]:
    """Return the keys of all that a waiver can name, under both `name` and `domain.name`."""
    keys = list(graph.entities)
    keys += [consumer.key for consumer in graph.consumers]
    keys += [Key(flow.domain, flow.name) for flow in graph.flows]
    keys_by_name = defaultdict(set)
    for key in keys:
        for name in _list_names(key):
            keys_by_name[name].add(key)
    # A disabled flow's unused table gets a name only if it is free, and so makes none ambiguous.
    for key in graph.dormant:
        for name in _list_names(key):
            keys_by_name.setdefault(name, {key})
    return dict(keys_by_name)


def _list_names(key: Key) -> tuple[str, str]:
    """Return the two names by which a waiver can refer to a key: without and with its domain."""
    return key.entity, f"{replace_hyphens(key.domain)}.{key.entity}"
