"""What a variable's cells mean: which empty ones are gaps, and which values a gap could hold."""
