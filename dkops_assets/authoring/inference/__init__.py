"""Proposes a table's columns and its source from files that have no contract, for `dkops infer`.

- `proposal.propose` is the way in.
- `survey` has each file sampled by its format. `fixed_columns` finds a text that is no CSV.
- `evidence` keeps what one file's column has shown. `number_evidence` and `time_evidence` find that
  out by asking the rules by which a run reads values.
- `pooling` puts together what all files have shown of one column.
- `type_choice` chooses the types, and `names` the names.
- `codes` tells which numbers and dates are rather codes, and `obstacles` explains a value that
  keeps its column from having a type.
"""
