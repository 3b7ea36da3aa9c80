"""Turns a project into Dagster definitions. This is the only package that imports Dagster.

`definitions.py` is the entry point. `component.py` offers it as a Dagster Component, and
`location.py` as the code location of `dkops dev`. It assembles:

- `scope.py`: which entities one code location defines, runs and watches.
- `names.py`: the Dagster name of each of them.
- `specs.py`: how assets and checks are described. Nothing there runs anything.
- `spec_mapping.py`: how a user's hook changes those descriptions.
- `assets.py`: what their steps do, with the resources in `resources.py`.
- `results.py`: how a step's result is reported to Dagster.
- `display/`: what an asset shows of its rows, quarantine, deliveries and periods.
- `health/`: how a mistake in the contracts shows, and what it stops.
- `jobs.py` and `sensors/`: what starts runs, and what alerts.
- `repairs/`: the jobs that repair a table, and the wording of messages that name them.

`local/` runs all of this on one machine, for `dkops run` and `dkops dev`.
"""
