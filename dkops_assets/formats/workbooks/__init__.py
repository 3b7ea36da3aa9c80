"""Reads Excel and OpenDocument workbooks, with python-calamine. `reader` is the way in.

`sheets` opens the workbook and chooses the sheet. `details` describes what the library does not
tell of a sheet, which `xlsx`, `xls` and `ods` each find in their kind of file. `serial_dates` has
the rules for early dates. `reader` writes the rows as JSON records, each cell as `cells` spells it.
"""
