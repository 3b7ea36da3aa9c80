"""Finds Java and jars, and starts or reaches Spark."""
