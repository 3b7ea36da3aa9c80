"""The two ways to commit to a Delta table. Spark computes the rows for both, so the choice never changes a result."""
