"""Makes the files that a consumer's exports write from the tables that it reads.

`planner.py` decides which files must be written and which deleted, and `runner/export_run.py` then
does that. The planner has `files.py` make the files in scratch space. `paths.py` names them, and
`lines.py` spells their rows. `comparison.py` shows how two files differ, for `dkops diff`.
"""
