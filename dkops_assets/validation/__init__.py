"""Casts, rules and verdicts on frames. Nothing here reads or writes a table."""
