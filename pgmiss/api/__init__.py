"""What users call from Python: databases, datasets, and frames without a database."""
