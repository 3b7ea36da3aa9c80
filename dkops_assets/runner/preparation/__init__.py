"""What a run does to a stored table before it asks for a plan.

- `table_move.py` brings a renamed table and its state to their new place.
- `repair.py` mends a damaged table.
- `erased_rows.py` deletes the rows of erased subjects.
"""
