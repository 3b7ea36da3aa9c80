"""Resolves contracts into plain data: entities, edges, locations and lineage."""
