"""The flow contract (`settings.yaml`), and the contract of a consumer."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field

from dkops_assets.contracts.models.base import Cron, Lower, Model, Name, Names, Segment
from dkops_assets.contracts.models.table import TableKeys, TypeText
from dkops_assets.errors import did_you_mean

PATH_COLUMN = re.compile(r"\{column\.([^{}]+)\}")


class InputColumn(Model):
    name: Name
    """The column's name."""
    type: TypeText | None = None
    """The type that the reader needs."""


def _as_input_columns(value: Any) -> Any:
    entries = value if isinstance(value, list | tuple) else [value]
    return [
        entry if isinstance(entry, dict | InputColumn) else {"name": entry} for entry in entries
    ]


InputColumns = Annotated[
    tuple[InputColumn, ...],
    BeforeValidator(_as_input_columns, json_schema_input_type=list[str | InputColumn] | str),
]


class FlowInput(Model):
    entity: Segment
    """The entity that is read."""
    domain: Segment | None = None
    """Its domain. Default: the first segment of `path`, else the reader's own."""
    tier: str | None = None
    """Its tier, for the contract's readers."""
    path: Name | None = None
    """Its path in the lake, which must be the producer's."""
    format: Annotated[str | None, Lower] = None
    """Its format, which must be the producer's."""
    columns: InputColumns | None = None
    """The columns that are read: names, or entries with a name and a type."""
    slice: dict[Name, Name] = Field(default={})
    """For each column in an output's `slice_by`, SQL that gives it for a row of this input."""
    description: str = ""
    """For the contract's readers."""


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


# Each mode also has a class in `gold/modes/`, which plans its writes.
ModeName = Literal["overwrite", "upsert", "slices"]
MODE_TRAITS: dict[ModeName, ModeTraits] = {
    "overwrite": ModeTraits(),
    "upsert": ModeTraits(
        needs=("merge_keys",), takes=("delete_missing",), matches_stored_rows=True
    ),
    "slices": ModeTraits(needs=("slice_by",)),
}

# The output's keys that only some modes accept, each with the pronoun by which messages call it.
_MODE_KEYS = {"merge_keys": "them", "delete_missing": "it", "slice_by": "it"}


class FlowOutput(TableKeys):
    entity: Segment
    """The entity that is written, starting with its tier."""
    tier: Annotated[str | None, Lower] = None
    """bronze, silver or gold."""
    name: Segment | None = None
    """The table's name in a catalog. Default: the entity without its tier."""
    description: str = ""
    """Shown in Dagster."""
    path: Name | None = None
    """`<domain>/<tier>/<flow>/<dataset>`, relative to the lake."""
    format: Annotated[str, Lower] = "delta"
    """`delta`, unless the output is produced elsewhere."""
    partition_by: Names = ()
    """Partition columns."""
    contract: Name | None = None
    """A table contract that describes the output, relative to this file."""
    sql: Name | None = None
    """A file with one query."""
    python: Name | None = None
    """`file.py:function`."""
    mode: Annotated[ModeName, Lower] = "overwrite"
    """How the result is written."""
    merge_keys: Names = ()
    """The keys of an upsert."""
    slice_by: Names = ()
    """With `mode: slices`, the columns whose values name a slice."""
    delete_missing: bool | None = None
    """Whether an upsert deletes the keys that the result no longer has. Default: the run fails if there are any."""
    schedule: Cron | None = None
    """Also rebuild at these times."""

    @property
    def mode_traits(self) -> ModeTraits:
        return MODE_TRAITS[self.mode]

    @property
    def mode_columns(self) -> tuple[str, ...]:
        """The columns by which the mode finds the stored rows that a write replaces."""
        return (*self.slice_by, *self.merge_keys)

    @property
    def may_keep_missing_rows(self) -> bool:
        """Whether the table may hold rows that the flow's result no longer has.

        That is so unless the contract says to delete them. It also holds while `delete_missing`
        is not set, because the table may have kept rows under an earlier contract.
        """
        return self.mode_traits.matches_stored_rows and not self.delete_missing

    @property
    def keeps_missing_rows(self) -> bool:
        """Whether the contract has chosen to keep the rows that the flow's result no longer has."""
        return self.mode_traits.matches_stored_rows and self.delete_missing is False

    @property
    def keys_of_kept_rows(self) -> tuple[str, ...]:
        """The columns that identify the rows which the table may keep. Empty if it keeps none."""
        if self.delete_missing:
            return ()
        return self.merge_keys

    def flow_mistakes(self) -> Iterator[str]:
        if self.sql and self.python:
            yield 'python: an output has "sql" or "python", not both.'
        if self.python and not self.python.rpartition(":")[0].endswith(".py"):
            yield f'python: "{self.python}" must look like "build.py:function".'
        if (self.sql or self.python) and self.format != "delta":
            yield f'format: a flow that runs here writes "delta", not "{self.format}".'
        if (self.sql or self.python) and not (self.columns or self.contract):
            yield 'columns: declare them, or name a table contract in "contract".'
        yield from self._mode_mistakes()

    def _mode_mistakes(self) -> Iterator[str]:
        """Yield a mistake for each key that the mode needs and lacks, or has and does not take."""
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
    """One of the consumer's inputs."""
    format: Annotated[Literal["json", "jsonl", "csv", "parquet"], Lower]
    """`json` is one array."""
    path: Name
    """The file, relative to this one. With `{column.NAME}` in it, each value of that column has a file."""
    order_by: Names = ()
    """The columns that the rows are sorted by, before the primary key and all the others."""
    escape_formulas: bool = True
    """In CSV, puts `'` before text that a spreadsheet would run."""

    @property
    def path_columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(PATH_COLUMN.findall(self.path)))


class DataContract(Model):
    inputs: tuple[FlowInput, ...] = ()
    """What is read."""
    outputs: tuple[FlowOutput, ...] = ()
    """What is written. A consumer has none."""
    exports: tuple[Export, ...] = ()
    """The files that are written for a consumer."""
    description: str = ""
    """Shown in Dagster and on the map."""
    owner: str = ""
    """The owner of the consumer, or of outputs that name none."""
    schedule: Cron | None = None
    """Also rebuild every output at these times."""

    def flow_mistakes(self) -> Iterator[str]:
        if self.exports:
            yield "exports: only a consumer has them. Move them to a file under consumers/."
        wanted = [name for output in self.outputs for name in output.slice_by]
        for source in self.inputs if wanted else ():
            for name in source.slice:
                if name.lower() not in map(str.lower, wanted):
                    hint = did_you_mean(name, wanted)
                    yield f'inputs.{source.entity}.slice: "{name}" is in no output\'s "slice_by".{hint}'


class FlowDependencies(Model):
    called_by: Names = ()
    """Files that call this flow, as `path/in/domain.py:function`."""


class FlowContract(Model):
    model_config = ConfigDict(extra="ignore")  # the other top-level keys belong to the user

    data_contract: DataContract | None = None
    """Inputs and outputs."""
    flow_dependencies: FlowDependencies = Field(default_factory=FlowDependencies)
    """Who calls the flow."""
