"""Values are not dropped for a misspelt name, and a message without values names its column."""

import pytest

from dkops_assets.contracts.models.checks import Check
from dkops_assets.contracts.models.table import TableKeys
from dkops_assets.contracts.types.spark_types import parse_type
from dkops_assets.errors import SchemaError
from dkops_assets.validation.frame_fit import fit_columns, fit_frame
from dkops_assets.validation.references import build_orphan_rule
from dkops_assets.validation.rules import Breach


@pytest.mark.parametrize(
    ("given", "is_refused"), [("Post_Code", True), ("postcod", True), ("country", False)]
)
def test_a_field_is_not_dropped_beside_a_missing_one_like_it(given, is_refused):
    table = TableKeys.model_validate(
        {"columns": [{"name": "to", "type": "ARRAY<STRUCT<n: INT, postcode: STRING>>"}]}
    )
    fit = fit_columns(table, {"to": parse_type(f"ARRAY<STRUCT<n: INT, {given}: STRING>>")})
    refusal = (
        f'to.element.postcode: is missing, and "{given}" would be dropped. '
        "Rename that, or leave it out."
    )
    assert fit.problems == ([refusal] if is_refused else [])


def test_a_default_does_not_stand_in_for_a_misspelt_column(spark):
    table = TableKeys.model_validate(
        {"columns": [{"name": "channel", "type": "STRING", "default": "'web'"}]}
    )
    with pytest.raises(SchemaError, match='channel: is missing, and "chanel" would be dropped'):
        fit_frame(spark.sql("SELECT 'shop' AS chanel"), table, "gold_orders")


def test_an_orphan_that_waits_is_named_by_its_column():
    check = Check.model_validate(
        {"name": "known", "columns": ["buyer"], "references": "silver_people.id"}
    )
    rule = build_orphan_rule(check, "missing", ())
    assert str(Breach(rule, 2, (), ())) == "known: buyer is not in silver_people.id (2 rows)"
