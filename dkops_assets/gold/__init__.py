"""SQL and Python flows."""
