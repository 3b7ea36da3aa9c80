"""The steps that come before any format's reader, in the order in which a file meets them.

`skipped_names` tells which files not to read. `streams` takes a private copy, and `archives`
unpacks it: those of the `archive_entries` that `member_globs` chooses. `file_kinds` names a file
that is not what its contract says. For a text file, `encoding` gives UTF-8, if need be by
`encoding_guess`, and `lines` cuts that into blocks of lines.
"""
