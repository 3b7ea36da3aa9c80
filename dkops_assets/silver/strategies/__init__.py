"""The strategies: pure functions from a set of events to the rows of a Silver table.

Each strategy has a file of its name, which ends in a `STRATEGY`. model.py says what a strategy is,
and has the steps that several share. tracked_columns.py prepares the events for `scd2` when only
some columns open a new version.
"""
