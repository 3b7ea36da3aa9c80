"""The benchmark table: `python -m benchmarks.run`. docs/performance.md describes the method."""
