"""A table's Delta log, the folder `_delta_log`.

`folder.py` lists its files and spots damaged ones, and `history.py` reads its commits.
`commit_guard.py` surrounds each new commit, and has `durability.py` sync it to disk. `replay.py`
reads what is left of a damaged log.
"""
