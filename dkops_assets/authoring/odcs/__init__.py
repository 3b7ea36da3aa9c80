"""Converts table contracts to and from the Open Data Contract Standard (ODCS), for `dkops odcs`.

An ODCS document's `schema` lists *objects* (tables), and each object has *properties* (columns).
"Element" means either of them, or any other mapping in the document.

To import, `documents` reads and validates a file, and `importer` makes a table contract of each
object. It gets the columns' types from `types` and `server_types`, and the checks from `quality`.
`exporter` goes the other way.
"""
