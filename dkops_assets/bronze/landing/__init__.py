"""Finds out what is new in Landing, before any file is staged.

`listing` lists a source's files, and `changed_files` compares them with the ledger. For that,
`digests` hashes content and `moved_files` recognises loaded files under new names. `overwrites`
guards the rows of a file that was overwritten, with the counts of `lost_records`. `skipped_files`
reports what was not read, and `globs` resolves the globs of the command line.
"""
