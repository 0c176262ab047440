"""One reader for each file format. Each gives batches of uninterpreted columns."""
