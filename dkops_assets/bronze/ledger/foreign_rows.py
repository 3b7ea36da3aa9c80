"""Rows that another tool loaded into a Bronze table. They have no delivery number, so no delivery can replace them."""

from urllib.parse import unquote

from dkops_assets.bronze.delivery import Refusal
from dkops_assets.bronze.landing.listing import Listing
from dkops_assets.engine.sql import literal
from dkops_assets.graph.technical_columns import FILE_ID, SOURCE_FILE
from dkops_assets.state.ledger.model import Ledger
from dkops_assets.state.view import TableView
from dkops_assets.tables.snapshot import address


def refuse_foreign_rows(view: TableView[Ledger], listing: Listing, names: list[str]) -> None:
    """Raise Refusal if the table still has another tool's rows of these files, which are to be replaced."""
    if not names or not view.table or not view.table.column(SOURCE_FILE):
        return
    is_foreign = f"{FILE_ID} IS NULL"
    found = view.table.query(f"SELECT DISTINCT {SOURCE_FILE} AS path FROM t WHERE {is_foreign}")
    stored = [row["path"] for row in found if row["path"]]
    paths = {name: _paths_of(name, listing, stored) for name in names}
    labels = [listing.label(name) for name in names if paths[name]]
    if not labels:
        return
    listed = ", ".join(literal(path) for name in names for path in paths[name])
    statement = f"DELETE FROM {address(view.table.place)} WHERE {is_foreign} AND {SOURCE_FILE} IN ({listed})"
    raise Refusal(
        f"{view.entity.name}: nothing was written. {', '.join(labels)} changed, and cannot replace the rows that "
        f"another tool loaded.\nDelete them in Spark, and run again: {statement}\n"
        f'To keep them beside the new rows, set "source.on_change": "append" in {view.contract_file}.',
        (),
        labels,
    )


def _paths_of(name: str, listing: Listing, stored: list[str]) -> list[str]:
    """Return the stored paths, which are URLs, that stand for a file. The feed's folder may have moved since."""
    in_feed = [path for path in stored if unquote(path).endswith(f"/{listing.label(name)}")]
    if in_feed:
        return in_feed
    folder = listing.root.rpartition("/")[2]
    return [
        path
        for path in stored
        if unquote(path).endswith(f"/{name}") and f"/{folder}/" not in unquote(path)
    ]
