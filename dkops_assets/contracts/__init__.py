"""The files that users write, as frozen models, and the code that loads them.

`documents.py` reads one JSON or YAML file. `loader.py` fills its placeholders (`placeholders.py`),
validates it against a model from `models/`, and gathers each mistake as a `Finding`
(`finding.py`). `settings.py` does that for the project file, and chooses the environment and its
platform (`platforms.py`). `types/` parses column types, `names.py` compares names,
`periods.py` is the calendar of expected deliveries, and `fingerprints.py` hashes values.
Nothing here relates one contract to another: `graph/` does.
"""
