"""Hiding cells, and scoring what a method puts back."""
