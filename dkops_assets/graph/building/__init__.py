"""Builds the graph from the contract files of all domains.

`builder.py` leads. It has `discovery.py` find the files, loads table contracts through
`table_files.py`, has `entities.py` make an entity of each flow's table, and has `locations.py` add
the edges that only paths reveal.
`disabled_flows.py` decides what remains of a flow with `enabled: false`.
"""
