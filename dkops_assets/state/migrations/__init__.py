"""Converts the states that earlier releases stored. Each file converts one format to the next.

`state/store.py` applies them in turn when it reads an old state, and the next run saves the result.
"""
