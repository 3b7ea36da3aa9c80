"""Plans the files of a consumer."""
