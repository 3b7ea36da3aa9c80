"""Writes contracts from a user's files and queries."""
