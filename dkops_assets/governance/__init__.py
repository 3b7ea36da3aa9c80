"""Graph and policy in, findings and the map out."""
