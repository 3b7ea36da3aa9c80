"""CSV: `layout` finds the separator and header, `splitting` has the rules for quotes, and `records` reads the rows."""
