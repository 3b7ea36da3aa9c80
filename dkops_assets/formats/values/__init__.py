"""The rules by which one value of a file becomes a value of its column's type.

`reader` holds the rules, with `numbers`, `times` and `patterns` for text as people write it. `columns` applies them to
a whole column. It first lets `shortcuts` take the commonest spellings in bulk, which gives the same values sooner.
`model` says what a value is before it is typed, and `texts` how it is shown or rescued.
"""
