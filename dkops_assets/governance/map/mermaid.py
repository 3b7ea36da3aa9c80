"""The map as a Mermaid flowchart."""

import re
from collections.abc import Iterator

from dkops_assets.contracts.names import TIERS
from dkops_assets.governance.map.description import Json

_SHAPES = {"consumer": ("([", "])"), "caller": ("[/", "/]"), "flow": ("[[", "]]")}
_STYLES = {
    "bronze": "fill:#f6e3d0,stroke:#a9662b,color:#1c2430",
    "silver": "fill:#e8ecf1,stroke:#6b7785,color:#1c2430",
    "gold": "fill:#fcf0bf,stroke:#a98307,color:#1c2430",
    "external": "stroke-dasharray:5 3",
    "warning": "stroke:#c26a00,stroke-width:3px",
    "error": "stroke:#c62828,stroke-width:3px",
}


def as_mermaid(data: Json) -> str:
    ids = {node["id"]: f"n{index}" for index, node in enumerate(data["nodes"])}
    lines = []
    for index, domain in enumerate(data["domains"]):
        remark = (
            " (not listed)" if not domain["listed"] else " (external)" if domain["external"] else ""
        )
        lines.append(f'subgraph d{index}["{_text(domain["name"])}{remark}"]')
        lines += [
            f"  {ids[node['id']]}{_shape(node)}"
            for node in data["nodes"]
            if node["domain"] == domain["name"]
        ]
        lines.append("end")
    for edge in data["edges"]:
        arrow = "-.->" if edge["kind"] == "calls" else "==>" if edge["crosses_domains"] else "-->"
        arrow += "|referred to by|" * (edge["kind"] == "references")
        lines.append(f"{ids[edge['from']]} {arrow} {ids[edge['to']]}")
    for name, style in _STYLES.items():
        if members := [ids[node["id"]] for node in data["nodes"] if name in _classes(node)]:
            lines += [f"classDef {name} {style}", f"class {','.join(members)} {name}"]
    return "\n  ".join(["flowchart LR", *lines])


def _shape(node: Json) -> str:
    opening, closing = _SHAPES.get(node["kind"], ("[", "]"))
    rules = ", ".join(dict.fromkeys(finding["rule"] for finding in node["findings"]))
    label = "<br>".join(map(_text, filter(None, (node["name"], node["classification"], rules))))
    return f'{opening}"{label}"{closing}'


def _classes(node: Json) -> Iterator[str]:
    if node["tier"] in TIERS:
        yield node["tier"]
    if node["external"] or node["kind"] == "missing":
        yield "external"
    if node["findings"]:
        yield min(finding["severity"] for finding in node["findings"])  # "error" sorts first


def _text(text: str) -> str:
    return re.sub(r"[^\w .,/-]", lambda match: f"#{ord(match[0])};", text)
