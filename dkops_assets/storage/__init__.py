"""Lists, reads and writes files, on a local disk or in object storage.

The rest of the product uses `files.Storage`, which passes each call to `disk` or to `bucket`,
depending on the path. Both describe a file with `file_info.FileInfo`.

- `options` turns the project's `storage_options` into the settings of each client. It uses
  `identities` to choose the credentials, and `hadoop` to spell the settings for Spark.
- `json_records` reads a small JSON file as a dataclass, and names the file if it is damaged.
- `lease` is the lock that keeps writers on several hosts apart.
- `scratch_folder` is a temporary folder that is removed even if its process is killed.
"""
