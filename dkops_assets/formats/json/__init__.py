"""JSON: `scanner` finds where each record starts and ends, and `parsing` turns those texts into fields."""
