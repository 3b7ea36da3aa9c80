"""`dkops diff`: compares two versions of a table, or of a consumer's files.

`diff.py` compares rows, and `file_diff.py` files. For a side such as `X@new`, `scratch_build.py`
builds what today's contracts would give, outside the lake.
"""
