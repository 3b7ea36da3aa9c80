"""Reads text in which each column has a set place on the line, given by its `position`.

`reader` is the way in. It takes numbered lines from `lines`, and leaves out the header that
`header` finds. `doubts` names the lines whose cells cannot be trusted, and `layout` cuts the others
into cells. Before all that, `line_ends` gives ordinary line ends to a mainframe's file.
"""
