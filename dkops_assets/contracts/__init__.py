"""Frozen models of the files that users write, and how they are loaded."""
