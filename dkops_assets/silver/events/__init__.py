"""Turns a promotion's source rows into events, and finds the invalid ones.

source_events.py does so for one source, and event_stream.py joins the sources. On the way:

- selection.py applies `filter`, `explode` (exploded_lines.py) and `select`.
- guarded_expressions.py makes a failed `select` expression into an invalid row, except for the
  failures that fatal_expressions.py finds. select_failures.py names the column of those.
- event_rules.py lists the rules that judge an event by itself. verdicts.py counts the events that
  break a rule, and stops the run if the contract says so.
- orphans.py finds the events that lack a parent row. suspended_events.py follows them in the
  quarantine, from which they return when the parent arrives.
"""
