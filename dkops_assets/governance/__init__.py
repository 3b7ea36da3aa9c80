"""Judges a project's graph against its policy. It needs no Spark, and reads no table.

`evaluation.py` is the entry point. It builds a `Review` (`review.py`), runs each rule in `rules/`
over it, applies the policy's severities and `waivers.py`, and returns a `Report` (`report.py`),
which tells whether a table may be written. `unreadable_contracts.py` keeps one broken file from
causing many findings.

`masks.py` follows masked values down the graph, and `privacy.py` decides which values a message
may quote. `broken_flows.py` says which tables may hold people's data though they lack the mark.
`breaking_changes.py` compares a project with its past, which `git_history.py` loads. `map/` draws
the graph.
"""
