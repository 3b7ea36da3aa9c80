"""The models of a flow contract (`settings.yaml`), and of a consumer's contract.

Each field is a key that users write, and its docstring is its row in the manual's tables. This is
also the one place that says what an output's `mode` means for code below `gold/`.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field

from dkops_assets.contracts.models.base import Cron, Lower, Model, Name, Names, Segment
from dkops_assets.contracts.models.table import TableKeys, TypeText
from dkops_assets.errors import did_you_mean

# Matches `{column.NAME}` in an export's path. Its one group is the name.
PATH_COLUMN = re.compile(r"\{column\.([^{}]+)\}")


class InputColumn(Model):
    name: Name
    """The name of the column."""
    type: TypeText | None = None
    """The type that the reader needs the column to have."""


def _expand_input_columns(value: Any) -> Any:
    """Return an input's `columns` as a list of entries, before they are validated.

    Users may write one column without a list, and a bare name instead of `{"name": ...}`.
    """
    if not isinstance(value, list | tuple):
        value = [value]
    entries: list[Any] = []
    for entry in value:
        if isinstance(entry, dict | InputColumn):
            entries.append(entry)
        else:
            entries.append({"name": entry})
    return entries


InputColumns = Annotated[
    tuple[InputColumn, ...],
    BeforeValidator(_expand_input_columns, json_schema_input_type=list[str | InputColumn] | str),
]


class FlowInput(Model):
    entity: Segment
    """The entity that is read."""
    domain: Segment | None = None
    """The entity's domain. The default is the first segment of `path`, or else the reader's own."""
    tier: str | None = None
    """The entity's tier. It is only a note for people who read the contract."""
    path: Name | None = None
    """The entity's path in the lake. It must be the path that its producer writes."""
    format: Annotated[str | None, Lower] = None
    """The entity's format. It must be the format that its producer writes."""
    columns: InputColumns | None = None
    """The columns that are read. Each is a name, or an entry with a name and a type."""
    slice: dict[Name, Name] = Field(default={})
    """For each `slice_by` column of an output, the SQL that gives it from a row of this input."""
    description: str = ""
    """A note on the input, for people who read the contract."""


@dataclass(frozen=True)
class ModeTraits:
    """What the code below `gold/` must know of an output's `mode`.

    Attributes:
        needs: The output's keys without which the mode cannot work.
        takes: The further keys that the mode accepts, and other modes refuse.
        matches_stored_rows: The write compares the flow's result with the table's rows. So it can
            leave rows in the table that the result lacks, unless `delete_missing` is true.
    """

    needs: tuple[str, ...] = ()
    takes: tuple[str, ...] = ()
    matches_stored_rows: bool = False


# Each mode that writes also has a class in `gold/modes/`, which plans those writes.
ModeName = Literal["overwrite", "upsert", "slices", "view"]
MODE_TRAITS: dict[ModeName, ModeTraits] = {
    "overwrite": ModeTraits(),
    "upsert": ModeTraits(
        needs=("merge_keys",), takes=("delete_missing",), matches_stored_rows=True
    ),
    "slices": ModeTraits(needs=("slice_by",)),
    "view": ModeTraits(),
}

# The output's keys that only some modes accept, each with the pronoun by which messages call it.
_MODE_KEYS = {"merge_keys": "them", "delete_missing": "it", "slice_by": "it"}


class FlowOutput(TableKeys):
    entity: Segment
    """The entity that is written. Its name starts with its tier."""
    tier: Annotated[str | None, Lower] = None
    """The entity's tier: `bronze`, `silver` or `gold`."""
    name: Segment | None = None
    """The table's name in a catalog. The default is the entity's name without its tier."""
    description: str = ""
    """The description that Dagster shows for the table."""
    path: Name | None = None
    """The table's path in the lake, in the form `<domain>/<tier>/<flow>/<dataset>`."""
    format: Annotated[str, Lower] = "delta"
    """The table's format. It must be `delta`, unless another tool produces the output."""
    partition_by: Names = ()
    """The columns by which the table is partitioned."""
    contract: Name | None = None
    """The path of a table contract that describes the output, relative to this file."""
    sql: Name | None = None
    """The file with the one query that gives the table's rows."""
    python: Name | None = None
    """The function that returns the table's rows, written as `file.py:function`."""
    mode: Annotated[ModeName, Lower] = "overwrite"
    """Whether a run replaces the table, merges rows by key, or replaces the changed slices.
    A `view` is not stored: whatever reads it evaluates its query."""
    merge_keys: Names = ()
    """With `mode: upsert`, the columns that identify a row."""
    slice_by: Names = ()
    """With `mode: slices`, the columns whose values name a slice."""
    delete_missing: bool | None = None
    """With `mode: upsert`, whether to delete the rows whose keys the result no longer has.
    If this is not set, a run that finds such rows fails."""
    schedule: Cron | None = None
    """A cron expression for times at which the table is rebuilt even if no input changed."""

    @property
    def mode_traits(self) -> ModeTraits:
        return MODE_TRAITS[self.mode]

    @property
    def mode_columns(self) -> tuple[str, ...]:
        """The columns by which the mode finds the stored rows that a write replaces.

        They are `slice_by` under `mode: slices` and `merge_keys` under `mode: upsert`. An overwrite
        has none.
        """
        return (*self.slice_by, *self.merge_keys)

    @property
    def may_keep_missing_rows(self) -> bool:
        """Whether the table may hold rows that the flow's result no longer has.

        This is true for an upsert, unless `delete_missing` is true. An unset `delete_missing`
        counts too, because the table may have kept rows under an earlier contract.
        """
        return self.mode_traits.matches_stored_rows and not self.delete_missing

    @property
    def keeps_missing_rows(self) -> bool:
        """Whether the contract has chosen to keep the rows that the flow's result no longer has.

        Only an upsert with an explicit `delete_missing: false` has. Compare
        `may_keep_missing_rows`, which is also true while that key is unset.
        """
        return self.mode_traits.matches_stored_rows and self.delete_missing is False

    @property
    def keys_of_kept_rows(self) -> tuple[str, ...]:
        """The `merge_keys` of an upsert that may keep rows which its result lacks, or else `()`."""
        if self.delete_missing:
            return ()
        return self.merge_keys

    def flow_mistakes(self) -> Iterator[str]:
        """Yield a message for each of the output's keys that does not fit with the others."""
        has_code = self.sql or self.python
        if self.sql and self.python:
            yield 'python: an output has "sql" or "python", not both.'
        if self.python and not self.python.rpartition(":")[0].endswith(".py"):
            yield f'python: "{self.python}" must look like "build.py:function".'
        if has_code and self.format != "delta":
            yield f'format: a flow that runs here writes "delta", not "{self.format}".'
        yield from self._mode_mistakes()

    def _mode_mistakes(self) -> Iterator[str]:
        """Yield a mistake for each key that the output's `mode` requires but lacks, or forbids.

        For example, `mode: upsert` requires `merge_keys`, and forbids `slice_by`.
        """
        for key, pronoun in _MODE_KEYS.items():
            is_set = getattr(self, key) not in ((), None)
            if key in self.mode_traits.needs and not is_set:
                subject = "an upsert" if self.mode == "upsert" else f'"mode: {self.mode}"'
                yield f"{key}: {subject} needs {pronoun}."
            takers = _find_modes_taking(key)
            if is_set and self.mode not in takers:
                modes = " or ".join(f'"mode: {mode}"' for mode in takers)
                yield f"{key}: only {modes} takes {pronoun}."


def _find_modes_taking(key: str) -> list[ModeName]:
    """Return the modes that accept this key of an output."""
    return [mode for mode, traits in MODE_TRAITS.items() if key in traits.needs + traits.takes]


class Export(Model):
    source: Name = Field(alias="from")
    """The input of the consumer whose rows are exported."""
    format: Annotated[Literal["json", "jsonl", "csv", "parquet"], Lower]
    """The format of the files. A `json` file holds one array of all its rows."""
    path: Name
    """The path of the exported file, relative to this one. If it holds `{column.NAME}`, each
    value of that column gets a file of its own."""
    order_by: Names = ()
    """The columns to sort the rows by. Ties go by the primary key, then by all other columns."""
    escape_formulas: bool = True
    """Whether a CSV file gets `'` before each text that a spreadsheet would run as a formula."""

    @property
    def path_columns(self) -> tuple[str, ...]:
        """The columns that `path` names as `{column.NAME}`, each once."""
        return tuple(dict.fromkeys(PATH_COLUMN.findall(self.path)))


class DataContract(Model):
    inputs: tuple[FlowInput, ...] = ()
    """The tables that the flow or the consumer reads."""
    outputs: tuple[FlowOutput, ...] = ()
    """The tables that the flow writes. A consumer has none."""
    exports: tuple[Export, ...] = ()
    """The files that are written for a consumer."""
    description: str = ""
    """The description that Dagster and the data map show."""
    owner: str = ""
    """The owner of the consumer, or of each output that names no owner of its own."""
    schedule: Cron | None = None
    """A cron expression for times at which every output is rebuilt even if no input changed."""

    def flow_mistakes(self) -> Iterator[str]:
        """Yield a message for each key that is wrong in a flow's contract, given its outputs."""
        if self.exports:
            yield "exports: only a consumer has them. Move them to a file under consumers/."
        yield from self._slice_mistakes()

    def _slice_mistakes(self) -> Iterator[str]:
        """Yield a message for each column in an input's `slice` that no output is sliced by."""
        slice_columns: list[str] = []
        for output in self.outputs:
            slice_columns += output.slice_by
        if not slice_columns:
            return
        lower_names = {name.lower() for name in slice_columns}
        for source in self.inputs:
            for name in source.slice:
                if name.lower() not in lower_names:
                    yield (
                        f'inputs.{source.entity}.slice: "{name}" is in no output\'s "slice_by".'
                        f"{did_you_mean(name, slice_columns)}"
                    )


class FlowDependencies(Model):
    called_by: Names = ()
    """The functions that call this flow, each written as `path/in/domain.py:function`."""


class FlowContract(Model):
    model_config = ConfigDict(extra="ignore")  # The other top-level keys belong to the user.

    data_contract: DataContract | None = None
    """The tables that the flow reads and writes."""
    flow_dependencies: FlowDependencies = Field(default_factory=FlowDependencies)
    """The code that calls the flow."""
