"""Gives each column of the files a snake_case name, and the aliases by which a run will find it.

A name's loose form has no case, accents, spaces or punctuation. Its signs are the characters such
as `%` at its two ends, which tell `Margin %` from `Margin`.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import chain

from dkops_assets.contracts.names import extract_signs, simplify_name, snake_case
from dkops_assets.formats.columns.name_matches import find_names_differing_in_signs


def choose_column_names(headers: Iterable[Sequence[str]]) -> dict[str, list[str]]:
    """Return a unique name for each column, in the order first seen, with the files' spellings.

    Spellings with the same loose form are one column, unless some file has two of them, or their
    signs differ. Each is then a column of its own, with a number after its name.

    For example, `[["Order ID"], ["order_id"]]` gives `{"order_id": ["Order ID", "order_id"]}`.

    Args:
        headers: The names in each file.
    """
    distinct_headers = dict.fromkeys(map(tuple, headers))
    all_spellings = dict.fromkeys(chain.from_iterable(distinct_headers))
    clashing = _find_clashing_forms(distinct_headers, all_spellings)
    groups: dict[tuple[str, str], list[str]] = {}
    for spelling in all_spellings:
        # Spellings share a group by their loose form, unless that form stands for several columns.
        distinction = spelling if simplify_name(spelling) in clashing else ""
        groups.setdefault((simplify_name(spelling), distinction), []).append(spelling)

    taken = set(map(simplify_name, all_spellings))
    columns = {}
    for spellings in groups.values():
        name = snake_case(spellings[0])
        # `snake_case` gives no name for a spelling without letters or digits, such as "%".
        if not name or (simplify_name(spellings[0]) in clashing and simplify_name(name) in taken):
            name = _append_number(name or "column", taken)
        taken.add(simplify_name(name))
        columns[name] = spellings
    return columns


def list_aliases(name: str, spellings: Iterable[str]) -> list[str]:
    """Return those of the files' spellings that a run would not match to a column's name alone."""
    return [
        spelling
        for spelling in spellings
        if spelling.strip()
        and (simplify_name(spelling), extract_signs(spelling))
        != (simplify_name(name), extract_signs(name))
    ]


def _find_clashing_forms(headers: Iterable[Sequence[str]], spellings: Iterable[str]) -> set[str]:
    """Return the loose forms that stand for more than one column.

    Such a form occurs twice in one header, or in spellings that have different signs.
    """
    clashing = set(map(simplify_name, find_names_differing_in_signs(spellings)))
    for header in headers:
        counts = Counter(map(simplify_name, header))
        clashing.update(form for form, count in counts.items() if count > 1)
    return clashing


def _append_number(stem: str, taken: Collection[str]) -> str:
    """Return the first of `stem_1`, `stem_2` and so on whose loose form is not taken."""
    number = 1
    while simplify_name(f"{stem}_{number}") in taken:
        number += 1
    return f"{stem}_{number}"
