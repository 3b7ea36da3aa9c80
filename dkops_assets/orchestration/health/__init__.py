"""Keeps a mistake in the contracts from looking healthy in Dagster, and a mended one from not.

- `outline.py` loads a project so that a broken file's assets stay in the graph. It takes that
  file's text from `last_loaded.py`, or else from `guesses.py`.
- `findings.py` says what an asset's `governance` check shows, and what stops its step.
- `current_contracts.py` follows the files on disk, for a code location that is not reloaded.
- `steps.py` reports that check in a run, and stops the step.
- `records.py` reads what Dagster shows for checks and assets now.

`sensors/governance_sensor.py` compares the files on disk with those records, and reports the
difference.
"""
