"""The `dkops` command: arguments in, text or JSON out.

The work itself is done by the packages below this one. `main.py` lists the commands, which are in
`commands/`. `invocation.py` gives each its shared options, output and error handling,
`formatting.py` lays out text and tables, and `terminal.py` tells a person from a script.
"""
