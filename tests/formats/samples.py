"""Files as other tools write them."""

import io
import zipfile

import fastavro
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq


def parquet(**columns):
    pq.write_table(pa.table(columns), target := io.BytesIO())
    return target.getvalue()


def avro_of(types, *records):
    schema = {
        "type": "record",
        "name": "row",
        "fields": [{"name": n, "type": kind} for n, kind in types.items()],
    }
    fastavro.writer(target := io.BytesIO(), schema, records, codec="deflate")
    return target.getvalue()


def zipped(members):
    with zipfile.ZipFile(target := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return target.getvalue()


def xlsx(**sheets):
    """A sheet is its rows, or its cells by address."""
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.__setitem__(row, rows[row]) if isinstance(rows, dict) else sheet.append(row)
    book.save(target := io.BytesIO())
    return target.getvalue()


def avro(type, *values):
    return avro_of({"id": type}, *({"id": value} for value in values))
