"""Resolves a project's contracts into plain data: its entities, and the edges between them.

Start at `project.py`, which loads a `Project`, and `model.py`, which defines the `Graph` in it.
`building/` builds that graph from the files, and `checks/` finds the mistakes that show only
across contracts. `flows/` knows the kinds of flow and their recipes, and `sql/` analyses users'
SQL. The other modules answer one question about an entity each: where its table is (`places`,
`table_references`), which columns it has (`technical_columns`, `feed_columns`, `exports`,
`subjects`), what is expected of its feed (`expectations`), and which command mends it (`commands`).
Nothing here needs Spark or reads a table.
"""
