"""The benchmarks that `make bench` runs. docs/performance.md has the method.

`run` is the command. It measures the `workloads`, and `results` turns their figures into the
published table. A workload uses a `bench` to set up its `sides`, which run the scripts in `jobs/`
through `commands`, on projects from `contracts` and files from `data`. `equality` checks that the
sides did the same work. `cluster` is the one workload that needs servers, and `report` the
one that makes up its history.
"""
