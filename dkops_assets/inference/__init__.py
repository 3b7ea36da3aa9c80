"""Proposes a Bronze table and its ingestion contract from the data itself. Needs no Spark."""
