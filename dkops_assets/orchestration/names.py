"""Turns the names in contracts into names that Dagster accepts, for the rest of this package.

A contract may name things in any script, while Dagster takes little more than ASCII letters, digits
and underscores. Dagster's history is stored under these names, so they must never change.
"""

import keyword
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from hashlib import sha256

from dagster import AssetKey

from dkops_assets.contracts.names import remove_accents
from dkops_assets.graph.model import CONSUMERS, Entity, Graph, Key
from dkops_assets.runner.checks import check_names

RUN_RESOURCE = "dkops_run"  # The key under which users write a run's options in its config.
LONGEST_TAG = 63  # Dagster's limit for a tag's key, a tag's value and a kind.

_EMAIL = re.compile(r"[A-Za-z0-9][A-Za-z0-9._%+-]*@[A-Za-z0-9.-]+\.[A-Za-z]{2,7}")
_RESERVED_BY_DAGSTER = (
    "context", "conf", "config", "meta", "arg_dict", "input_arg_dict", "output_arg_dict",
    "dict", "int", "str", "float", "bool", "input", "output", "type", *keyword.kwlist,
)  # fmt: skip


def short_hash(text: str) -> str:
    """Return eight hexadecimal digits that stand for a text, the same in every process."""
    return sha256(text.encode(errors="replace")).hexdigest()[:8]


def simplify_name(name: str, also_allowed: str = "") -> str:
    """Return a name in ASCII letters, digits and underscores: "año 2" becomes "ano_2".

    Args:
        name: Any text. If it has letters of another script, a hash of it is added, so that two
            such names do not both become a row of underscores.
        also_allowed: Further characters to keep.
    """
    without_accents = remove_accents(name)
    simplified = re.sub(rf"[^A-Za-z0-9_{also_allowed}]", "_", without_accents)
    if without_accents.isascii():
        return simplified
    return f"{simplified.rstrip('_')}_{short_hash(name)}"


def simplify_distinctly(names: Iterable[str], also_allowed: str = "") -> dict[str, str]:
    """Return a simplified name for each name, such that no two are the same.

    Args:
        names: Where several would become the same, each that had to be changed gets a hash.
        also_allowed: Characters to keep besides ASCII letters, digits and underscores.
    """
    simplified = {name: simplify_name(name, also_allowed) for name in names}
    uses = Counter(simplified.values())
    distinct = {}
    for name, simple_name in simplified.items():
        if uses[simple_name] == 1 or simple_name == name:
            distinct[name] = simple_name
        else:
            distinct[name] = f"{simple_name}_{short_hash(name)}"
    return distinct


class DagsterNames:
    """The asset keys, op names and group names of a project.

    They depend on the whole graph, and not on the domain being loaded, so that all code locations
    agree on them.
    """

    def __init__(self, graph: Graph, new_keys: Mapping[AssetKey, AssetKey] | None = None) -> None:
        """Work out the names. `new_keys` has the keys that a user's `map_spec` gives the assets."""
        self._new_keys = new_keys or {}
        self._tables = list(graph.entities)
        keys = {*graph.entities, *graph.readers}
        domains = {key.domain for key in keys} | set(graph.domains)
        consumer_names = [consumer.name for consumer in graph.consumers]
        nodes = [*keys, *(consumer.node for consumer in graph.consumers)]
        # The parts of an asset key may have hyphens. The names of groups and ops may not.
        self._domain_parts = simplify_distinctly(domains, "-")
        self._entity_parts = simplify_distinctly([key.entity for key in keys], "-")
        self._consumer_parts = simplify_distinctly(consumer_names, "-")
        self._groups = simplify_distinctly(domains)
        self._ops = simplify_distinctly(f"{key.domain}__{key.entity}" for key in nodes)

    def asset_key(self, key: Key) -> AssetKey:
        """Return the key of a table's or a consumer's asset."""
        return self.follow_new_key(self._default_key(key))

    def follow_new_key(self, asset: AssetKey) -> AssetKey:
        """Return the key that `map_spec` gives one of our assets. Any other key stays as it is."""
        return self._new_keys.get(asset, asset)

    def find_table(self, asset: AssetKey) -> Key | None:
        """Return the table that has this asset key, if one has."""
        return next((key for key in self._tables if self.asset_key(key) == asset), None)

    def _default_key(self, key: Key) -> AssetKey:
        """Return `domain/entity` for a table, and `domain/consumers/name` for a consumer.

        A consumer is a reader outside the lake, such as a website. Its `key.entity` starts with
        the prefix CONSUMERS, as in "consumers/website".
        """
        domain = self._domain_parts[key.domain]
        if key.entity.startswith(CONSUMERS):
            name = self._consumer_parts[key.entity.removeprefix(CONSUMERS)]
            return AssetKey([domain, CONSUMERS.rstrip("/"), name])
        return AssetKey([domain, self._entity_parts[key.entity]])

    def find_domain(self, asset: AssetKey) -> str | None:
        """Return the domain that the last but one part of an asset key names, if it names one."""
        if len(asset.path) < 2:
            return None
        for domain, part in self._domain_parts.items():
            if part == asset.path[-2]:
                return domain
        return None

    def landing_key(self, entity: Entity) -> AssetKey:
        """Return the key of the external asset that stands for what a Bronze flow reads."""
        assert entity.kind.ingest
        domain, name = self._default_key(entity.key).path
        default_key = AssetKey([domain, "landing", f"landing_{name.removeprefix('bronze_')}"])
        return self.follow_new_key(default_key)

    def op_name(self, key: Key) -> str:
        """Return the name of an entity's op, which is also that of its step and of its pool."""
        return self._ops[f"{key.domain}__{key.entity}"]

    def group_name(self, domain: str) -> str:
        """Return the name of a domain's asset group, which its jobs and sensors use too."""
        return self._groups[domain]


def dagster_check_names(entity: Entity) -> dict[str, str]:
    """Return Dagster's name for each of an entity's checks, by the name that its contract uses."""
    names = simplify_distinctly(check_names(entity))
    for written_name, dagster_name in names.items():
        if dagster_name in _RESERVED_BY_DAGSTER:
            names[written_name] = f"{dagster_name}_"
    return names


def dagster_owners(owner: str) -> list[str]:
    """Return a contract's owner as Dagster wants it: an email address, "team:name", or no one."""
    owner = owner.strip()
    if _EMAIL.fullmatch(owner):
        return [owner]
    team = owner.removeprefix("team:").strip()
    if not team:
        return []
    return [f"team:{simplify_name(team, '-')}"]


def dagster_tags(tags: dict[str, str]) -> dict[str, str]:
    """Return a contract's tags with only the characters, and the length, that Dagster allows."""
    return {
        simplify_name(key, ".-")[:LONGEST_TAG]: simplify_name(value, ".-")[:LONGEST_TAG]
        for key, value in tags.items()
        if key
    }
