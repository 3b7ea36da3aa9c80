"""Matches a file's column names to a contract's."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache

from dkops_assets.contracts.models.table import Column
from dkops_assets.contracts.names import UNSIGNED, loose, signs


def match_names(names: Iterable[str], columns: Sequence[Column]) -> dict[str, list[str]]:
    """For each column that the names can fill, those names, best first. A name serves one column at most."""
    given = list(names)
    free = given
    matched: dict[str, list[str]] = {}
    own = {column.name: (column.name_in_files,) for column in columns}
    others = {column.name: column.other_names for column in columns}
    for simplify in (str, str.lower, _signed):
        for spellings in (own, others) if free else ():
            owners = {
                simplify(text): column
                for column, texts in reversed(spellings.items())
                for text in texts
            }
            taken = set()
            for name in free:
                owner = owners.get(simplify(name))
                if owner and (
                    simplify is str or signs(name) == signs(matched.get(owner, [name])[0])
                ):
                    matched.setdefault(owner, []).append(name)
                    taken.add(name)
            free = [name for name in free if name not in taken]
    return _across_signs(free, given, columns) | matched if free else matched


def undeclared_names(names: Collection[str], columns: Sequence[Column]) -> list[str]:
    """Return the names that fill no column."""
    taken = {name for found in match_names(names, columns).values() for name in found}
    return [name for name in names if name not in taken]


def _signed(name: str) -> str:
    return loose(name).join(signs(name))


def _across_signs(
    free: list[str], given: list[str], columns: Sequence[Column]
) -> dict[str, list[str]]:
    """`Margin %` fills `margin`, and `Margin` a column with the alias `Margin %`, only if nothing else could."""
    in_file = Counter(map(loose, given))
    in_contract: dict[str, set[tuple[str, tuple[str, str]]]] = {}
    for column in columns:
        for text in (column.name_in_files, *column.other_names):
            in_contract.setdefault(loose(text), set()).add((column.name, signs(text)))
    # A column that remembers the name that it was added from takes no other.
    remembering = {column.name for column in columns if column.name_in_files != column.name}
    matched = {}
    for name in free:
        if in_file[loose(name)] == 1 and len(rivals := in_contract.get(loose(name), set())) == 1:
            ((owner, wanted),) = rivals
            if UNSIGNED in (wanted, signs(name)) and owner not in remembering:
                matched[owner] = [name]
    return matched


def competing(names: Iterable[str]) -> set[str]:
    """Those that differ from another of them only in their signs."""
    alike: dict[str, list[str]] = {}
    for name in names:
        alike.setdefault(loose(name), []).append(name)
    return {name for group in alike.values() if len(set(map(signs, group))) > 1 for name in group}


@lru_cache(maxsize=4096)
def pair_fields(keys: tuple[str, ...], declared: tuple[str, ...]) -> dict[str, str]:
    """Return the key that fills each declared field of a STRUCT. Fields match as columns do."""
    fields = [Column.model_construct(name=name, type="STRING") for name in declared]
    return {name: found[0] for name, found in match_names(keys, fields).items()}
