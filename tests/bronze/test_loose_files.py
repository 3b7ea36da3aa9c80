"""Files without a contract, as `dkops diff` reads them."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dkops_assets.bronze.staging.loose_files import read_loose_files
from dkops_assets.errors import DataError
from dkops_assets.tables.staging import Staging
from tests.formats.test_workbook_details import SALES, xlsx_with_tables


@pytest.mark.spark
def test_bytes_that_no_text_column_can_hold_are_refused_with_their_file(shop, tmp_path):
    folder = tmp_path / "files"
    folder.mkdir()
    for name, town in (("1", "Jaén"), ("2", "Jaén".encode("latin-1"))):
        pq.write_table(pa.table({"town": [town]}), folder / f"{name}.parquet")
    shop.bronze("makes_it_a_project", "id LONG")
    engine = shop.engine()
    files = sorted(engine.storage.list(str(folder)), key=lambda file: file.name)
    with pytest.raises(DataError, match=r"2\.parquet: town: is not a STRING \(1 row\)"):
        read_loose_files(Staging(engine, str(tmp_path / "staging")), files, "parquet", {})


@pytest.mark.spark
@pytest.mark.parametrize("format", ["csv", "xlsx"])
def test_a_row_of_totals_is_compared_like_any_other(shop, tmp_path, format):
    folder = tmp_path / "files"
    folder.mkdir()
    contents = {
        "csv": b"shop,units\nnorth,10\nsouth,20\nTotal,30\n",
        "xlsx": xlsx_with_tables(SALES, {"B2:C5": 1}),
    }
    (folder / f"sales.{format}").write_bytes(contents[format])
    shop.bronze("makes_it_a_project", "id LONG")
    engine = shop.engine()
    files = list(engine.storage.list(str(folder)))
    frame = read_loose_files(Staging(engine, str(tmp_path / "staging")), files, format, {})
    assert frame.count() == 3
