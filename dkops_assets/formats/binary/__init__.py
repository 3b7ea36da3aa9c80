"""Parquet and Avro, whose files carry their own types."""
