"""Compares a feed's deliveries with the calendar of its `expect.every`, without Spark.

`path_periods.py` reads from a file's path which period it is for. `punctuality.py` finds for each
expected period what came and when. `check.py` turns that into the check `every`, whose message
names the missing periods. The calendar itself is `contracts/periods.py`.
"""
