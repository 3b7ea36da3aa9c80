"""Tells whether the members of an archive are parts of one table, by the columns that they have.

Staging and `dkops infer` ask once they have read every member. Each member is compared with the
reference: the member that has the most declared columns, and then the most columns. Names are
compared as they are matched to a contract, so their order, case and aliases make no difference.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dkops_assets.contracts.models.table import Column
from dkops_assets.contracts.names import extract_signs, simplify_name
from dkops_assets.formats.columns.name_matches import match_names
from dkops_assets.formats.fixed_width.layout import UNDECLARED_TEXT
from dkops_assets.formats.limits import UnreadableFile, list_names, list_paths
from dkops_assets.formats.staged import StagedMember

# In fewer records than this, an optional key may well be in all of them, or in none.
_FEW_RECORDS = 10
_DIFFERENCES_SHOWN = 3

# What stands for a column in a comparison: a declared column's name, or else the field's name
# without case and punctuation, with the signs such as "%" at its ends.
_Key = str | tuple[str, tuple[str, str]]


@dataclass(frozen=True)
class MemberFields:
    """The fields that one member of an archive has.

    Attributes:
        name: The member's path in the archive.
        records: How many readable records it has. A member without any is not compared.
        counts: For each field's name, how many of those records have the field.
        is_unrecognised: The member has rows, but its header names none of the declared columns.
    """

    name: str
    records: int
    counts: Mapping[str, int]
    is_unrecognised: bool = False


@dataclass(frozen=True)
class _Columns:
    """A member's columns, in the form in which they are compared.

    Attributes:
        member: The member that has them.
        names: What a message calls each column.
        declared: The columns that the contract declares.
        constant: The columns that every record has.
    """

    member: MemberFields
    names: Mapping[_Key, str]
    declared: frozenset[_Key]
    constant: frozenset[_Key]

    @property
    def keys(self) -> frozenset[_Key]:
        return frozenset(self.names)


def list_staged_fields(name: str, member: StagedMember, has_fixed_fields: bool) -> MemberFields:
    """Return the fields of a staged member, without those that the archive's own path gives."""
    counts = {key: summary.count for key, summary in member.fields.items() if not summary.from_path}
    # This is no column, but the text outside all positions on some line of a fixed-width file.
    counts.pop(UNDECLARED_TEXT, None)
    # Under a header without a declared column, the rows are rejected without being split.
    is_unrecognised = has_fixed_fields and member.records > 0 and not counts
    return MemberFields(name, member.readable, counts, is_unrecognised)


def require_one_table(
    members: Sequence[MemberFields],
    declared: Sequence[Column] = (),
    *,
    has_fixed_fields: bool,
    are_chosen: bool = False,
    hides_names: bool = False,
) -> None:
    """Raise UnreadableFile, naming the members, if an archive holds more than one table.

        orders = MemberFields("orders.csv", 1, {"id": 1, "amount": 1})
        products = MemberFields("products.csv", 1, {"id": 1, "title": 1})
        require_one_table([orders, products], has_fixed_fields=True)  # raises

    Args:
        members: The members that were read, in their order.
        declared: The contract's columns, if there is a contract.
        has_fixed_fields: All records of a file have the same fields, unlike in JSON and XML.
        are_chosen: `source.members` has chosen the members. One may then lack some of the
            reference's columns, as the parts of a table do that has gained a column.
        hides_names: The message may name no undeclared field, since such a name may be data.
    """
    if len(members) < 2:
        return
    compared = [
        _identify_columns(member, declared)
        for member in members
        if member.is_unrecognised or (member.records and member.counts)
    ]
    if not compared:
        return
    reference = max(compared, key=lambda columns: (len(columns.declared), len(columns.names)))
    if declared and not reference.declared:
        return  # Every record is invalid already, with advice that fits better.

    if not has_fixed_fields:
        optional = _find_optional_keys(compared, reference)
        odd = [other for other in compared if _has_other_records(other, reference, optional)]
    elif are_chosen:
        odd = [other for other in compared if not _is_part_of(other, reference)]
    else:
        odd = [other for other in compared if other.keys != reference.keys]
    if odd:
        differences = _describe_differences(odd, reference, hides_names)
        advice = _advise(has_fixed_fields, are_chosen, has_contract=bool(declared))
        raise UnreadableFile(
            f"the archive's members have different columns: {differences}. {advice}"
        )


def _identify_columns(member: MemberFields, declared: Sequence[Column]) -> _Columns:
    """Return a member's columns. Several spellings of one name count as one column."""
    column_by_field = {}
    for column_name, field_names in match_names(member.counts, declared).items():
        column_by_field.update(dict.fromkeys(field_names, column_name))

    names: dict[_Key, str] = {}
    counts: Counter[_Key] = Counter()
    for field_name, count in member.counts.items():
        undeclared_key = (simplify_name(field_name), extract_signs(field_name))
        key = column_by_field.get(field_name, undeclared_key)
        names.setdefault(key, column_by_field.get(field_name, field_name))
        counts[key] += count
    constant = frozenset(key for key, count in counts.items() if count >= member.records)
    return _Columns(member, names, frozenset(column_by_field.values()), constant)


def _is_part_of(columns: _Columns, reference: _Columns) -> bool:
    """Tell whether a member has no column that the reference lacks, and has a declared one."""
    return bool(columns.declared) and columns.keys <= reference.keys


def _find_optional_keys(members: Sequence[_Columns], reference: _Columns) -> set[_Key]:
    """Return the keys that the archive itself shows to be optional.

    A key is optional if some records of one member have it and others do not. It also is if a
    member lacks it that has most of the reference's keys, and no others.
    """
    optional: set[_Key] = set()
    for columns in members:
        optional |= columns.keys - columns.constant
        if columns.keys < reference.keys and 2 * len(columns.keys) > len(reference.keys):
            optional |= reference.keys - columns.keys
    return optional


def _has_other_records(columns: _Columns, reference: _Columns, optional: set[_Key]) -> bool:
    """Tell whether a member's JSON or XML records are of another kind than the reference's.

    They are if each of the two has a key in every record that the other has in none, as orders
    have `amount` and products `title`. Keys that only one side adds prove nothing.
    """
    if reference.declared and not columns.declared:
        return True
    only_here = columns.constant - reference.keys - optional
    only_there = reference.constant - columns.keys - optional
    if not only_here or not only_there:
        return False

    distinctive = only_here | only_there
    declared = columns.declared | reference.declared
    if distinctive <= declared:
        return False  # The contract says that the table has all of these keys.
    if not distinctive.isdisjoint(declared):
        return True
    # The contract knows none of the keys. A few records that are mostly alike may differ by chance.
    has_few_records = min(columns.member.records, reference.member.records) < _FEW_RECORDS
    shared_count = len(columns.keys & reference.keys)
    is_mostly_alike = shared_count > max(len(only_here), len(only_there))
    return not (has_few_records and is_mostly_alike)


def _describe_differences(odd: Sequence[_Columns], reference: _Columns, hides_names: bool) -> str:
    """Return a text such as "unlike orders.csv, products.csv lacks amount and has title"."""
    groups: dict[frozenset[_Key], list[_Columns]] = {}
    for columns in odd:
        groups.setdefault(columns.keys, []).append(columns)

    phrases = []
    for group in list(groups.values())[:_DIFFERENCES_SHOWN]:
        paths = list_paths([columns.member.name for columns in group])
        subject = paths if len(group) == 1 else f"each of {paths}"
        phrases.append(f"{subject} {_describe_difference(group[0], reference, hides_names)}")
    remaining = [group[0].member.name for group in list(groups.values())[_DIFFERENCES_SHOWN:]]
    if remaining:
        phrases.append(f"others differ too ({list_paths(remaining)})")
    return f"unlike {list_paths([reference.member.name])}, {'; '.join(phrases)}"


def _describe_difference(columns: _Columns, reference: _Columns, hides_names: bool) -> str:
    """Return how one member differs from the reference, such as "lacks amount and has title"."""
    if reference.declared and not columns.declared:
        return "has none of the declared columns"
    phrases = []
    if not reference.keys <= columns.keys:
        phrases.append(f"lacks {_list_extra_columns(reference, columns, hides_names)}")
    if not columns.keys <= reference.keys:
        phrases.append(f"has {_list_extra_columns(columns, reference, hides_names)}")
    return " and ".join(phrases)


def _list_extra_columns(columns: _Columns, other: _Columns, hides_names: bool) -> str:
    """Return the columns that one member has and another lacks: their names, or their number."""
    extra = [key for key in columns.names if key not in other.names]
    if hides_names and not columns.declared.issuperset(extra):
        return f"{len(extra):,} column(s)"
    return list_names([columns.names[key] for key in extra])


def _advise(has_fixed_fields: bool, are_chosen: bool, has_contract: bool) -> str:
    """Return the way out of an archive whose members differ, for the end of a message."""
    if not has_contract:
        return 'Unpack it, or choose one table\'s members with "source.members" in a contract'
    advice = 'Set "source.members" to a glob that matches only this table\'s members'
    if not has_fixed_fields:
        return f"{advice}. If all are this table's, declare the columns that differ"
    if are_chosen:
        return f'{advice}. If a column was renamed, give it "aliases"'
    return advice
