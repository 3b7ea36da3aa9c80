"""Writes contracts and project files for a person to review. No run depends on this package.

- `starter` writes the files of a new project, for `dkops init`, with the schemas of `json_schema`.
- `domains` and `derived_contracts` add a domain, a Silver table or a Gold flow, for `dkops new`.
- `inference` proposes a Bronze contract from sample files, for `dkops infer`.
- `odcs` converts contracts to and from the Open Data Contract Standard, for `dkops odcs`.
"""
