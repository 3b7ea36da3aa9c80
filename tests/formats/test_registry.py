"""A file format's class answers for it everywhere, and costs `dkops check` nothing."""

import io
import subprocess
import sys

import pytest

from dkops_assets.authoring.inference.survey import survey_file
from dkops_assets.contracts.models.source import Source
from dkops_assets.formats.content.skipped_names import looks_like_data
from dkops_assets.formats.registry import FORMATS
from tests.formats.samples import avro, parquet


def test_loading_a_contract_loads_no_reader():
    script = "import sys, dkops_assets.contracts.models.source; print(*sys.modules)"
    result = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    heavy = {"pyarrow", "numpy", "fastavro", "python_calamine", "charset_normalizer", "pyspark"}
    assert heavy.isdisjoint(result.stdout.split())


@pytest.mark.parametrize("file_format", FORMATS.values(), ids=FORMATS)
def test_a_contract_can_name_each_format_and_its_keys(file_format):
    assert Source(format=file_format.name).file_format is file_format
    assert set(file_format.source_keys) <= set(Source.model_fields)
    assert file_format.locating_key in (None, *file_format.source_keys)
    assert all(looks_like_data(f"orders.{suffix}") for suffix in file_format.suffixes)


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (b'{"id": 1}', "json"),
        (b"id\n1\n", "csv"),
        (b"PAR1,PAR2\n1,2\n", "csv"),
        (parquet(id=[1]), "parquet"),
        (avro("long", 1), "avro"),
    ],
    ids=["json", "csv", "csv that starts like parquet", "parquet", "avro"],
)
def test_infer_tells_the_format_from_the_content(content, name):
    (survey,) = survey_file("file", io.BytesIO(content))
    assert (survey.format.name, survey.records) == (name, 1)
