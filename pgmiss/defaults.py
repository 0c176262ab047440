"""Defaults that the CLI shows, kept apart so that showing them imports nothing heavy."""

METHOD = "med_impute"
METHODS = ("med_impute", "opt_impute", "mean", "subject_mean", "last", "linear")
