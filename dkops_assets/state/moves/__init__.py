"""Tables that are no longer where a contract says: renamed, moved, or left without a contract.

- `stored_tables.py` finds such tables by their states.
- `detection.py` decides which of them an entity continues, and `notes.py` records a move that has
  begun. `runner/preparation/table_move.py` makes the move.
- `folders.py` keeps a move, or a drop by `operations/drop.py`, from harming anything else.
"""
