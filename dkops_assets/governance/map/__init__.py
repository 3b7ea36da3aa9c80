"""The data map: described once as plain data, and drawn as Mermaid or as a page."""
