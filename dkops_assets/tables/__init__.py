"""The only code that writes Delta: validate, write, migrate, lock, inspect, diff."""
