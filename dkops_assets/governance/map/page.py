"""Builds the data map as one HTML page that needs no network, with all scripts and data inside."""

from dkops_assets.governance.map.description import Json
from dkops_assets.offline_page import render_offline_page


def render_page(data: Json) -> str:
    """Return the HTML of the interactive page, given the map's description."""
    return render_offline_page(
        __package__,
        title=f"Data map: {data['project']}",
        scripts=["vendor/dagre-3.1.5.min.js", "layout.js", "details.js", "page.js"],
        data=data,
        variables={"project": data["project"]},
    )
