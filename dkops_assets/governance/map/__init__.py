"""The data map that `dkops map` draws.

`description.py` describes the graph once, as plain data. `mermaid.py` turns that into a flowchart,
and `page.py` into one HTML page. In that page, `layout.js` places the nodes, with the library in
`vendor/`, and `page.js` draws them and handles the search and the clicks.
"""
