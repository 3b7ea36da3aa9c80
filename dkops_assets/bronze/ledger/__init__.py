"""Keeps a Bronze table's ledger true. The ledger is the list of the table's deliveries.

Its stored form is in `state/ledger/`. This package has the work that is done on it.

Before each run, `recovery` brings the ledger up to date:

- `source_path` carries its file names over to a changed `source.path`.
- `rebuild` makes a lost ledger anew from the table's rows, which `stored_deliveries` reads.
  `verification` then compares files with those rows, and `untraced_moves` finds moved files.

During a load:

- `numbering` gives each delivery its number.
- `file_readings` sums up what each file showed, and `rowless_deliveries` what an empty one means.
- `foreign_rows` guards the rows that another tool loaded.
- `padded_rows` guards the rows that were stored with the spaces beside their separators.

`inventory` lists the deliveries for `dkops files`.
"""
