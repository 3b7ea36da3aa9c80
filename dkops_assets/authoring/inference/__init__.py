"""Proposes a table's columns and its source from files that have no contract, for `dkops infer`.

`proposal.propose` is the way in. `survey` has each file sampled by its format, and keeps only the
`evidence` of each column. `type_choice` chooses the types from that, and `names` the names.
"""
