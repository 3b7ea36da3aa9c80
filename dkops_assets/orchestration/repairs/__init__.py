"""Lets an operator repair a lake from Dagster's UI, with no terminal.

`jobs.py` defines the jobs `retract`, `accept` and `reload`. `advice.py` restates the commands that
messages suggest, so that in the UI they name those jobs and their config.
"""
