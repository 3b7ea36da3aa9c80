"""The warm engine: a JVM that outlives a command, so that the next command starts faster.

`server` is the process that holds the JVM, and `reset` cleans the JVM after each command. In a
command, `client` starts the server or borrows its JVM. It finds the server through `record`, and
asks `identity` whether that JVM was started with today's settings.
"""
