"""One file a strategy, over one shared skeleton."""
