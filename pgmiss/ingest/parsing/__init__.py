"""Parsing dates, numbers and units as people write them.

What a value means can depend on the rest of the file, as with 01/02/2024 or 1.234. So `profile`
first gathers evidence from every row, and `conversion` then turns each column into its SQL type.
"""
