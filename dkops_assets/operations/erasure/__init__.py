"""Erasure: deleting a subject, such as one customer, from the whole lake, and keeping them out.

`procedure` runs the steps, and the other files each serve one of them:
    request          validates the values that identify the subject.
    kept_keys        deletes the rows that an upsert would keep after their source is erased.
    exports          writes consumers' files again.
    purge            deletes the old files from which deleted rows could be recovered.
    remaining_data   finds what may be left in the lake, which makes the command fail.
    limits           lists what no erasure can reach, for the receipt.
"""
