"""Reads CSV files. `reader` is the way in.

`first_rows` splits the start of a file by each likely separator, and `layout` chooses the
separator and the header from that. `padding` tells whether spaces are part of the separator.
`reader` then goes through the file: `simple_lines` has Arrow split the lines that it is known to
split rightly, `splitting` has the rules for all other lines, and `records` fits each row to the
header. A workbook's header is found by `layout` too.
"""
