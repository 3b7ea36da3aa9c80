"""One class for each file format. `formats.registry` lists them.

`formats.file_format` describes what such a class provides. Every command loads these files, so
they import Arrow and the readers only inside the methods that open a file.
"""
