"""Matches a file's column names to a contract's."""

from collections.abc import Iterable, Sequence

from dkops_assets.contracts.names import loose
from dkops_assets.contracts.table import Column


def match_names(names: Iterable[str], columns: Sequence[Column]) -> dict[str, list[str]]:
    """For each column that the names can fill, those names, best first. A name serves one column at most."""
    free = list(names)
    matched: dict[str, list[str]] = {}
    own = {column.name: (column.name,) for column in columns}
    others = {c.name: (*c.aliases, *([c.renamed_from] if c.renamed_from else [])) for c in columns}
    for spellings, simplify in ((own, str), (own, str.lower), (others, str), (own, loose), (others, loose)):
        owners = {simplify(text): column for column, texts in reversed(spellings.items()) for text in texts}
        for name in free:
            if owner := owners.get(simplify(name)):
                matched.setdefault(owner, []).append(name)
        free = [name for name in free if simplify(name) not in owners]
    return matched
