"""Gets from a file's fields to the contract's columns, whatever the file's format.

`survey` notes what a whole file decides. It asks `name_matches` which field fills which column,
`conventions` for the decimal mark and the order of day and month, and `shapes` for the types of
undeclared fields. `path_values` adds the fields that a file's path gives. `conversion` then types
each batch by those decisions. `member_columns` tells whether an archive's members are one table.
"""
