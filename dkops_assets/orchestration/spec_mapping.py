"""Applies a user's `map_spec`, the hook that fits our assets to a team's conventions.

`definitions.py` calls this module. The hook is asked once for each asset of the whole project, and
sees the asset as it would be without a hook. The assets are then built under their new keys, so
that dependencies, checks, jobs and sensors all agree, and get the hook's other changes last.
"""

from collections.abc import Callable, Iterable

import dagster as dg

from dkops_assets.errors import ContractError

MapSpec = Callable[[dg.AssetSpec], dg.AssetSpec]

# The steps and the sensors rely on these attributes of a spec.
_FIXED_ATTRIBUTES = ("code_version", "partitions_def", "skippable", "is_virtual")


class SpecMapping:
    """What a hook has made of each asset of a project.

    Attributes:
        new_keys: The key that the hook gives each asset, by the asset's default key.
    """

    def __init__(self, map_spec: MapSpec, specs: Iterable[dg.AssetSpec]) -> None:
        """Call the hook on each spec.

        Raises:
            ContractError: The hook has changed what it may not, or gives two assets one key.
        """
        self.new_keys: dict[dg.AssetKey, dg.AssetKey] = {}
        self._default_specs: dict[dg.AssetKey, dg.AssetSpec] = {}  # by the new key
        self._mapped_specs: dict[dg.AssetKey, dg.AssetSpec] = {}  # by the new key
        for spec in specs:
            mapped = map_spec(spec)
            _require_allowed_changes(spec, mapped)
            if mapped.key in self._default_specs:
                first = self._default_specs[mapped.key].key.to_user_string()
                raise ContractError(
                    f"map_spec gives both {first} and {spec.key.to_user_string()} the key "
                    f"{mapped.key.to_user_string()}. Give each asset a key of its own."
                )
            self.new_keys[spec.key] = mapped.key
            self._default_specs[mapped.key] = spec
            self._mapped_specs[mapped.key] = mapped

    def apply(self, spec: dg.AssetSpec) -> dg.AssetSpec:
        """Return a spec that was built under the new keys, with the hook's other changes."""
        default = self._default_specs[spec.key]
        mapped = self._mapped_specs[spec.key]
        # Metadata that the hook left alone is taken from `spec`, whose lineage has the new keys.
        new_metadata = {
            name: value
            for name, value in mapped.metadata.items()
            if name not in default.metadata or value != default.metadata[name]
        }
        added_keys = _dependency_keys(mapped) - _dependency_keys(default) - _dependency_keys(spec)
        added_deps = [dep for dep in mapped.deps if dep.asset_key in added_keys]
        return mapped.replace_attributes(
            deps=[*spec.deps, *added_deps],
            metadata={**spec.metadata, **new_metadata},
            partitions_def=spec.partitions_def,  # Dynamic partitions are named after the new key.
        )


def _require_allowed_changes(spec: dg.AssetSpec, mapped: object) -> None:
    """Raise ContractError if a hook's result could make a run leave out or misorder its work."""
    name = spec.key.to_user_string()
    if not isinstance(mapped, dg.AssetSpec):
        raise ContractError(
            f"map_spec returned {type(mapped).__name__} for {name}. It must return an AssetSpec, "
            "such as spec.replace_attributes(...)."
        )
    for attribute in _FIXED_ATTRIBUTES:
        if getattr(mapped, attribute) != getattr(spec, attribute):
            raise ContractError(
                f"map_spec changes the {attribute} of {name}, which the contracts decide. "
                "Leave it as it is."
            )
    dropped = sorted(_dependency_keys(spec) - _dependency_keys(mapped))
    if dropped:
        raise ContractError(
            f"map_spec drops the dependency of {name} on {dropped[0].to_user_string()}. "
            "Leave the dependencies as they are: they follow the new keys by themselves."
        )


def _dependency_keys(spec: dg.AssetSpec) -> set[dg.AssetKey]:
    return {dep.asset_key for dep in spec.deps}
