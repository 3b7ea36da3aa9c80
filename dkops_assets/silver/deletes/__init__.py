"""Deletes that no event names: of keys that a snapshot lacks, or that a truncate removes.

delete_missing.py decides which snapshots may delete when each load is one snapshot, and
held_keys.py guards the keys of such a snapshot after Bronze has replaced it. dated_snapshots.py
decides the same when a column dates the snapshots (`snapshot_col`), with snapshot_parts.py for
files that are empty or sent again. delete_markers.py turns dated snapshots and truncates into
ordinary delete events, so that no strategy needs to know of them.
"""
