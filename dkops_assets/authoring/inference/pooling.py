"""Puts together what all the files have shown of one column, and of each field inside it.

`proposal` pools each column, and `type_choice` reads the result. The evidence of scalars stays
apart for each file, since a run decides a file's decimal mark and date order by that file alone.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from dkops_assets.authoring.inference.evidence import MOST_FIELDS, Evidence
from dkops_assets.contracts.names import simplify_name
from dkops_assets.contracts.types.spark_types import Type

# Delta refuses such a name for a STRUCT's field, and an inner field can have no alias.
_UNSTORABLE_NAME = re.compile(r"^$|[ ,;{}()=\n\t]")


@dataclass
class Pool:
    """What all files have shown of one column, or of one field inside it.

    Attributes:
        path: The column's name, and the names of the fields down to this one.
        is_inner: Whether these values stand inside objects or arrays.
        has_only_text: Whether the files' format has no types, as CSV and XML have none.
        declared: The types that files with a schema give the column.
        kinds: Which of "scalar", "object" and "array" occur among the values.
        scalars: The evidence of each file in which the column has scalars.
        nulls: The texts among the values that often stand for null.
        children: The pool of each key of the objects. For arrays' items, the key is "element".
            Empty if the kinds are mixed, or if the keys cannot be a STRUCT's fields.
        has_unfit_keys: Whether the objects' keys cannot be a STRUCT's fields.
    """

    path: tuple[str, ...]
    is_inner: bool
    has_only_text: bool
    declared: list[Type] = field(default_factory=list)
    kinds: set[str] = field(default_factory=set)
    scalars: list[Evidence] = field(default_factory=list)
    nulls: set[str] = field(default_factory=set)
    children: dict[str, "Pool"] = field(default_factory=dict)
    has_unfit_keys: bool = False

    @property
    def label(self) -> str:
        """The column or field as a message names it, such as `order.placed`."""
        return ".".join(self.path)

    def walk(self) -> Iterator["Pool"]:
        """Yield this pool, and then those of its fields at any depth."""
        yield self
        for child in self.children.values():
            yield from child.walk()


def pool_column(name: str, findings: Iterable[Evidence | Type], has_only_text: bool) -> Pool:
    """Return the pool of one column.

    Args:
        findings: For each file that has the column, its evidence or the type that it declares.
        has_only_text: Whether the files' format has no types.
    """
    pool = Pool((name,), is_inner=False, has_only_text=has_only_text)
    evidences = []
    for finding in findings:
        if isinstance(finding, Type):
            pool.declared.append(finding)
        else:
            evidences.append(finding)
    _fill_pool(pool, evidences)
    return pool


def _fill_pool(pool: Pool, evidences: list[Evidence]) -> None:
    """Add each file's evidence to an empty pool, and pool the fields inside it likewise."""
    if pool.has_only_text:
        evidences = _unify_kinds(evidences)
    for evidence in evidences:
        pool.kinds |= evidence.kinds
        pool.nulls |= evidence.nulls
    pool.scalars = [evidence for evidence in evidences if "scalar" in evidence.kinds]

    if pool.kinds == {"array"}:
        items = [evidence.items for evidence in evidences if evidence.items]
        _add_child(pool, "element", pool.path, items)
    elif pool.kinds == {"object"}:
        groups = _group_fields(evidences)
        if pool.has_only_text:
            groups = _choose_xml_fields(groups)
        elif not all(_can_be_struct(list(evidence.fields)) for evidence in evidences):
            pool.has_unfit_keys = True
            return
        for key, inner_evidences in groups.items():
            _add_child(pool, key, (*pool.path, key), inner_evidences)


def _add_child(pool: Pool, key: str, path: tuple[str, ...], evidences: list[Evidence]) -> None:
    child = Pool(path, is_inner=True, has_only_text=pool.has_only_text)
    _fill_pool(child, evidences)
    pool.children[key] = child


def _group_fields(evidences: list[Evidence]) -> dict[str, list[Evidence]]:
    """Return all evidence for each key of some objects. Keys that differ only in case are one."""
    first_spellings: dict[str, str] = {}
    groups: dict[str, list[Evidence]] = {}
    for evidence in evidences:
        for key, inner in evidence.fields.items():
            spelling = first_spellings.setdefault(key.lower(), key)
            groups.setdefault(spelling, []).append(inner)
    return groups


def _choose_xml_fields(groups: dict[str, list[Evidence]]) -> dict[str, list[Evidence]]:
    """Return those of an XML element's fields that its STRUCT gets. A run rescues the others.

    Of names that a run cannot tell apart, such as the child `id` and the attribute `@id`, the
    child's is kept. An element that never has text gets no field `value`.
    """
    key_by_loose_name: dict[str, str] = {}
    for key in sorted(groups, key=lambda key: key.startswith("@")):
        has_values = any(evidence.kinds or evidence.nulls for evidence in groups[key])
        if (has_values or key != "value") and not _UNSTORABLE_NAME.search(key):
            key_by_loose_name.setdefault(simplify_name(key), key)
    kept = set(key_by_loose_name.values())
    return {key: group for key, group in groups.items() if key in kept}


def _unify_kinds(evidences: list[Evidence]) -> list[Evidence]:
    """Return the evidence for an XML element as if the element were written alike everywhere.

    An element that is repeated anywhere is an array also where it occurs once. One that has
    attributes or children anywhere is an object also where it has only text, which is its `value`.
    """
    kinds = set().union(*(evidence.kinds for evidence in evidences))
    unified = []
    if "array" in kinds:
        for evidence in evidences:
            single = replace(evidence, kinds=evidence.kinds - {"array"}, items=None)
            unified.append(Evidence(kinds={"array"}, items=evidence.items))
            unified.append(Evidence(kinds={"array"}, items=single))
        return unified
    if kinds == {"object", "scalar"}:
        for evidence in evidences:
            text = replace(evidence, kinds=evidence.kinds - {"object"}, fields={})
            unified.append(Evidence(kinds={"object"}, fields=evidence.fields))
            unified.append(Evidence(kinds={"object"}, fields={"value": text}))
        return unified
    return evidences


def _can_be_struct(keys: list[str]) -> bool:
    """Tell whether objects with these keys can be stored as a STRUCT, and read back by name."""
    if len(keys) > MOST_FIELDS or any(map(_UNSTORABLE_NAME.search, keys)):
        return False
    return len(set(map(simplify_name, keys))) == len(keys)
