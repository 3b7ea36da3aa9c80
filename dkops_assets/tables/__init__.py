"""The only code that writes Delta: write, migrate, lock, inspect."""
