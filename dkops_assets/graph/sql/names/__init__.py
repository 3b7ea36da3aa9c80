"""The steps by which `graph/sql/resolver.py` finds what each name in a query stands for.

1. `rewrites.py` reduces Spark's many forms of SQL to those that sqlglot resolves rightly.
2. `qualification.py` runs sqlglot's `qualify`, which expands stars and USING.
3. `binding.py` ties each column to its source, and follows it with sqlglot's lineage.

`sources.py` holds the types in which the answers are given. Before all this, `subscripts.py` keeps
sqlglot's parser from dropping some names.
"""
