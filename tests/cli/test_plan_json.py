"""What `plan --json` and `apply --json` say about a step."""

from dkops_assets.cli.commands.plan_output import TableReport, _table_json
from dkops_assets.cli.invocation import Invocation
from dkops_assets.contracts.types.spark_types import VOID
from dkops_assets.operations.plan import TablePlan
from dkops_assets.tables.schema.steps import Step
from dkops_assets.tables.snapshot import StoredColumn


def test_a_secret_in_a_new_columns_comment_is_hidden(shop):
    shop.bronze("a", "id LONG")
    column = StoredColumn("note", VOID, comment="hunter2")
    step = Step("add note", sql="COMMENT 'hunter2'", appended=(column,))
    report = TableReport(shop.project().entity("bronze_a"), TablePlan(steps=[step]))
    invocation = Invocation(None, None, True, False, lambda text: text.replace("hunter2", "***"))
    entry = _table_json(invocation, report)
    assert "hunter2" not in str(entry)
    assert entry["steps"][0]["appended"] == ["note"]
