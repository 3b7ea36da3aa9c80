"""The map as one HTML page that needs no network."""

import base64
import hashlib
import html
import json
from importlib.resources import files
from string import Template

from dkops_assets.governance.map.description import Json


def as_page(data: Json) -> str:
    def asset(name: str) -> str:
        return files(__package__).joinpath(name).read_text(encoding="utf-8")

    library = (
        f"/* dagre and graphlib\n{asset('vendor/LICENSE')}*/\n{asset('vendor/dagre-3.1.5.min.js')}"
    )
    script = "\n".join((library, asset("layout.js"), asset("page.js")))
    return Template(asset("page.html")).substitute(
        title=html.escape(data["project"]),
        style=asset("page.css"),
        data=json.dumps(data, separators=(",", ":")).replace(
            "<", "\\u003c"
        ),  # so that no text can end the element
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
