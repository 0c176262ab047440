"""Every setting of a dataset, defined once."""
