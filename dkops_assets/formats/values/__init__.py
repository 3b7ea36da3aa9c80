"""The rules by which one value of a file becomes a value of its column's type.

- `model` says what a value is before it is typed.
- `reader` holds the rules for one value. For text as people write it, it calls `numbers`, `times`
  (the usual forms of dates) and `patterns` (a column's `format`), helped by `zones` and
  `zone_names`.
- `columns` applies the rules to a whole column. It first lets `bulk` and `bulk_patterns` convert
  the commonest spellings with Arrow, which gives the same values sooner.
- `texts` goes the other way: it writes a value as text or JSON.
"""
