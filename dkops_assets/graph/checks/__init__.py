"""Finds the mistakes that show only when contracts are put together.

`consistency.py` runs the checks for every entity. The other modules hold those of one topic each:
`expressions`, `periods`, `promotions` with `promotion_sources`, `references` and `slices`. No
policy can waive these mistakes, unlike the breaches that `governance/` finds.
"""
