"""Turns files as people save them into a few staged files that Spark cannot misread. Needs no Spark."""
