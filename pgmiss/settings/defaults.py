"""Defaults that the CLI shows, kept apart so that showing them imports nothing heavy."""

METHOD = "auto"
METHODS = (
    "auto",
    "med_impute",
    "opt_impute",
    "multimodal_gru",
    "fcs",
    "collaborative",
    "regression",
    "knn",
    "mean",
    "subject_mean",
    "last",
    "linear",
)
COMPARED = ("auto", "med_impute", "linear", "last", "subject_mean", "mean")
PREDICTOR = "auto"
PREDICTORS = ("auto", "lstm", "boosted", "logistic", "last")
