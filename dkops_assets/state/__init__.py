"""What dkops-assets remembers between runs, and how that is kept in line with the tables.

- `store.py` reads and writes a table's state, and `migrations/` converts those of older releases.
- The state's *cursor* says how far the table has read its inputs. Those of Silver and Gold are in
  `cursors.py`, and Bronze's is its ledger, in `ledger/`.
- `recovery.py` makes a state agree with its table after a crash or a restored backup, and
  `moves/` finds both again after a rename, or after their contract is gone.
- `view.py` is what a planner sees of all this and what it returns, and `run_options.py` is what
  the run was asked to do.
- `owners.py` records which environment a table belongs to, with help from `environments.py`.
- The other files each keep one further record: of runs (`control.py`), of the checks' results
  (`check_history.py`), of exported files (`published_files.py`), of masked columns (`masks.py`)
  and of an erasure (`erasures.py`).

The fields of these dataclasses are stored under their names, so renaming one changes the format.
"""
