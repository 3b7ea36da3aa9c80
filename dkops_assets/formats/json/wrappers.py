"""Finds the array in which a JSON document, such as a page of an API, wraps its records.

`dkops infer` proposes the array's path as `source.records`.
"""

import re
from collections import Counter
from dataclasses import dataclass, field

# A string, which is a key if a colon follows it, or a bracket.
_TOKEN = re.compile(r'(?P<string>"(?:[^"\\]++|\\.)*+")(?P<colon>\s*:)?|[\[\]{}]')
_USUAL_NAMES = {
    "content",
    "data",
    "datos",
    "docs",
    "edges",
    "elements",
    "entries",
    "features",
    "hits",
    "items",
    "list",
    "nodes",
    "objects",
    "records",
    "registros",
    "result",
    "resultados",
    "results",
    "rows",
    "value",
    "values",
}
# A key such as `id`, `order_id` or `orderId`, but not one for paging or tracing a request.
_ID_KEY = re.compile(
    r"(?i)(?!request|trace|next|last|first|max|since|_?scroll)((.*_)?id|(?-i:.*[a-z]I[dD]))"
)


@dataclass
class _Outline:
    """What the start of a JSON file shows of its structure.

    Attributes:
        document_count: How many objects stand at the top level.
        has_id: Whether one of those has an id among its own keys.
        object_counts: How many objects each array holds, by the array's dotted path. Arrays
            within arrays are left out, and so are those that hold only other values.
    """

    document_count: int = 0
    has_id: bool = False
    object_counts: Counter[str] = field(default_factory=Counter)


def find_records_path(head: str) -> str | None:
    """Return the dotted path of the array that holds a file's records, such as `result.data`.

    A file of one document gives its array with the most objects. In a file of several documents,
    only an array with a usual name, such as "data" or "items", is considered.

    Args:
        head: The start of the file. It may end anywhere.

    Returns:
        None if the documents are the records themselves. A document with an id of its own, such
        as an order with its lines, is always taken for a record.
    """
    outline = _outline_documents(head)
    if outline.has_id:
        return None
    counts = outline.object_counts
    filled = [path for path in counts if counts[path]]
    if outline.document_count == 1:
        # A page without records is still known by its array's name.
        candidates = filled or [path for path in counts if _has_usual_name(path)]
    else:
        candidates = [path for path in filled if _has_usual_name(path)]
    return max(candidates, key=counts.__getitem__, default=None)


def _has_usual_name(path: str) -> bool:
    """Tell whether a dotted path ends in a name that APIs commonly give their list of records."""
    return path.rpartition(".")[2].lower() in _USUAL_NAMES


def _outline_documents(head: str) -> _Outline:
    """Follow the brackets and keys at the start of a JSON file, and return what they show."""
    outline = _Outline()
    stack: list[str | None] = []  # For each open object its latest key, and None for an open array.
    for token in _TOKEN.finditer(head):
        keys = [key for key in stack if key is not None]
        if token["colon"] and stack:
            key = token["string"][1:-1]
            stack[-1] = key
            if len(stack) == 1 and _ID_KEY.fullmatch(key):
                outline.has_id = True
        elif token[0] == "[":
            is_empty = head[token.end() : token.end() + 100].lstrip().startswith("]")
            # An empty array that is inside no other array is listed too, with a count of 0.
            if keys and None not in stack and is_empty:
                outline.object_counts.setdefault(".".join(keys), 0)
            stack.append(None)
        elif token[0] == "{":
            if not stack:
                outline.document_count += 1
            # The object is directly in an array, and that is the only array that is open.
            is_in_outermost_array = len(keys) == len(stack) - 1 and stack[-1] is None
            if keys and is_in_outermost_array:
                outline.object_counts[".".join(keys)] += 1
            stack.append("")
        elif token[0] in ("]", "}") and stack:
            stack.pop()
    return outline
