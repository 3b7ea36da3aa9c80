"""Writes contracts and project files for a person to review. No run depends on this package.

- `starter` writes the files of a new project, for `dkops init`, with the schemas of `json_schema`.
- `scaffolding` adds a domain, a Silver table or a Gold flow, for `dkops new`, and imported tables.
  `domains` and `derived_contracts` work out what the new files say.
- `column_sync` makes a flow's declared columns those of its result, for `dkops sync`.
  `contract_text` edits them in the file's text, and leaves the rest of it as it was written.
- `result_columns` works out the types and masks of a flow's result, for both commands.
- `bronze_contracts` writes the Bronze contracts that `inference` proposes, for `dkops infer`.
  `feed_rhythm` adds how often the feed delivers, where the dates in its paths show that.
- `new_contracts` puts new contract files in place, and never overwrites one.
- `odcs` converts contracts to and from the Open Data Contract Standard, for `dkops odcs`.
"""
