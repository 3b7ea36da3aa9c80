"""Reads Excel and OpenDocument workbooks, with python-calamine. `reader` is the way in.

`sheets` opens the workbook and chooses the sheet. `error_cells` finds what the library does not
tell of it. `reader` writes the sheet's rows as JSON records, each cell as `cells` spells it.
"""
