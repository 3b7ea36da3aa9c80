"""Looks after stored tables between writes.

`compaction.py` joins small files after a write, and `maintenance.py` does so on request.
`purge.py` deletes a table's history, of which `purge_record.py` keeps a summary. `damage.py`
notices lost files, and `salvage.py` makes such a table readable again.
"""
