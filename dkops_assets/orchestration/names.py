"""Contracts' names, made into names that Dagster accepts."""

import keyword
import re
from collections import Counter
from collections.abc import Iterable
from hashlib import sha256

from dagster import AssetKey

from dkops_assets.contracts.names import unaccented
from dkops_assets.graph.model import CONSUMERS, Entity, Graph, Key
from dkops_assets.runner.checks import check_names

_EMAIL = re.compile(r"[A-Za-z0-9][A-Za-z0-9._%+-]*@[A-Za-z0-9.-]+\.[A-Za-z]{2,7}")
_RESERVED = ("context", "conf", "config", "meta", "arg_dict", "dict", "input_arg_dict", "output_arg_dict", "int", "str",
             "float", "bool", "input", "output", "type", *keyword.kwlist)  # fmt: skip


def digest(text: str) -> str:
    return sha256(text.encode(errors="replace")).hexdigest()[:8]


def simple(name: str, also: str = "") -> str:
    """ASCII letters, digits, underscores and the characters in `also`. Letters of other scripts leave a digest."""
    plain = unaccented(name)
    kept = re.sub(rf"[^A-Za-z0-9_{also}]", "_", plain)
    return kept if plain.isascii() else f"{kept.rstrip('_')}_{digest(name)}"


def distinct(names: Iterable[str], also: str = "") -> dict[str, str]:
    """A simple name for each. Of those that would collide, all that had to be changed get a digest."""
    simpler = {name: simple(name, also) for name in names}
    uses = Counter(simpler.values())
    return {
        name: new if uses[new] == 1 or new == name else f"{new}_{digest(name)}"
        for name, new in simpler.items()
    }


class Names:
    """Depends on the whole graph and not on the domain being loaded, so that code locations agree."""

    def __init__(self, graph: Graph) -> None:
        keys = {*graph.entities, *graph.readers}
        self._domains = distinct({*graph.domains, *(key.domain for key in keys)}, "-")
        self._identifiers = distinct(self._domains)
        self._entities = distinct((key.entity for key in keys), "-")
        self._consumers = distinct((consumer.name for consumer in graph.consumers), "-")
        nodes = (*keys, *(consumer.node for consumer in graph.consumers))
        self._ops = distinct(f"{key.domain}__{key.entity}" for key in nodes)

    def asset(self, key: Key) -> AssetKey:
        if key.entity.startswith(CONSUMERS):
            name = self._consumers[key.entity.removeprefix(CONSUMERS)]
            return AssetKey([self._domains[key.domain], CONSUMERS.rstrip("/"), name])
        return AssetKey([self._domains[key.domain], self._entities[key.entity]])

    def domain_of(self, asset: AssetKey) -> str | None:
        return next(
            (domain for domain, part in self._domains.items() if [part] == list(asset.path[-2:-1])),
            None,
        )

    def source(self, entity: Entity) -> AssetKey:
        """The external asset that stands for what a Bronze flow reads."""
        assert entity.kind.ingest
        domain, name = self.asset(entity.key).path
        return AssetKey([domain, "landing", f"landing_{name.removeprefix('bronze_')}"])

    def op(self, key: Key) -> str:
        return self._ops[f"{key.domain}__{key.entity}"]

    def domain(self, name: str) -> str:
        return self._identifiers[name]


def checks_of(entity: Entity) -> dict[str, str]:
    """Dagster's name for each of an entity's checks."""
    return {
        name: f"{new}_" if new in _RESERVED else new
        for name, new in distinct(check_names(entity)).items()
    }


def owners(owner: str) -> list[str]:
    if _EMAIL.fullmatch(owner := owner.strip()):
        return [owner]
    team = owner.removeprefix("team:").strip()
    return [f"team:{simple(team, '-')}"] if team else []


def tags(written: dict[str, str]) -> dict[str, str]:
    return {
        simple(key, ".-")[:63]: simple(value, ".-")[:63] for key, value in written.items() if key
    }
