"""Gives each column of the files a snake_case name, and the aliases by which a run will find it."""

from collections import Counter
from collections.abc import Iterable, Sequence

from dkops_assets.contracts.names import loose, signs, snake_case
from dkops_assets.formats.columns.name_matches import competing


def column_names(headers: Iterable[Sequence[str]]) -> dict[str, list[str]]:
    """For each column, in the order first seen, the names that the files give it."""
    distinct = dict.fromkeys(map(tuple, headers))
    # Names that differ only in case or punctuation are one column, unless some file has both, or signs differ.
    crowded = {
        key
        for header in distinct
        for key, count in Counter(map(loose, header)).items()
        if count > 1
    }
    crowded |= set(map(loose, competing({name for header in distinct for name in header})))
    groups: dict[tuple[str, str], list[str]] = {}
    for name in dict.fromkeys(name for header in distinct for name in header):
        groups.setdefault((loose(name), name if loose(name) in crowded else ""), []).append(name)
    taken = {key for key, _ in groups}
    named: dict[str, list[str]] = {}
    for (key, _), spellings in groups.items():
        name = stem = snake_case(spellings[0])
        number = 0
        while not name or ((number or key in crowded) and loose(name) in taken):
            number += 1
            name = f"{stem or 'column'}_{number}"
        taken.add(loose(name))
        named[name] = spellings
    return named


def aliases_of(name: str, spellings: Iterable[str]) -> list[str]:
    return [
        spelling
        for spelling in spellings
        if spelling.strip() and (loose(spelling), signs(spelling)) != (loose(name), signs(name))
    ]
