"""Finds the array in which a JSON document, such as a page of an API, wraps its records."""

import re
from collections import Counter

_TOKEN = re.compile(r'("(?:[^"\\]++|\\.)*+")(\s*:)?|[\[\]{}]')
_USUAL = {
    "data",
    "result",
    "results",
    "items",
    "records",
    "rows",
    "value",
    "values",
    "hits",
    "entries",
    "features",
}
_USUAL |= {
    "content",
    "elements",
    "objects",
    "docs",
    "edges",
    "nodes",
    "list",
    "datos",
    "resultados",
    "registros",
}
_OWN_KEY = re.compile(
    r"(?i)(?!request|trace|next|last|first|max|since|_?scroll)((.*_)?id|(?-i:.*[a-z]I[dD]))"
)


def records_path(head: str) -> str | None:
    """From a file's start. A document with an id of its own, such as an order with its lines, is itself a record."""
    path: list[str | None] = []  # the key that is open in each object, and None for an array
    arrays: Counter[str] = Counter()  # the objects in each
    documents, has_own_key = 0, False
    for token in _TOKEN.finditer(head):
        keys = [key for key in path if key is not None]
        if token[2] and path:
            path[-1] = token[1][1:-1]
            has_own_key |= len(path) == 1 and bool(_OWN_KEY.fullmatch(token[1][1:-1]))
        elif token[0] == "[":
            if (
                keys
                and None not in path
                and head[token.end() : token.end() + 100].lstrip().startswith("]")
            ):
                arrays[".".join(keys)] += 0
            path.append(None)
        elif token[0] == "{":
            documents += not path
            if keys and path[-1] is None and len(keys) == len(path) - 1:
                arrays[".".join(keys)] += 1
            path.append("")
        elif token[0] in "]}" and path:
            path.pop()
    usual = Counter(
        {name: count for name, count in arrays.items() if name.rpartition(".")[2].lower() in _USUAL}
    )
    found = (+arrays if documents == 1 else +usual) or (usual if documents == 1 else None)
    return found.most_common(1)[0][0] if found and not has_own_key else None
