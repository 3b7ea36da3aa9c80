"""The class that reads each value of `source.format`."""

from dkops_assets.formats.binary.avro import AvroFormat
from dkops_assets.formats.binary.parquet import ParquetFormat
from dkops_assets.formats.csv.reader import CsvFormat
from dkops_assets.formats.file_format import FileFormat
from dkops_assets.formats.json.reader import JsonFormat
from dkops_assets.formats.workbooks.reader import WorkbookFormat

FORMATS: dict[str, type[FileFormat]] = {
    "csv": CsvFormat,
    "json": JsonFormat,
    "xlsx": WorkbookFormat,
    "xls": WorkbookFormat,
    "ods": WorkbookFormat,
    "parquet": ParquetFormat,
    "avro": AvroFormat,
}
