"""Plans the writes of tables that a user's SQL or Python fills.

`planner.py` is the entry point: it decides whether a flow is due, runs it and validates its result.
It runs the flow through `frames.py`, which evaluates SQL itself and leaves Python to
`python_flows.py`. `masked_copies.py` watches for masked values that Python copies. How the result
is written depends on the output's `mode`, and each mode is a class in `modes/`.
"""
