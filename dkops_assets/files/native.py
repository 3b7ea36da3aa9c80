"""Checks Parquet and Avro files, so that one damaged file does not fail Spark's scan of them all."""

import json
from typing import IO, Any

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq

from dkops_assets.contracts.table import MAX_COLUMNS
from dkops_assets.contracts.types import MAX_NESTING
from dkops_assets.files.content import binary_kind, head_of, size_of, text_kind, wrong_kind
from dkops_assets.files.limits import UnreadableFile

_MAGIC = {"parquet": b"PAR1", "avro": b"Obj\x01"}
_SYNC_SIZE = 16


def inspect_native(content: IO[bytes], format: str) -> tuple[str, int]:
    """A text that is equal for files of one schema, and the number of records."""
    head = head_of(content)
    if not head.startswith(_MAGIC[format]):
        raise wrong_kind(binary_kind(head) or text_kind(head) or "text or unknown data", format)
    try:
        return _parquet(content) if format == "parquet" else _avro(content)
    except (pa.ArrowException, OSError, ValueError, EOFError, LookupError, TypeError, RecursionError) as error:
        raise UnreadableFile(f"the {format.title()} file is cut short or damaged. Deliver it again") from error


def avro_schema(content: IO[bytes]) -> Any:
    """Leaves the stream at the sync marker that ends the header."""
    content.seek(len(_MAGIC["avro"]))
    metadata: Any = fastavro.schemaless_reader(content, {"type": "map", "values": "bytes"}, None)
    return json.loads(metadata["avro.schema"])


def _parquet(content: IO[bytes]) -> tuple[str, int]:
    file = pq.ParquetFile(content, page_checksum_verification=True, pre_buffer=False, buffer_size=2**20)
    schema = file.schema_arrow
    _check_shape(schema.names, max((_arrow_depth(field.type) for field in schema), default=0))
    records = sum(batch.num_rows for batch in file.iter_batches(batch_size=8192, use_threads=False))
    leaves = [(leaf.path, leaf.physical_type, str(leaf.logical_type)) for leaf in file.schema]
    return str(leaves), records


def _arrow_depth(type: pa.DataType) -> int:
    return max((1 + _arrow_depth(type.field(index).type) for index in range(type.num_fields)), default=0)


def _avro(content: IO[bytes]) -> tuple[str, int]:
    """Walks the blocks without unpacking them, so that every codec of Spark's is accepted."""
    size = size_of(content)
    schema = avro_schema(content)
    if not isinstance(schema, dict) or schema.get("type") != "record":
        raise UnreadableFile("the Avro file holds single values, not records")
    _check_shape([field["name"] for field in schema["fields"]], _avro_depth(schema) - 1)
    sync, records = content.read(_SYNC_SIZE), 0
    while content.tell() < size:
        count: Any = fastavro.schemaless_reader(content, "long", None)
        length: Any = fastavro.schemaless_reader(content, "long", None)
        if count < 0 or not 0 <= length <= size:
            raise ValueError("a block has an impossible size")
        content.seek(length, 1)
        if content.read(_SYNC_SIZE) != sync:
            raise ValueError("a block does not end with the sync marker")
        records += count
    if len(sync) < _SYNC_SIZE:
        raise ValueError("the header is incomplete")
    return json.dumps(schema, sort_keys=True), records


def _avro_depth(schema: Any) -> int:
    if isinstance(schema, list):
        return max(map(_avro_depth, schema), default=0)
    if not isinstance(schema, dict):
        return 0
    inner = [field["type"] for field in schema.get("fields", ())] or schema.get("items") or schema.get("values")
    return 1 + _avro_depth(inner) if inner else 0


def _check_shape(names: list[str], depth: int) -> None:
    if len(names) > MAX_COLUMNS:
        raise UnreadableFile(f"the file has {len(names):,} columns; the limit is {MAX_COLUMNS:,}")
    if depth > MAX_NESTING:
        raise UnreadableFile(f"the file's columns are nested more than {MAX_NESTING} levels deep")
    if len({name.lower() for name in names}) < len(names):
        raise UnreadableFile("two of the file's columns have the same name. Rename one")
