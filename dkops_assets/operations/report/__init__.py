"""The quality report of `dkops report`: what is wrong now, and each table's history.

`assembly.py` is the entry point, and returns the plain data of `model.py`. It takes the present
from `problems.py`, and the past from `history.py` and `feeds.py`, which sum it over the steps of
`timeline.py`. `wording.py` writes numbers and dates.

`page.py` turns that data into one HTML page. `page.html` holds every word and figure, so the page
can be read without scripts. `page.js` adds the search and, with the library in `vendor/`, charts.

A report is sent on, so it holds counts, dates and the contracts' own words. It never holds an
error's message, a check's samples or a file's name, since each of those may quote a row.
"""
