"""Excel and OpenDocument workbooks: `workbook` reads a sheet, and `faults` finds its error cells."""
