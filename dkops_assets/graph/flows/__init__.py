"""What is known about a flow without running it.

`kinds.py` has a class for each kind of flow. `recipe.py` fingerprints all that decides a table's
rows, with `python_recipe.py` and `user_modules.py` for a Python flow's code. `repeatability.py`
tells whether a flow gives the same keys when it runs again.
"""
