"""The data structures that every other part shares."""
