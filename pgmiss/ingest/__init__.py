"""Loading files and DataFrames.

The data flows through these parts in order:

- `sources` picks one of the readers in `formats`, which yields `batch.Batch`es of unparsed columns.
- `parsing` infers each column's SQL type and converts it. `pivot` first makes a long survey wide,
  and `readings` turns a device's rows into one row for each value.
- `load` stores the rows. `report` keeps count of them, and of those that were skipped.
"""
