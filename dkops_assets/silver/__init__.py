"""Promotions: the flows that fill a Silver table from Bronze, or from another Silver table.

A promotion sees each source row as an *event*: one insert, update or delete of one key. A key's
rows are always derived from all of its events, never by patching the stored row. That is why a
table that was updated run by run equals one that is rebuilt in one go.

A run goes through these files, in this order:

    planner.py        Decides whether there is anything to do. The runner calls it.
    sources.py        Opens the sources, and finds what they gained or lost since the last run.
    promotion.py      Finds the keys that this touches, and directs the steps below.
    events/           Turns source rows into typed events, and judges them.
    summaries.py      Reads the earlier events, from a cache where there is one.
    derivation.py     Derives rows from events, with deletes/, partial_updates/ and strategies/.
    table_checks.py   Runs the checks that need the derived rows.
    target.py         Chooses how to write the rows. merges.py describes the merge.
    quarantine.py     Says which rows enter and leave the quarantine.

Nothing here writes the table: the planner hands a `PlannedWrite` to the runner. Columns whose names
start with two underscores are helpers, which travel with the events and never reach the table.
"""
