"""Builds one HTML file that needs no network. The data map and the report are such pages.

A page's package holds the content of its body in `page.html`, its style in `page.css`, its scripts,
and in `vendor/` a library with its `LICENSE`. All of them are put inside the one file.
"""

import base64
import hashlib
import json
from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import Any

from jinja2 import Environment, StrictUndefined

_DOCUMENT = """\
<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{{ policy | safe }}">
<title>{{ title }}</title>
<style>{{ style | safe }}</style>
</head>
<body>
{{ body | safe }}
<script id="data" type="application/json">{{ data | safe }}</script>
<script>{{ script | safe }}</script>
</body>
</html>
"""


def render_offline_page(
    package: str, title: str, scripts: Sequence[str], data: object, variables: Mapping[str, Any]
) -> str:
    """Return the HTML of a page, in which all text from users stays text.

    Args:
        package: The name of the package that holds the page's files.
        title: What the browser's tab shows.
        scripts: The package's scripts, in the order in which they run.
        data: What the scripts find, as JSON, in the element `#data`.
        variables: The values for `page.html`, which is a Jinja template.
    """
    license_notice = f"/*\n{_read_asset(package, 'vendor/LICENSE')}*/"
    script = "\n".join([license_notice, *(_read_asset(package, name) for name in scripts)])
    # The security policy forbids every request, and lets only the script with this hash run.
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{script_hash}'"
    # With "<" escaped, no text from a contract can end the element that holds the data.
    escaped_data = json.dumps(data, separators=(",", ":"), default=str).replace("<", "\\u003c")
    templates = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    return templates.from_string(_DOCUMENT).render(
        policy=policy,
        title=title,
        style=_read_asset(package, "page.css"),
        body=templates.from_string(_read_asset(package, "page.html")).render(variables),
        data=escaped_data,
        script=script,
    )


def _read_asset(package: str, name: str) -> str:
    """Return the text of a file that is installed in a package."""
    return files(package).joinpath(name).read_text(encoding="utf-8")
