"""What a variable's cells mean: which empty ones are gaps, and which values a gap could hold.

`rules.Meaning` gathers what the other modules infer, and is stored with a model.
"""
