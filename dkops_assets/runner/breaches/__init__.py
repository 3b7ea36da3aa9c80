"""Makes the checks of a Silver or Gold table describe the table, and not only its last write.

A planner judges the rows of one write, to refuse it or to set rows aside. Afterwards this package
finds what breaks each check now. A *breach* is one rule, with all the rows that break it.

    results.py        Joins the findings into one result for each check. Callers start here.
    live_rows.py      Finds the table's rows that break a check.
    quarantined.py    Finds the rows that a check keeps in the quarantine.
    finder.py         Judges each data file once, and remembers which of its rows break a rule.
"""
