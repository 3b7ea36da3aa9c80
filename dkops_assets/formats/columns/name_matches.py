"""Matches the names in a file to a contract's columns, for the readers and for Bronze.

A name's loose form has no case, accents, spaces or punctuation. Its signs are the characters such
as `+`, `-`, `%` and `#` at its two ends, which tell `Margin %` from `Margin`.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import lru_cache

from dkops_assets.contracts.models.table import Column
from dkops_assets.contracts.names import UNSIGNED, extract_signs, simplify_name


def match_names(names: Iterable[str], columns: Sequence[Column]) -> dict[str, list[str]]:
    """Return, for each column that some of a file's names can fill, those names, best first.

    An exact match is best, then one that ignores case, then a loose one with the same signs. At
    each of those steps, a column's own name beats its aliases. A name serves one column at most.

        match_names(["Order ID", "note"], [Column(name="order_id", type="LONG")])
        # {"order_id": ["Order ID"]}

    Args:
        names: The names in the file.
        columns: The declared columns.
    """
    all_names = list(names)
    # `name_in_files` is the column's name, or the file's spelling from which it was added.
    own_names = {column.name: (column.name_in_files,) for column in columns}
    aliases = {column.name: column.other_names for column in columns}
    matches: dict[str, list[str]] = {}
    unmatched = all_names
    for simplify in (str, str.lower, _simplify_keeping_signs):
        for spellings in (own_names, aliases):
            unmatched = _match_spellings(unmatched, spellings, simplify, matches)
        if not unmatched:
            return matches
    return _match_despite_signs(unmatched, all_names, columns) | matches


def list_undeclared_names(names: Collection[str], columns: Sequence[Column]) -> list[str]:
    """Return those of a file's names that fill none of the columns."""
    matched = collect_matched_names(match_names(names, columns))
    return [name for name in names if name not in matched]


def collect_matched_names(matches: Mapping[str, Iterable[str]]) -> set[str]:
    """Return all the file's names in a result of `match_names`, whichever column they fill."""
    return set().union(*matches.values())


def find_names_differing_in_signs(names: Iterable[str]) -> set[str]:
    """Return the names that have the same loose form as another of the names, but other signs."""
    by_loose_form: dict[str, list[str]] = {}
    for name in names:
        by_loose_form.setdefault(simplify_name(name), []).append(name)
    differing = set()
    for group in by_loose_form.values():
        if len(set(map(extract_signs, group))) > 1:
            differing.update(group)
    return differing


@lru_cache(maxsize=4096)
def pair_fields(keys: tuple[str, ...], declared: tuple[str, ...]) -> dict[str, str]:
    """Return the key that fills each declared field of a STRUCT. Fields match as columns do.

    Args:
        keys: The keys of an object in a file.
        declared: The names of the STRUCT's fields in the contract.
    """
    fields = [Column.model_construct(name=name, type="STRING") for name in declared]
    return {field: matched_keys[0] for field, matched_keys in match_names(keys, fields).items()}


def _simplify_keeping_signs(name: str) -> str:
    """Return a name's loose form between its signs: `margin%` for `Margin %`."""
    before, after = extract_signs(name)
    return f"{before}{simplify_name(name)}{after}"


def _match_spellings(
    names: list[str],
    spellings: Mapping[str, Sequence[str]],
    simplify: Callable[[str], str],
    matches: dict[str, list[str]],
) -> list[str]:
    """Add to `matches` the names that equal some column's spelling, and return the other names.

    Args:
        names: The file's names that have no column yet.
        spellings: The accepted spellings of each column. Of two columns with one, the first wins.
        simplify: What is applied to both sides before they are compared. `str` leaves them alone.
        matches: The names that fill each column so far.
    """
    column_by_spelling = {}
    for column_name, column_spellings in reversed(list(spellings.items())):
        for spelling in column_spellings:
            column_by_spelling[simplify(spelling)] = column_name

    taken = set()
    for name in names:
        column = column_by_spelling.get(simplify(name))
        if not column:
            continue
        # A name that is no exact match does not join a better one that has other signs.
        best_name = matches.get(column, [name])[0]
        if simplify is str or extract_signs(name) == extract_signs(best_name):
            matches.setdefault(column, []).append(name)
            taken.add(name)
    return [name for name in names if name not in taken]


def _match_despite_signs(
    unmatched: list[str], all_names: list[str], columns: Sequence[Column]
) -> dict[str, list[str]]:
    """Match the names that differ from a column's spelling only in that one side has no signs.

    So `Margin %` fills `margin`, and `Margin` fills a column with the alias `Margin %`. That holds
    only if the file and the contract each have just one name with that loose form.
    """
    counts_in_file = Counter(map(simplify_name, all_names))
    candidates_by_loose_form: dict[str, set[tuple[str, tuple[str, str]]]] = {}
    for column in columns:
        for spelling in (column.name_in_files, *column.other_names):
            candidate = (column.name, extract_signs(spelling))
            candidates_by_loose_form.setdefault(simplify_name(spelling), set()).add(candidate)
    # A column that remembers the name in the file that it was added from takes no other name.
    remembering = {column.name for column in columns if column.name_in_files != column.name}

    matches = {}
    for name in unmatched:
        candidates = candidates_by_loose_form.get(simplify_name(name), set())
        if counts_in_file[simplify_name(name)] != 1 or len(candidates) != 1:
            continue
        column_name, column_signs = next(iter(candidates))
        # UNSIGNED is what `extract_signs` returns for a name that has no sign at either end.
        if UNSIGNED in (column_signs, extract_signs(name)) and column_name not in remembering:
            matches[column_name] = [name]
    return matches
