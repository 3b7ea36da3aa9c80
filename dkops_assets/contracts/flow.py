"""The flow contract (`settings.yaml`), and the contract of a consumer."""

from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import ConfigDict

from dkops_assets.contracts.base import Cron, Lower, Model, Name, Names, Segment
from dkops_assets.contracts.table import TableKeys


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
    columns: Names | None = None
    """The columns that are read."""
    description: str = ""
    """For the contract's readers."""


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
    mode: Annotated[Literal["overwrite", "upsert"], Lower] = "overwrite"
    """How the result is written."""
    merge_keys: Names = ()
    """The keys of an upsert."""
    delete_missing: bool | None = None
    """Whether an upsert deletes the keys that the result no longer has. Default: it keeps them, and warns."""
    schedule: Cron | None = None
    """Also rebuild at these times."""

    def flow_mistakes(self) -> Iterator[str]:
        if self.sql and self.python:
            yield 'python: an output has "sql" or "python", not both.'
        if self.python and not self.python.rpartition(":")[0].endswith(".py"):
            yield f'python: "{self.python}" must look like "build.py:function".'
        if (self.sql or self.python) and self.format != "delta":
            yield f'format: a flow that runs here writes "delta", not "{self.format}".'
        if (self.sql or self.python) and not (self.columns or self.contract):
            yield 'columns: declare them, or name a table contract in "contract".'
        if self.mode == "upsert" and not self.merge_keys:
            yield "merge_keys: an upsert needs them."
        if self.mode != "upsert" and self.merge_keys:
            yield 'merge_keys: only "mode: upsert" takes them.'
        if self.mode != "upsert" and self.delete_missing is not None:
            yield 'delete_missing: only "mode: upsert" takes it.'


class DataContract(Model):
    inputs: tuple[FlowInput, ...] = ()
    """What is read."""
    outputs: tuple[FlowOutput, ...] = ()
    """What is written. A consumer has none."""
    description: str = ""
    """Shown in Dagster and on the map."""
    owner: str = ""
    """The owner of the consumer, or of outputs that name none."""
    schedule: Cron | None = None
    """Also rebuild every output at these times."""


class FlowDependencies(Model):
    called_by: Names = ()
    """Files that call this flow, as `path/in/domain.py:function`."""


class FlowContract(Model):
    model_config = ConfigDict(extra="ignore")  # the other top-level keys belong to the user

    data_contract: DataContract | None = None
    """Inputs and outputs."""
    flow_dependencies: FlowDependencies = FlowDependencies()
    """Who calls the flow."""
