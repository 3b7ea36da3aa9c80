"""Reads XML files. `reader` is the way in.

`document` parses a file piece by piece into a tree, within limits. `record_search` takes the
records out of that tree as it grows, and `outside` judges the elements that are left.
`objects` turns each record into a JSON object, whose keys `names` chooses. From there on a record
is handled as one of a JSON file, also in `_rescued_data` and in quarantine, except that `fitting`
lets an element fill a type of another shape. For a file with no contract, `outline` finds where
the records are.
"""
