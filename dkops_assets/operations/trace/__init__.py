"""`dkops trace`: follows some rows of a table back to the records that they were made from.

    walk.py          Goes upstream, one table at a time. The command calls it.
    chosen_rows.py   Finds the rows that `--where` chooses.
    versions.py      Opens each input at the version that its reader was made from.
    sql/             One step through a SQL flow: from output rows to input rows.
    promotions.py    One step through a promotion: from Silver rows to the events of their keys.
    events.py        Says what became of each of those events, and why.
    records.py       The last step: from Bronze rows to deliveries and record numbers.
    model.py         The answer, as plain data.

Each step through a flow or a promotion derives the traced rows again. If some do not come out as
they are stored, the answer says so in a *stop*.
"""
