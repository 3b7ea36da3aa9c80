"""Draws the data map as a Mermaid flowchart, from the plain data of `description.py`."""

import re
from collections.abc import Iterator

from dkops_assets.contracts.names import TIERS
from dkops_assets.governance.map.description import Json

# Mermaid's brackets for each kind of node that is not a plain box.
_SHAPES = {"consumer": ("([", "])"), "caller": ("[/", "/]"), "flow": ("[[", "]]")}
_STYLES = {
    "bronze": "fill:#f6e3d0,stroke:#a9662b,color:#1c2430",
    "silver": "fill:#e8ecf1,stroke:#6b7785,color:#1c2430",
    "gold": "fill:#fcf0bf,stroke:#a98307,color:#1c2430",
    "external": "stroke-dasharray:5 3",
    "warning": "stroke:#c26a00,stroke-width:3px",
    "error": "stroke:#c62828,stroke-width:3px",
}


def render_mermaid(data: Json) -> str:
    """Return the map's description as the text of a flowchart, with a subgraph for each domain."""
    # A node's own id may hold characters that Mermaid does not allow in one.
    short_ids = {node["id"]: f"n{index}" for index, node in enumerate(data["nodes"])}
    lines = ["flowchart LR"]
    for index, domain in enumerate(data["domains"]):
        lines.append(f'subgraph d{index}["{_format_domain_title(domain)}"]')
        for node in data["nodes"]:
            if node["domain"] == domain["name"]:
                lines.append(f"  {short_ids[node['id']]}{_format_node(node)}")
        lines.append("end")
    for edge in data["edges"]:
        lines.append(f"{short_ids[edge['from']]} {_choose_arrow(edge)} {short_ids[edge['to']]}")
    for name, style in _STYLES.items():
        members = [short_ids[node["id"]] for node in data["nodes"] if name in _list_styles(node)]
        if members:
            lines += [f"classDef {name} {style}", f"class {','.join(members)} {name}"]
    return "\n  ".join(lines)


def _format_domain_title(domain: Json) -> str:
    """Return a domain's name, with a remark if this project does not run it."""
    name = _escape(domain["name"])
    if not domain["listed"]:
        return f"{name} (not listed)"
    if domain["external"]:
        return f"{name} (external)"
    return name


def _format_node(node: Json) -> str:
    """Return a node's shape, labelled with its name, its class and the rules that it breaks."""
    opening, closing = _SHAPES.get(node["kind"], ("[", "]"))
    rules = ", ".join(dict.fromkeys(finding["rule"] for finding in node["findings"]))
    label_lines = [_escape(text) for text in (node["name"], node["classification"], rules) if text]
    return f'{opening}"{"<br>".join(label_lines)}"{closing}'


def _choose_arrow(edge: Json) -> str:
    """Return an edge's arrow: dotted for a call, thick across domains, labelled for a reference."""
    if edge["kind"] == "calls":
        return "-.->"
    arrow = "==>" if edge["crosses_domains"] else "-->"
    if edge["kind"] == "references":
        arrow += "|referred to by|"
    return arrow


def _list_styles(node: Json) -> Iterator[str]:
    """Yield the names in `_STYLES` that apply to a node."""
    if node["tier"] in TIERS:
        yield node["tier"]
    if node["external"] or node["kind"] == "missing":
        yield "external"
    severities = {finding["severity"] for finding in node["findings"]}
    if "error" in severities:
        yield "error"
    elif severities:
        yield "warning"


def _escape(text: str) -> str:
    """Return a label's text with each character that Mermaid could misread replaced by its code.

    For example, `a<b` becomes `a#60;b`.
    """
    return re.sub(r"[^\w .,/-]", lambda match: f"#{ord(match[0])};", text)
