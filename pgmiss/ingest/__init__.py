"""Files in: from CSV, Parquet or a DataFrame to typed rows."""
