"""Defaults that the CLI shows, kept apart so that showing them imports nothing heavy."""

METHOD = "med_impute"
