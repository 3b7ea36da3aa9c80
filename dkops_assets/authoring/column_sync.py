"""Makes a flow's declared columns those of its SQL or Python, for `dkops sync`.

`result_columns.py` says what the code gives. This module decides what to change, has
`contract_text.py` edit the file, and reports what `dkops check` finds afterwards.
"""

import json
import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from dkops_assets.authoring.contract_text import ContractText, UneditableText
from dkops_assets.authoring.result_columns import (
    Document,
    FlowResult,
    describe_result,
    find_inherited_keys,
    find_written_mask,
    locate_columns,
    refuse_unusable_columns,
    trace_result,
)
from dkops_assets.contracts.documents import UnreadableDocument, decode_text, parse_document
from dkops_assets.contracts.finding import Finding
from dkops_assets.contracts.models.table import Column
from dkops_assets.contracts.types.spark_types import VOID, Type
from dkops_assets.engine.session import Engine
from dkops_assets.errors import ContractError
from dkops_assets.governance.evaluation import evaluate
from dkops_assets.governance.masks import MaskFlow
from dkops_assets.graph.commands import drop_command
from dkops_assets.graph.model import Entity
from dkops_assets.graph.project import Project, inspect_project
from dkops_assets.tables.inputs import pin_input
from dkops_assets.validation.casts import Caster, Incompatible, is_stored_alike


@dataclass(frozen=True)
class ColumnChange:
    """One edit of a contract's `columns`.

    Attributes:
        change: What happens to the column.
        column: The column's name.
        position: Its place in the list, once the changes before this one are made.
        keys: The keys that are written in its entry.
    """

    change: Literal["added", "removed", "changed"]
    column: str
    position: int
    keys: Document = field(default_factory=dict)

    def __str__(self) -> str:
        details = [f"{key} {value}" for key, value in self.keys.items() if key in ("type", "mask")]
        if not details:
            return f"{self.change} {self.column}"
        return f"{self.change} {self.column}: {', '.join(details)}"


@dataclass(frozen=True)
class SyncedColumns:
    """What `dkops sync` did.

    Attributes:
        file: The file that declares the columns, as messages name it.
        changes: The edits. If there are none, the file was not touched.
        notes: What was kept or assumed, for the user to review.
        errors: The entity's errors afterwards, and those that the edit has caused elsewhere.
    """

    file: str
    changes: list[ColumnChange]
    notes: list[str]
    errors: list[Finding]


def sync_columns(engine: Engine, entity: Entity, retype: bool = False) -> SyncedColumns:
    """Edit the contract of a SQL or Python flow, so that it declares the columns of the result.

    Args:
        engine: Gives the project, and the Spark session that works out the types.
        entity: The table that the flow fills.
        retype: Also replace the declared types to which a run could cast the result.

    Raises:
        DkopsError: The code cannot be run, or the right edit is not certain. Nothing is written.
    """
    project = engine.project
    _require_own_flow(project, entity)
    comparison = _Comparison(engine, entity, describe_result(engine, entity), retype)
    changes = comparison.list_changes()
    file, steps = locate_columns(entity)
    if changes:
        content = _edit_contract(project, file, steps, changes)
        target = file.resolve()  # A link stays a link.
        permissions = target.stat().st_mode
        engine.storage.write(str(target), content)
        os.chmod(target, permissions)
    errors = _list_errors_afterwards(project, entity)
    return SyncedColumns(project.label(file), changes, comparison.notes, errors)


def _require_own_flow(project: Project, entity: Entity) -> None:
    """Raise ContractError unless the entity has SQL or Python that this project may run."""
    if not entity.kind.code_file:
        raise ContractError(
            f"{entity.name} has no SQL or Python to take its columns from. "
            f"Edit them in {project.label(entity.table_file)}."
        )
    if project.graph.domains[entity.key.domain].external:
        raise ContractError(
            f"{entity.key} belongs to an external domain. Sync it in that domain's own project."
        )
    if not entity.kind.python_flow and not entity.kind.parsed_query:
        raise ContractError(project.format_errors(entity))


class _Comparison:
    """Compares a flow's result with its declared columns. `notes` fills as changes are listed."""

    def __init__(self, engine: Engine, entity: Entity, result: FlowResult, retype: bool) -> None:
        self._engine = engine
        self._entity = entity
        self._types = result.types
        self._retype = retype
        self._origins = trace_result(engine.project, entity, result)
        self._masks = MaskFlow(engine.privacy.review)
        # For each result column that a declared column takes its values from, that column.
        self._filled: dict[str, Column] = {}
        names = {name.lower(): name for name in result.types}
        for column in entity.table.columns:
            name = names.get(column.name.lower()) or names.get((column.renamed_from or "").lower())
            if name:
                self._filled[name] = column
        self.notes: list[str] = []

    def list_changes(self) -> list[ColumnChange]:
        """Return the edits in the order in which to make them.

        Declared columns keep their order. A new one goes after its predecessor in the result.
        """
        if not self._types:
            raise ContractError(f"{self._entity.name}: the result has no columns. Select some.")
        names = [column.name for column in self._entity.table.columns]
        changes = []
        position = 0
        for name in self._types:
            column = self._filled.get(name)
            if column:
                position = names.index(column.name)
                keys = self._update_entry(name, column)
                if keys:
                    changes.append(ColumnChange("changed", column.name, position, keys))
            else:
                names.insert(position, name)
                changes.append(ColumnChange("added", name, position, self._draft_entry(name)))
            position += 1
        for column in self._entity.table.columns:
            if column in self._filled.values():
                continue
            self._require_no_lost_protection(column, changes)
            if column.default is not None:
                self.notes.append(f"{column.name} stays, as its default fills it.")
                continue
            self._require_certain_absence(column)
            changes.append(ColumnChange("removed", column.name, names.index(column.name)))
            names.remove(column.name)
        return changes

    def _draft_entry(self, name: str) -> Document:
        """Return the entry of a result column that is not declared yet."""
        refuse_unusable_columns({name: self._types[name]})
        for column in self._entity.table.columns:
            if (column.renamed_from or "").lower() == name.lower():
                raise ContractError(
                    f"Nothing was changed. The result has both {column.name} and {name}, from "
                    f"which {column.name} is renamed. Select only one, or remove renamed_from once "
                    "every environment has run."
                )
        entry = {"name": name, "type": self._types[name].written}
        origin = self._origins.get(name.lower())
        if not origin:
            return entry | self._presume_mask(name)
        return entry | self._find_sibling_mask(name) | find_inherited_keys(self._engine, origin)

    def _update_entry(self, name: str, column: Column) -> Document:
        """Return the keys to set in the entry of a column that the result column `name` fills."""
        keys = {}
        given = self._types[name]
        chosen = _choose_type(column.data_type, given, self._retype)
        if not is_stored_alike(chosen, column.data_type):
            refuse_unusable_columns({name: chosen})
            keys["type"] = chosen.written
        if not (is_stored_alike(chosen, given) or chosen.is_bare or given.contains(VOID.kind)):
            self.notes.append(
                f"{column.name} stays {chosen}, and a run casts the result's {given} to it. "
                "To declare the result's type, add --retype."
            )
        origin = self._origins.get(name.lower())
        if origin and not column.mask and self._masks.must_be_masked(self._entity):
            inherited = find_inherited_keys(self._engine, origin)
            if "mask" in inherited:
                keys["mask"] = inherited["mask"]
        return keys

    def _find_sibling_mask(self, name: str) -> Document:
        """Return the mask that this table gives its copy of an input column which `name` shows."""
        shown = self._origins[name.lower()].shown
        for sibling, column in self._filled.items():
            origin = self._origins.get(sibling.lower())
            if column.mask and origin and origin.plain and origin.shown & shown:
                return {"mask": find_written_mask([self._entity], column.mask)}
        return {}

    def _presume_mask(self, name: str) -> Document:
        """Return a mask for a column of unknown origin, if any input holds masked values."""
        for key in self._entity.row_sources:
            for values in self._masks.find_masked_values(key).values():
                self.notes.append(
                    f"{name} is masked, since the flow may compute it from {values.origin}. "
                    "If it shows no masked values, remove its mask."
                )
                entities = self._engine.project.graph.known.values()
                return {"mask": find_written_mask(entities, values.mask)}
        return {}

    def _require_no_lost_protection(self, column: Column, changes: list[ColumnChange]) -> None:
        """Raise ContractError if a column that the result lacks has a mask or a subject.

        Its values may now have another name. Stored tables also still hold them under the old one,
        and only the column's entry keeps them hidden and lets an erasure find them.
        """
        if not column.mask and not column.subject:
            return
        may_be_renamed = any(change.change == "added" for change in changes)
        if column.default is not None and not may_be_renamed:
            return  # The entry stays.
        protection = "mask" if column.mask else "subject"
        drop = drop_command(self._engine.project, self._entity, column.name)
        raise ContractError(
            f"Nothing was changed. The result lacks {column.name}, which has a {protection} that "
            f"would be lost. If it has a new name, rename its entry in {self._entity.name} and "
            f"give it renamed_from. If it is gone, delete its entry and remove any stored values "
            f"with {drop}. If its default fills it, declare the new columns yourself."
        )

    def _require_certain_absence(self, column: Column) -> None:
        """Raise ContractError if the result may lack a column only since an input is unwritten.

        An input with `merge_schema` may gain columns that a `*` passes on. The columns that Python
        gives may depend on any input's rows, as those of a pivot do.
        """
        query = self._entity.kind.parsed_query
        if query and "*" not in query.text.replace("(*)", ""):
            return
        for source in self._entity.inputs:
            known = self._engine.project.graph.known.get(source.key)
            is_open = known and known.table.is_flag_set("merge_schema")
            may_add_columns = is_open or self._entity.kind.python_flow
            if may_add_columns and not pin_input(self._engine, source):
                raise ContractError(
                    f"Nothing was changed. The result lacks {column.name}, but may have it once "
                    f"{source.key.entity} has a table. Run that first, or delete the column's "
                    "entry."
                )


def _choose_type(declared: Type, given: Type, retype: bool) -> Type:
    """Return the type to declare for a result column: the declared one, where a run casts to it.

    A STRUCT takes the result's fields, at any depth, since a run would leave out new ones.
    """
    if given == VOID or is_stored_alike(declared, given):
        return declared
    if declared.is_nested and declared.kind == given.kind:
        if declared.is_bare:
            return given if retype else declared
        declared_fields = {name.lower(): kind for name, kind in declared.fields}
        fields = []
        for name, kind in given.fields:
            fields.append(
                (name, _choose_type(declared_fields.get(name.lower(), kind), kind, retype))
            )
        return replace(given, fields=tuple(fields))
    try:
        Caster().cast("value", given, declared)
    except Incompatible:
        return given
    return given if retype else declared


def _edit_contract(
    project: Project, file: Path, steps: tuple[str | int, ...], changes: list[ColumnChange]
) -> bytes:
    """Return a contract's content with the changes made, once it is proved to differ in no more.

    Raises:
        ContractError: The text cannot be edited safely. The message lists the changes.
    """
    data = file.read_bytes()
    # Through JSON, so that the values which YAML's aliases share become separate copies.
    expected = json.loads(json.dumps(parse_document(decode_text(data), file), default=str))
    holder: Any = expected
    for step in steps[:-1]:
        holder = holder[step]
    entries = holder.get(steps[-1]) or []
    holder[steps[-1]] = entries
    text = ContractText(data, file.suffix.lower() == ".json", steps)
    try:
        for change in changes:
            _apply_change(change, text, entries)
        edited = parse_document(decode_text(text.encode()), file)
        if json.loads(json.dumps(edited, default=str)) != expected:
            raise UneditableText
    except (UneditableText, UnreadableDocument) as error:
        lines = [
            f"{project.label(file)}: nothing was changed, as its columns cannot be edited in "
            "place. That is so where YAML's & and * share them. Write them out as a plain list, "
            "or make these changes yourself:",
            *(f"  {change}" for change in changes),
        ]
        raise ContractError("\n".join(lines)) from error
    return text.encode()


def _apply_change(change: ColumnChange, text: ContractText, entries: list[Document]) -> None:
    """Make one change both in a contract's text and in the list of its entries."""
    if change.change == "added":
        if entries:
            text.insert_entry(change.position, change.keys)
        else:
            text.start_list(change.keys)
        entries.insert(change.position, dict(change.keys))
    elif change.change == "removed":
        text.remove_entry(change.position)
        del entries[change.position]
    else:
        for key, value in change.keys.items():
            text.set_key(change.position, key, value)
        entries[change.position].update(change.keys)


def _list_errors_afterwards(before: Project, entity: Entity) -> list[Finding]:
    """Return the entity's errors in the files as they are now, and any new error elsewhere.

    Among them are the checks, keys and readers that name a removed column.
    """
    after = inspect_project(before.settings.root, before.settings.env)
    report = evaluate(after)
    own = report.get_own_findings(entity.key)
    known = {(finding.file, finding.message) for finding in evaluate(before).findings}
    return [
        finding
        for finding in report.findings
        if finding.severity == "error"
        and (finding in own or (finding.file, finding.message) not in known)
    ]
