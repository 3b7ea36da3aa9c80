"""The pydantic models of the files that users write.

There is a module for each kind of file: `project`, `policy`, `table`, `ingestion` and `flow`. The
other modules hold their parts, and `base` the field types that they share.

A field's name is the user's key. The docstring under a field is written for users: it appears in
editors, and in the manual's reference tables (`python -m tests.contracts.contract_reference`).
A model's `mistakes` method finds the contradictions between its keys.
"""
