"""Builds the data map as one HTML page that needs no network, with all scripts and data inside."""

import base64
import hashlib
import html
import json
from importlib.resources import files
from string import Template

from dkops_assets.governance.map.description import Json


def render_page(data: Json) -> str:
    """Return the HTML of the interactive page, given the map's description."""
    license_notice = f"/* dagre and graphlib\n{_read_asset('vendor/LICENSE')}*/"
    sources = [_read_asset(name) for name in ("vendor/dagre-3.1.5.min.js", "layout.js", "page.js")]
    script = "\n".join([license_notice, *sources])
    # The page's security policy lets only the script with this hash run.
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    # With "<" escaped, no text from a contract can end the element that holds the data.
    escaped_data = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    return Template(_read_asset("page.html")).substitute(
        title=html.escape(data["project"]),
        style=_read_asset("page.css"),
        data=escaped_data,
        script=script,
        script_hash=script_hash,
    )


def _read_asset(name: str) -> str:
    """Return the text of a file that is installed beside this module."""
    return files(__package__).joinpath(name).read_text(encoding="utf-8")
