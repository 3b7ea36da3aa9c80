"""The governance rule that a query gives no column which its table would leave out."""

from collections.abc import Iterator

from dkops_assets.governance.review import Breach, Review, make_table_breach
from dkops_assets.graph.commands import sync_command
from dkops_assets.graph.sql.certain_errors import list_certain_result_names


def check_columns_declared(review: Review) -> Iterator[Breach]:
    """Yield a breach for each SQL flow whose result has columns that are not declared."""
    for entity in review.entities:
        query = entity.kind.parsed_query
        table = entity.table
        if not query or entity.external or not table.columns or table.is_flag_set("merge_schema"):
            continue
        taken = {column.name.lower() for column in table.columns}
        taken |= {column.renamed_from.lower() for column in table.columns if column.renamed_from}
        names = list_certain_result_names(entity, query, review.graph.entities)
        undeclared = [name for name in names if name.lower() not in taken]
        if undeclared:
            message = (
                f"The query gives {', '.join(undeclared)}, which {entity.name} does not declare "
                f"and so leaves out. Run {sync_command(review.project, entity)}, or select only "
                "the declared columns."
            )
            yield make_table_breach(entity, message, "columns")
