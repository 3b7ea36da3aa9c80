"""Guards the rows that another tool loaded into a Bronze table.

Such rows have no delivery number, so no delivery can replace them. A load that should replace them
is refused, with the SQL that deletes them by hand.
"""

from urllib.parse import unquote

from dkops_assets.bronze.delivery import Refusal
from dkops_assets.bronze.landing.listing import Listing
from dkops_assets.engine.sql import quote_literal
from dkops_assets.graph.technical_columns import FILE_ID, SOURCE_FILE
from dkops_assets.state.ledger.model import Ledger
from dkops_assets.state.view import TableView
from dkops_assets.tables.snapshot import sql_address


def refuse_foreign_rows(view: TableView[Ledger], listing: Listing, names: list[str]) -> None:
    """Raise Refusal if the table still has another tool's rows of files that are to replace them.

    Args:
        listing: The listing of Landing that the files come from.
        names: The files, which the ledger knows as loaded by another tool.
    """
    if not names or not view.table or not view.table.column(SOURCE_FILE):
        return
    is_foreign = f"{FILE_ID} IS NULL"
    rows = view.table.query(f"SELECT DISTINCT {SOURCE_FILE} AS path FROM t WHERE {is_foreign}")
    stored_urls = [row["path"] for row in rows if row["path"]]
    labels = []
    urls = []
    for name in names:
        urls_of_file = _find_urls_of_file(name, listing, stored_urls)
        if urls_of_file:
            labels.append(listing.label(name))
            urls += urls_of_file
    if not labels:
        return

    url_list = ", ".join(quote_literal(url) for url in urls)
    statement = (
        f"DELETE FROM {sql_address(view.table.place)} "
        f"WHERE {is_foreign} AND {SOURCE_FILE} IN ({url_list})"
    )
    message = (
        f"{view.entity.name}: nothing was written. {', '.join(labels)} changed, and cannot replace "
        "the rows that another tool loaded.\n"
        f"Delete them in Spark, and run again: {statement}\n"
        'To keep them beside the new rows, set "source.on_change": "append" '
        f"in {view.contract_file}."
    )
    raise Refusal(message, checks=(), files=labels)


def _find_urls_of_file(name: str, listing: Listing, stored_urls: list[str]) -> list[str]:
    """Return the values of `_source_file` that stand for one file of the feed.

    For `a.csv` in the feed `orders`, those are the URLs that end in `/orders/a.csv`. If there are
    none, the folder may have been renamed. URLs that end in `/a.csv` then count, unless they have
    `/orders/` in them.
    """
    in_feed = [url for url in stored_urls if unquote(url).endswith(f"/{listing.label(name)}")]
    if in_feed:
        return in_feed
    folder_name = listing.root.rpartition("/")[2]
    return [
        url
        for url in stored_urls
        if unquote(url).endswith(f"/{name}") and f"/{folder_name}/" not in unquote(url)
    ]
