"""Checks rows against a table contract, for all three tiers. Nothing here writes a table.

    casts.py          How a value of one type fills a column of another.
    frame_fit.py      Matches a frame's columns to a contract's, with those casts.
    rules.py          Conditions on single rows: judges a frame by them, and counts the failures.
    aggregates.py     Checks on a whole table or delivery.
    references.py     Checks that each row's parent exists.
    verdict.py        Turns the counts into check results, and refuses a write that fails.
    outcome.py        What a run reports: its counts, warnings and check results.

Three more files keep erased people out of the lake. erasure_list.py stores the list of their
hashes. erased_rows.py compares rows with that list in SQL, and erased_values.py does so in Python.
"""
