"""Judges each delivery by the limits in its contract's `expect`, before it is written.

`arrivals` sums up the verdicts on a batch's records, for each delivery or snapshot. `limits`
compares those figures with the contract, and `usual_sizes` knows what earlier deliveries had.
`results` repeats the last verdict as checks. `repairs/acceptance.py` lets a refused delivery in,
and `returning_content` one whose retraction was undone.
"""
