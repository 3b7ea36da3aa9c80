"""`keep_previous`: for feeds whose updates leave out the values that did not change.

markers.py recognises the values by which a sender says "unchanged". gaps.py fills what an event
leaves out from the earlier events of its key. filter_guard.py keeps a promotion's `filter` from
dropping an update only because a value is left out.
"""
