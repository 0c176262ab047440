"""Predicting an outcome from what was known at each row."""
