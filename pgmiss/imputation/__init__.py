"""Filling gaps: the methods, the rules around them, and how a model is trained."""
