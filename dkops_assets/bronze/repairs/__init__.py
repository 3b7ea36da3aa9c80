"""Corrections of what a Bronze table has loaded.

- `acceptance` lets in a delivery that `expect` has refused, for `dkops accept`.
- `reloads` chooses the files that `dkops run --reload` reads again.
- `retraction` takes deliveries out for `dkops retract`, and lifts that for `--undo`.
- `restoration` loads again what a damaged table has lost, and says what a deleted one cannot get.
"""
