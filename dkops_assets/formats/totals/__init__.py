"""Deals with what a sender writes below the records: a row of totals, or a trailer.

Both state figures about the records, and neither is a record. `staging` calls this package for
every format that can have them, so a format's reader need not know of either.

- `totals_row` leaves out a last row that is labelled as a total, if its numbers are the sums.
  `last_row` has that row's cells, `labels` knows the words, and `tally` compares the numbers.
- `trailer` cuts off the line that `source.trailer` describes, and checks what that line states.
- `sums` adds up a column exactly, for both.
- `sampling` keeps a totals row out of what `dkops infer` looks at.
"""
